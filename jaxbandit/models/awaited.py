"""What the returned rewards say about those still awaited.

The awaited rewards are jointly normal given the returned ones. A play extends that law and an
arrival conditions it, each in the square of their number, and with no second regression.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core import tiles
from jaxbandit.core.linalg import dot
from jaxbandit.models.online_kernel import Forecast


class Awaited(NamedTuple):
    """Each array is 0 in empty slots. `used` is always one past the last slot that matters."""

    mean: Array  # [slots]
    variance: Array  # [slots] sigma^2, without the noise
    covariance: Array  # [slots, slots] P + ridge I
    precision: Array | None  # its inverse, for an agent that needs it

    @staticmethod
    def empty(slots: int, precision: bool) -> "Awaited":
        vector, matrix = jnp.zeros(slots, jnp.float32), jnp.zeros((slots, slots), jnp.float32)
        return Awaited(vector, vector, matrix, matrix if precision else None)

    def add(self, slot: Array, forecast: Forecast, ridge: float, used: Array) -> "Awaited":
        """The new reward is `forecast.weights` . the awaited ones, plus news of its own."""
        here, weights = jnp.arange(len(self.mean)) == slot, forecast.weights
        shared = tiles.times(self.covariance, weights, used)
        variance = forecast.variance + jnp.maximum(dot(weights, shared), 0)
        column = jnp.where(here, (variance + ridge) / 2, shared)
        precision = self.precision
        if precision is not None:
            news = here - weights
            precision = tiles.changed(
                precision, ~here, news / (2 * (forecast.variance + ridge)), news, used
            )
        return Awaited(
            mean=jnp.where(here, forecast.known + dot(weights, self.mean), self.mean),
            variance=jnp.where(here, variance, self.variance),
            covariance=tiles.changed(
                self.covariance, ~here, here.astype(jnp.float32), column, used
            ),
            precision=precision,
        )

    def reveal(
        self, slot: Array, reward: Array, ridge: float, filled: Array, used: Array
    ) -> "Awaited":
        """Condition on one reward, after which the slots in `filled` are left."""
        shared = jnp.where(filled, self.covariance[slot], 0)
        gain = shared / (self.variance[slot] + ridge)
        # The other rewards' precision stays as it is, and the next `add` wipes this slot's.
        return self._replace(
            mean=jnp.where(filled, self.mean + gain * (reward - self.mean[slot]), 0),
            variance=jnp.where(filled, jnp.maximum(self.variance - gain * shared, 0), 0),
            covariance=tiles.changed(self.covariance, filled, -gain / 2, shared, used),
        )
