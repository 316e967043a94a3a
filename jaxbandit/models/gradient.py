"""Gradient ascent on the likelihood of what has been seen."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxbandit.core.ascent import LBFGS, climb
from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import real, static
from jaxbandit.models.pair import Pair, Params, Solution

_STANDARD_ERRORS = 0.1  # a climb that rounding stalls this near the top has arrived
_SHORT_CLIMB = 15  # steps


class _Progress(NamedTuple):
    params: Params
    iterations: Array
    converged: Array
    again: Array


@pytree
class Gradient:
    """Climb with an optax optimiser.

    It sees the mean log-likelihood of a conversion, in coordinates where the curvature starts
    near 1. So one learning rate or tolerance suits any units, rates and number of rows.
    """

    optimizer: optax.GradientTransformation = static(LBFGS)
    tolerance: float = real(3e-6, at_least=0)
    """Stop once the gradient is shorter than this."""
    max_iterations: float = real(1000, integral=True, at_least=1)

    def solve(self, pair: Pair) -> Solution:
        events = 1 + jnp.where(pair.converted, pair.weight, 0).sum()

        def climb_from(now: _Progress) -> _Progress:
            stretch, budget = pair.stretch(now.params), self.max_iterations - now.iterations

            def params(step: Params) -> Params:
                return optax.tree.add_scale(now.params, jnp.sqrt(events), stretch(step))

            def objective(step: Params) -> Array:
                return pair.objective(params(step)) / events

            still = optax.tree.zeros_like(now.params)
            end = climb(objective, still, self.optimizer, self.tolerance, budget)
            near = (end.steps < budget) & (end.slope * jnp.sqrt(events) < _STANDARD_ERRORS)
            # After a long climb the curvature may be far from where it started, and the slope
            # with it, so start again there.
            again = end.gained & (end.steps > _SHORT_CLIMB) & (end.steps < budget)
            converged = near | (end.slope <= self.tolerance)
            return _Progress(params(end.params), now.iterations + end.steps, converged, again)

        first = _Progress(pair.start, jnp.int32(0), jnp.bool_(False), jnp.bool_(True))
        return Solution(*lax.while_loop(lambda now: now.again, climb_from, first)[:3])
