"""A Gaussian posterior over coefficients that all arms share, plus each arm's own departures.

Arms are independent given the shared part, so the cost grows only in proportion to their number.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.linalg import dot, inverse_root


class TwoLevel(NamedTuple):
    """With standard normal z, shared = mean + root' z. An arm's own is then
    own_root' (evidence - cross shared + z). Both roots are lower triangular.
    """

    mean: Array  # [size]
    root: Array  # [size, size]
    evidence: Array  # [arms, own]
    cross: Array  # [arms, own, size]
    own_root: Array  # [arms, own, own]

    @staticmethod
    def of(
        information: Array, score: Array, prior_mean: Array, variance: Array, own_variance: Array
    ) -> "TwoLevel":
        """From each arm's [size, size] information and [size] score, and independent priors.

        An arm departs from the shared coefficients in the first `len(own_variance)`.
        """
        (arms, size), own = score.shape, len(own_variance)
        precision = dot(jnp.ones(arms, jnp.float32), information.reshape(arms, -1))
        precision = precision.reshape(size, size) + jnp.diag(1 / variance)
        pull, own_root = score.sum(axis=0) + prior_mean / variance, information[:, :own, :own]
        evidence, cross = score[:, :own], information[:, :own]
        if own:
            own_root = jax.vmap(inverse_root)(own_root + jnp.diag(1 / own_variance)[None])
            evidence, cross = dot(own_root, evidence[..., None])[..., 0], dot(own_root, cross)
            explained = cross.reshape(-1, size)
            precision -= dot(explained.T, explained)
            pull -= dot(evidence.reshape(-1), explained)
        root = inverse_root(precision)
        return TwoLevel(dot(dot(root, pull), root), root, evidence, cross, own_root)

    def with_new_arms(self, count: int, own_variance: Array) -> "TwoLevel":
        """Followed by arms without data."""
        untried = jnp.tile(jnp.diag(jnp.sqrt(own_variance))[None], (count, 1, 1))
        return self._replace(
            evidence=jnp.pad(self.evidence, [(0, count), (0, 0)]),
            cross=jnp.pad(self.cross, [(0, count), (0, 0), (0, 0)]),
            own_root=jnp.concatenate([self.own_root, untried]),
        )

    @property
    def own_mean(self) -> Array:
        return dot((self.evidence - dot(self.cross, self.mean))[:, None], self.own_root)[:, 0]

    def variances(self) -> tuple[Array, Array]:
        """Of each shared coefficient, and of each arm's departures."""
        passed_on = jnp.square(dot(self.own_root.mT, dot(self.cross, self.root.T))).sum(axis=2)
        return jnp.square(self.root).sum(axis=0), jnp.square(self.own_root).sum(axis=1) + passed_on

    def variance_at(self, x: Array) -> Array:
        """Of x . (shared + own), for each arm's row of x."""
        own = dot(self.own_root, x[:, : self.evidence.shape[1], None])
        shared = dot(x - (own * self.cross).sum(axis=1), self.root.T)
        return jnp.square(own).sum(axis=(1, 2)) + jnp.square(shared).sum(axis=1)
