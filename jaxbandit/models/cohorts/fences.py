"""Bounds on each feature, so that a stray value has no more influence than an ordinary one."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

FAR = 16.0  # typical gaps, which for a normal feature is 11 standard deviations


class Fences(NamedTuple):
    """The range of each feature's ordinary values.

    A value is ordinary if its gap from the decision before it is at most `FAR` times the geometric
    mean of the feature's other gaps, leaving out those of 0. So a rare flag is ordinary, and so is
    a feature that jumps to a new level and stays there. While there are fewer than `FAR` gaps,
    the larger of the previous value and 1 can stand in for that mean.
    """

    low: Array  # [dim]; above `high` until there has been an ordinary value
    high: Array
    log_gaps: Array  # their sum
    gaps: Array  # and their number
    previous: Array  # the latest decision's features

    @staticmethod
    def empty(dim: int) -> "Fences":
        zeros, huge = jnp.zeros(dim, jnp.float32), jnp.finfo(jnp.float32).max
        return Fences(zeros + huge, zeros - huge, zeros, zeros, zeros)

    @property
    def stand(self) -> Array:
        """[dim]: whether the feature has had an ordinary value."""
        return self.low <= self.high

    def widened(self, rows: Array, counts: Array, has_previous: Array) -> "Fences":
        """To take in the ordinary values of those [decisions, dim] rows that count."""
        previous = jnp.concatenate([self.previous[None], rows[:-1]])
        gap = jnp.abs(rows - previous)
        moved = (counts & jnp.append(has_previous, counts[:-1]))[:, None] & (gap > 0)
        log_gap = jnp.log(jnp.where(moved, gap, 1))
        log_gaps = self.log_gaps + log_gap.sum(axis=0)
        gaps = self.gaps + moved.sum(axis=0, dtype=jnp.float32)
        # This solves ln gap = ln FAR + (log_gaps - ln gap) / (gaps - 1).
        longest = jnp.exp((log_gaps + (gaps - 1) * jnp.log(FAR)) / jnp.maximum(gaps, 1))
        at_first = FAR * jnp.maximum(jnp.abs(previous), 1)
        ordinary = ((gaps > 1)[None] & (gap <= longest[None])) | (gap == 0)
        ordinary = counts[:, None] & (ordinary | ((gaps < FAR)[None] & (gap <= at_first)))
        latest = jnp.where(counts, jnp.arange(len(rows)), 0).max()
        return Fences(
            jnp.where(ordinary, jnp.minimum(rows, self.low[None]), self.low[None]).min(axis=0),
            jnp.where(ordinary, jnp.maximum(rows, self.high[None]), self.high[None]).max(axis=0),
            log_gaps,
            gaps,
            jnp.where(counts.any(), rows[latest], self.previous),
        )

    def clipped(self, rows: Array, origin: Array) -> Array:
        """Within the fences, and less the origin. It is 0 for a feature that has no fences yet."""
        inside = jnp.clip(rows, self.low[None], self.high[None])
        return jnp.where(self.stand[None], inside - origin[None], 0)
