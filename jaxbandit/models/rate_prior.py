"""The prior of `Rates`. It is in units of the overall rate and of each feature's own spread."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.models.rate_terms import Terms
from jaxbandit.models.two_level import TwoLevel

# First guesses of variances, by [the level or all slopes together, theta or phi].
_SHARED = np.float32([[1.0, 0.1], [0.5, 0.03]])
_OWN = np.float32([[0.25, 0.08], [0.25, 0.03]])
_TRUST = 4.0  # a first guess counts as this many coefficients
_NARROWEST = 0.08


class Prior(NamedTuple):
    """Independent normals."""

    mean: Array  # of the shared coefficients
    variance: Array
    own_variance: Array  # of an arm's departures from them

    @staticmethod
    def first_factors() -> Array:
        return jnp.ones((2, *_SHARED.shape), jnp.float32)

    @staticmethod
    def of(terms: Terms, factors: Array, offsets: Array) -> "Prior":
        """`offsets` are the features' means over their standard deviations.

        Features far from 0 are amounts, which as in ridge regression without an intercept are
        first guessed to share the rate between them. Centred features get slopes around 0.
        """
        dim = len(offsets)
        offset = offsets.sum() / max(dim, 1)
        # The agent's own choices move centred features a little, which must not steer its prior.
        offset *= 1 - 1 / (1 + 2 * offset**4)
        unexplained = 1 / (1 + dim * offset**2)
        narrowing = jnp.stack([1, jnp.maximum(unexplained, _NARROWEST)])[:, None]
        kinds = _kinds(terms)
        return Prior(
            kinds[0] + kinds[2] * offset * unexplained,
            _spread_over(kinds, factors[0] * narrowing * _SHARED),
            _spread_over(kinds[:, : terms.own], factors[1] * _OWN),
        )

    def learned(self, terms: Terms, factors: Array, fit: TwoLevel) -> Array:
        """A step of MacKay's empirical Bayes, for the factors that this prior was made with."""
        kinds, (of_shared, of_own) = _kinds(terms), fit.variances()
        moves = (fit.mean - self.mean)[None]
        shared = _mackay(kinds, factors[0], moves, of_shared[None], self.variance)
        own = _mackay(kinds[:, : terms.own], factors[1], fit.own_mean, of_own, self.own_variance)
        return jnp.stack([jnp.stack([factors[0, 0], shared[1]]), own])


def _kinds(terms: Terms) -> np.ndarray:
    """[4, coefficients]: 1 under the first guess that applies to each."""
    return np.eye(4, dtype=np.float32)[:, 2 * (terms.column > 0) + terms.is_phi]


def _spread_over(kinds: np.ndarray, variances: Array) -> Array:
    """The variance of each coefficient. Those of a kind divide theirs."""
    shares = kinds / np.maximum(kinds.sum(axis=1, keepdims=True), 1)
    return (variances.reshape(-1, 1) * shares).sum(axis=0)


def _mackay(
    kinds: np.ndarray, factors: Array, moves: Array, variances: Array, prior: Array
) -> Array:
    """The squared moves from the prior, over the number of coefficients that the data determine."""
    parts = jnp.stack([moves * moves / prior[None], jnp.maximum(1 - variances / prior[None], 0)])
    squares, determined = (parts.sum(axis=1)[:, None] * kinds[None]).sum(axis=2).reshape(2, 2, 2)
    return (_TRUST + squares * factors) / (_TRUST + determined)
