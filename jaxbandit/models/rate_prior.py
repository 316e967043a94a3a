"""The prior of `Rates`. It is in units of the overall rate and of each feature's own spread."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.models.two_level import TwoLevel

# First guesses of variances, by [the level or all slopes together, theta or phi].
_SHARED = np.float32([[1.0, 0.1], [0.5, 0.03]])
_OWN = np.float32([[0.25, 0.08], [0.25, 0.03]])
_TRUST = 4.0  # a first guess counts as this many coefficients
_NARROWEST = 0.08


class Prior(NamedTuple):
    """Independent normals, with theta and phi interleaved."""

    mean: Array  # of the shared coefficients
    variance: Array
    own_variance: Array  # of an arm's departures from them

    @staticmethod
    def first_factors() -> Array:
        return jnp.ones((2, *_SHARED.shape), jnp.float32)

    @staticmethod
    def of(factors: Array, offsets: Array, own: int) -> "Prior":
        """`offsets` are the features' means over their standard deviations.

        Features far from 0 are amounts, which as in ridge regression without an intercept are
        first guessed to share the rate between them. Centred features get slopes around 0.
        """
        dim = len(offsets)
        offset = offsets.sum() / max(dim, 1)
        unexplained = 1 / (1 + dim * offset**2)
        theta = jnp.append(1, jnp.full(dim, offset * unexplained))
        narrowing = jnp.stack([1, jnp.maximum(unexplained, _NARROWEST)])[:, None]
        return Prior(
            jnp.stack([theta, jnp.zeros_like(theta)], axis=1).reshape(-1),
            _spread_over(1 + dim, factors[0] * narrowing * _SHARED),
            _spread_over(own, factors[1] * _OWN),
        )

    def learned(self, factors: Array, fit: TwoLevel) -> Array:
        """A step of MacKay's empirical Bayes, for the factors that this prior was made with."""
        of_shared, of_own = fit.variances()
        shared = _mackay(factors[0], (fit.mean - self.mean)[None], of_shared[None], self.variance)
        own = _mackay(factors[1], fit.own_mean, of_own, self.own_variance)
        return jnp.stack([jnp.stack([factors[0, 0], shared[1]]), own])


def _spread_over(terms: int, variances: Array) -> Array:
    """The variance of each coefficient. The slopes divide theirs."""
    is_slope = jnp.arange(terms)[:, None] > 0
    return jnp.where(is_slope, variances[1:] / max(terms - 1, 1), variances[:1]).reshape(-1)


def _mackay(factors: Array, moves: Array, variances: Array, prior: Array) -> Array:
    """The squared moves from the prior, over the number of coefficients that the data determine."""
    parts = jnp.stack([moves * moves / prior[None], jnp.maximum(1 - variances / prior[None], 0)])
    parts = parts.sum(axis=1).reshape(2, len(prior) // 2, 2)
    squares, determined = jnp.stack([parts[:, :1].sum(axis=1), parts[:, 1:].sum(axis=1)], axis=1)
    return (_TRUST + squares * factors) / (_TRUST + determined)
