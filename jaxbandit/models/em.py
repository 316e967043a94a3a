"""Expectation-maximisation for delayed conversions (Gigli & Stella 2024, section 2)."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core import lanes
from jaxbandit.core.ascent import Anderson
from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import real, whole
from jaxbandit.models.pair import Pair, Params, Solution

# The default tolerances. With leaps, the EM can go on until a little above float32's rounding.
_OF_LARGEST_RATE = 1e-6
_OF_SHARE_CONVERTED = 1e-4


@pytree
class EM:
    """Alternate equation 1 with both models' weighted fits.

    Where those fits climb the likelihood, each iteration ends with a leap that is kept only if it
    does too.
    """

    tolerance: float | None = real(None, at_least=0)
    """Stop once an iteration moves no row's p F(time) by more than this."""
    max_iterations: float = real(1000, integral=True, at_least=1)
    """Rounded up to a multiple of `check_every`."""
    check_every: int = whole(1)
    """Iterations between tests of the rule, each of which makes a GPU wait for the host."""

    def solve(
        self, pair: Pair, left_out: Callable[[Params, Params, Array], Array] | None = None
    ) -> Solution:
        """`left_out` widens the largest move to rows that the pair has summed away."""

        def iterate(_: Array, last_two: tuple[Params, Params]) -> tuple[Params, Params]:
            params = last_two[1]
            converts = pair.converts(params)
            rate = pair.rates.refit(params.rate, converts)
            return params, Params(rate, pair.delays.refit(params.delay, converts))

        def advance(carry: tuple[Solution, Anderson | None]) -> tuple[Solution, Anderson | None]:
            (start, iterations, _), memory = carry
            unroll = not lanes.on_cpu() or self.check_every == 1
            old, new = lax.fori_loop(0, self.check_every, iterate, (start, start), unroll=unroll)
            before, after = pair.predict(old), pair.predict(new)
            move, tolerance = (
                largest_move(pair.weight, before, after),
                self._tolerance(pair, after[0]),
            )
            if left_out is not None:
                # Those rows take no part in an iteration, so look at them only when all else holds.
                likely = lanes.largest_of_lanes(move <= tolerance)
                move = lax.cond(likely, left_out, lambda old, new, move: move, old, new, move)
            if memory is not None:
                memory, new = memory.leap(pair.objective, start, new)
            return Solution(new, iterations + self.check_every, move <= tolerance), memory

        def unfinished(carry: tuple[Solution, Anderson | None]) -> Array:
            return ~carry[0].converged & (carry[0].iterations < self.max_iterations)

        memory = Anderson.empty(pair.start) if pair.rates.ascends else None
        first = Solution(pair.start, jnp.int32(0), jnp.bool_(False))
        return lax.while_loop(unfinished, advance, (first, memory))[0]

    def _tolerance(self, pair: Pair, rate: Array) -> Array | float:
        if self.tolerance is not None:
            return self.tolerance
        if pair.rates.ascends:
            return _OF_LARGEST_RATE * jnp.where(pair.weight > 0, rate, 0).max()
        return _OF_SHARE_CONVERTED * (pair.weight * pair.converted).sum() / pair.weight.sum()


def largest_move(weight: Array, *fits: tuple[Array, Array]) -> Array:
    """The most that a row's p F(time) differs between two fits, each given as (p, S)."""
    before, after = (rate * (1 - survival) for rate, survival in fits)
    return jnp.where(weight > 0, jnp.abs(after - before), 0).max()
