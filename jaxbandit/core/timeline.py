"""All of the past in a fixed number of spans, which widen in proportion to their age."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.records import Plays
from jaxbandit.core.settings import LARGEST_WHOLE
from jaxbandit.core.vectors import close_up

T = TypeVar("T")


class Timeline(NamedTuple):
    """Spans of decisions, oldest first. New decisions join the last."""

    end: Array  # [spans] one more than the last decision's id
    earliest: Array  # the time of the first decision; in an empty span, above `latest`
    latest: Array

    @staticmethod
    def empty(spans: int) -> "Timeline":
        zeros = jnp.zeros(spans, jnp.int32)
        return Timeline(zeros, zeros + LARGEST_WHOLE, zeros - 1)

    def extended(self, played: Plays) -> "Timeline":
        is_last = jnp.arange(len(self.end)) == len(self.end) - 1
        end = jnp.where(played.valid, played.id + 1, 0).max()
        earliest = jnp.where(played.valid, played.time, LARGEST_WHOLE).min()
        latest = jnp.where(played.valid, played.time, -1).max()
        return Timeline(
            jnp.where(is_last, jnp.maximum(self.end, end), self.end),
            jnp.where(is_last, jnp.minimum(self.earliest, earliest), self.earliest),
            jnp.where(is_last, jnp.maximum(self.latest, latest), self.latest),
        )

    def span_of(self, decision: Array) -> Array:
        """The span that holds each of these decision ids."""
        return (self.end[:-1, None] <= decision[None]).sum(axis=0, dtype=jnp.int32)

    def ages(self, clock: Array) -> tuple[Array, Array]:
        """The longest delay that each span's youngest and oldest decisions could have shown."""
        filled = self.earliest <= self.latest
        youngest, oldest = (
            jnp.where(filled, clock - 1 - time, -1).astype(jnp.float32)
            for time in (self.latest, self.earliest)
        )
        return youngest, oldest

    def mean_ages(self, clock: Array) -> Array:
        return jnp.add(*self.ages(clock)) / 2

    def narrowest(self, clock: Array) -> Array:
        """The first of the two neighbours that are narrowest for their age."""
        filled = self.earliest <= self.latest
        width = (self.latest[1:] - self.earliest[:-1] + 1).astype(jnp.float32)
        age = jnp.maximum(clock - self.latest[1:], 1).astype(jnp.float32)
        return jnp.argmin(jnp.where(filled[:-1] & filled[1:], width / age, 0))

    def rolled(self, sums: T, clock: Array) -> tuple["Timeline", T]:
        """Open a new span, and merge the narrowest two.

        Each array in `sums` has a row for each span, and is merged likewise.
        """
        pair = self.narrowest(clock)
        timeline = Timeline(
            close_up(self.end, pair, jnp.maximum, self.end[-1]),
            close_up(self.earliest, pair, jnp.minimum, LARGEST_WHOLE),
            close_up(self.latest, pair, jnp.maximum, -1),
        )
        return timeline, jax.tree.map(lambda rows: close_up(rows, pair, jnp.add, 0), sums)
