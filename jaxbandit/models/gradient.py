"""Gradient ascent on the likelihood of what has been seen."""

import jax.numpy as jnp
import optax
from jax import Array

from jaxbandit.core.ascent import LBFGS, climb
from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import real, static
from jaxbandit.models.pair import Pair, Params, Solution

_STANDARD_ERRORS = 0.01  # a climb that rounding stalls this near the top has arrived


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
        start, converts = pair.start, pair.converts(pair.start)
        of_rate = pair.rates.stretch(start.rate, converts)
        of_delay = pair.delays.stretch(start.delay, converts)
        events = 1 + jnp.where(pair.converted, pair.weight, 0).sum()

        def params(step: Params) -> Params:
            change = Params(of_rate(step.rate), of_delay(step.delay))
            return optax.tree.add_scale(start, jnp.sqrt(events), change)

        def objective(step: Params) -> Array:
            return pair.objective(params(step)) / events

        still = optax.tree.zeros_like(start)
        end = climb(objective, still, self.optimizer, self.tolerance, self.max_iterations)
        stalled_near = (end.steps < self.max_iterations) & (
            end.slope * jnp.sqrt(events) < _STANDARD_ERRORS
        )
        return Solution(params(end.params), end.steps, (end.slope <= self.tolerance) | stalled_near)
