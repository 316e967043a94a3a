"""Expectation-maximisation for delayed conversions (Gigli & Stella 2024, section 2)."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxbandit.core import lanes
from jaxbandit.core.ascent import Anderson
from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import real, whole
from jaxbandit.models.pair import Pair, Params, Solution

# The default tolerances. With leaps, the EM can go on until a little above float32's rounding.
_OF_LARGEST_RATE = 1e-6
_OF_SHARE_CONVERTED = 1e-4


class _Progress(NamedTuple):
    old: Params  # an iteration before `new`
    new: Params
    memory: Anderson | None
    iterations: Array
    converged: Array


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
        self, pair: Pair, left_out: Callable[[Params, Params], Array] | None = None
    ) -> Solution:
        """`left_out` gives the largest move among rows that the pair has summed away."""

        def unfinished(now: _Progress) -> Array:
            return ~now.converged & (now.iterations < self.max_iterations)

        def settle(now: _Progress) -> _Progress:
            return lax.while_loop(unfinished, partial(self._advance, pair), now)

        def settle_and_check(now: _Progress) -> _Progress:
            # Those rows take no part in an iteration, so look at them only when all else holds.
            assert left_out is not None
            now = settle(now)
            still = left_out(now.old, now.new) <= self._tolerance(pair, now.new)
            return now._replace(converged=now.converged & still)

        memory = Anderson.empty(pair.start) if pair.rates.ascends else None
        first = _Progress(pair.start, pair.start, memory, jnp.int32(0), jnp.bool_(False))
        last = lax.while_loop(unfinished, settle_and_check, first) if left_out else settle(first)
        converged = last.converged
        if not (pair.rates.exact and pair.delays.exact):  # an optimiser may just have failed
            transposed = jax.linear_transpose(pair.stretch(last.new), last.new)
            converged &= optax.tree.norm(transposed(jax.grad(pair.objective)(last.new))) < 1
        return Solution(last.new, last.iterations, converged)

    def _advance(self, pair: Pair, now: _Progress) -> _Progress:
        """`check_every` iterations, then the stopping rule on the last of them."""

        def iterate(_: Array, last_two: tuple[Params, Params]) -> tuple[Params, Params]:
            params = last_two[1]
            converts = pair.converts(params)
            rate = pair.rates.refit(params.rate, converts)
            return params, Params(rate, pair.delays.refit(params.delay, converts))

        unroll = not lanes.on_cpu() or self.check_every == 1
        old, new = lax.fori_loop(0, self.check_every, iterate, (now.new, now.new), unroll=unroll)
        move = largest_move(pair.weight, pair.predict(old), pair.predict(new))
        converged, memory = move <= self._tolerance(pair, new), now.memory
        if memory is not None:
            memory, new = memory.leap(pair.objective, now.new, new)
        return _Progress(old, new, memory, now.iterations + self.check_every, converged)

    def _tolerance(self, pair: Pair, params: Params) -> Array | float:
        if self.tolerance is not None:
            return self.tolerance
        if pair.rates.ascends:
            rate = pair.rates.predict(params.rate)
            return _OF_LARGEST_RATE * jnp.where(pair.weight > 0, rate, 0).max()
        return _OF_SHARE_CONVERTED * (pair.weight * pair.converted).sum() / pair.weight.sum()


def largest_move(weight: Array, *fits: tuple[Array, Array]) -> Array:
    """The most that a row's p F(time) differs between two fits, each given as (p, S)."""
    before, after = (rate * (1 - survival) for rate, survival in fits)
    return jnp.where(weight > 0, jnp.abs(after - before), 0).max()
