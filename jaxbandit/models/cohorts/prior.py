"""The prior of `Rates`. It is in units of the typical arm's rate and of each feature's spread."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.models.cohorts.two_level import TwoLevel

# First guesses of variances. Slopes of one kind share theirs.
ARM_VARIANCE = 0.2  # of an arm's level, and of its own slopes
SLOPE_VARIANCE = 0.5  # of the slopes that all arms share
GUESS_WEIGHT = 2.0  # a first guess counts as this many coefficients
NARROWEST = 0.08  # the least share of SLOPE_VARIANCE that is left to amounts


class Prior(NamedTuple):
    """Independent normals."""

    mean: Array  # of the shared coefficients
    variance: Array
    own_variance: Array  # of an arm's departures from them

    @staticmethod
    def first_factors() -> Array:
        """On the guesses for the shared slopes, the arms' levels and the arms' slopes."""
        return jnp.ones(3, jnp.float32)

    @staticmethod
    def of(own: int, factors: Array, offsets: Array) -> "Prior":
        """For arms with `own` coefficients. `offsets` are the features' means over their spreads.

        Features far from 0 are amounts, which as in ridge regression without an intercept are
        first guessed to share the rate between them. Centred features get slopes around 0.
        """
        dim = len(offsets)
        offset = offsets.sum() / max(dim, 1)
        # The agent's own choices move centred features a little, which must not steer its prior.
        offset *= 1 - 1 / (1 + 2 * offset**4)
        unexplained = 1 / (1 + dim * offset**2)
        of_slopes = factors[0] * SLOPE_VARIANCE * jnp.maximum(unexplained, NARROWEST)
        is_level = np.arange(1 + dim) == 0
        return Prior(
            jnp.where(is_level, 1, offset * unexplained),
            jnp.where(is_level, 1, of_slopes / max(dim, 1)),
            ARM_VARIANCE * jnp.where(is_level[:own], factors[1], factors[2] / max(own - 1, 1)),
        )

    def learned(self, factors: Array, fit: TwoLevel) -> Array:
        """A step of MacKay's empirical Bayes, for the factors that this prior was made with.

        Each is the squared moves from the prior, over the coefficients that the data determine.
        """

        def sums(moves: Array, left: Array, prior: Array) -> Array:
            return jnp.stack([moves * moves / prior, jnp.maximum(1 - left / prior, 0)])

        of_shared, of_own = fit.variances()
        shared = sums(fit.mean - self.mean, of_shared, self.variance)
        own = sums(fit.own_mean, of_own, self.own_variance[None]).sum(axis=1)
        kinds = shared[:, 1:], own[:, :1], own[:, 1:]
        squares, determined = jnp.stack([kind.sum(axis=1) for kind in kinds], axis=1)
        return (GUESS_WEIGHT + squares * factors) / (GUESS_WEIGHT + determined)
