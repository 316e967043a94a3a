"""Online ridge regression of the rewards seen so far, with a pending reward counted as 0."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.linalg import Sum, add_to_inverse_root, dot
from jaxbandit.core.records import Feedback, Info


class Ridge(NamedTuple):
    """V = penalty I + the sum of x x' over all plays; B = the sum of reward x over arrivals."""

    root: Sum  # root root' = inv(V); `record` needs it upper triangular
    moment: Sum  # B

    @staticmethod
    def empty(dim: int, penalty: float) -> "Ridge":
        root = jnp.eye(dim, dtype=jnp.float32) / jnp.sqrt(jnp.float32(penalty))
        return Ridge(Sum.of(root), Sum.of(jnp.zeros(dim, jnp.float32)))

    def whitened(self, rows: Array) -> Array:
        """The rows in coordinates where V is the identity."""
        return dot(rows, self.root.value)

    def theta(self, noise: Array | float = 0.0) -> Array:
        """inv(V) B or, with standard normal `noise`, a draw around it with covariance inv(V)."""
        return dot(self.root.value, self.whitened(self.moment.value) + noise)

    def mean(self, rows: Array) -> Array:
        """x' inv(V) B for each row."""
        return dot(rows, self.theta())

    def variance(self, rows: Array) -> Array:
        """x' inv(V) x for each row."""
        return jnp.square(self.whitened(rows)).sum(axis=-1)

    def record(self, feedback: Feedback, window: int | None) -> tuple["Ridge", Info]:
        """Add a round, ignoring rewards later than `window`."""
        played, arrived = feedback.played, feedback.arrived
        finite = jnp.isfinite(feedback.value)
        counts = arrived.usable & finite
        if window is not None:
            counts &= feedback.delay <= window
        rewarded = jnp.where(counts[:, None], feedback.value[:, None] * arrived.rows, 0)
        root = add_to_inverse_root(self.root, played.usable_rows)
        non_finite = (played.valid & ~played.usable).sum() + (arrived.valid & ~finite).sum()
        ridge = Ridge(root, self.moment.plus(rewarded.sum(axis=0)))
        return ridge, Info(non_finite=non_finite, failed=~jnp.isfinite(root.value).all())
