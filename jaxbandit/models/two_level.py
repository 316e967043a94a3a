"""A Gaussian posterior over coefficients that all arms share, plus each arm's own departures.

Arms are independent given the shared part, so the cost grows only in proportion to their number.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core import draws
from jaxbandit.core.linalg import dot, inverse_root


class TwoLevel(NamedTuple):
    """shared ~ N(mean, root' root); an arm's own ~ N(alone - pull shared, own_root' own_root)."""

    mean: Array  # [size]
    root: Array  # [size, size]
    alone: Array  # [arms, own]
    pull: Array  # [arms, own, size]
    own_root: Array  # [arms, own, own]

    @staticmethod
    def of(
        information: Array, score: Array, prior_mean: Array, variance: Array, own_variance: Array
    ) -> "TwoLevel":
        """From each arm's [size, size] information and [size] score, and independent priors.

        An arm departs from the shared coefficients in the first `len(own_variance)`.
        """
        (arms, size), own = score.shape, len(own_variance)

        def eliminate(information: Array, score: Array) -> tuple[Array, ...]:
            root = inverse_root(information[:own, :own] + jnp.diag(1 / own_variance))
            cross, evidence = dot(root, information[:own]), dot(root, score[:own])
            left = information - dot(cross.T, cross), score - dot(evidence, cross)
            return *left, dot(evidence, root), dot(root.T, cross), root

        if own:
            information, score, *arm = jax.vmap(eliminate)(information, score)
        else:
            arm = [jnp.zeros((arms, 0, *more), jnp.float32) for more in [(), (size,), (0,)]]
        root = inverse_root(information.sum(axis=0) + jnp.diag(1 / variance))
        mean = dot(dot(root, score.sum(axis=0) + prior_mean / variance), root)
        return TwoLevel(mean, root, *arm)

    @property
    def own_mean(self) -> Array:
        return self.alone - dot(self.pull, self.mean)

    def variances(self) -> tuple[Array, Array]:
        """Of each shared coefficient, and of each arm's departures."""
        passed_on = jnp.square(dot(self.pull, self.root.T)).sum(axis=2)
        return jnp.square(self.root).sum(axis=0), jnp.square(self.own_root).sum(axis=1) + passed_on

    def deviations(self, key: Array, width: Array, own_width: Array) -> tuple[Array, Array]:
        """Draws less their means: [size, count] shared, and [arms, own, count] departures.

        They are scaled by `width`, and by the [arms, count] `own_width`.
        """
        (shared_key, own_key), count = draws.split(key), own_width.shape[1]
        shared = width * dot(self.root.T, draws.normal(shared_key, len(self.mean), count))
        noise = own_width[:, None] * draws.normal(own_key, *self.alone.shape, count)
        own = dot(self.own_root.mT, noise)
        return shared, own - dot(self.pull, shared)
