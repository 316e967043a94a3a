"""Sums over the decisions of each age: all that an agent of bounded size keeps of its past."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core import lanes
from jaxbandit.core.linalg import dot
from jaxbandit.core.records import Feedback, Info, Plays
from jaxbandit.core.roster import Roster
from jaxbandit.core.timeline import Timeline
from jaxbandit.core.vectors import take, tally
from jaxbandit.models.delay_bins import Maturity, bin_edges, bin_marks, bin_of, learn_maturity

_FEW_ENTRIES = 8  # up to here, a matrix product for each beats adding one request at a time


class Sums(NamedTuple):
    """A row for each cohort. Here x is 1, then a decision's features less the origin."""

    decisions: Array  # [cohorts]
    weight: Array  # [cohorts] what forgetting has left of them; the sums below are weighted so
    gram: Array  # [cohorts, entries, 1 + dim, 1 + dim] x x' over decisions
    hits: Array  # [cohorts, entries, 2, 1 + dim] x, and x times the delay's mark, over conversions
    delays: Array  # [cohorts, bins] conversions, those of forgotten arms too


class Cohorts(NamedTuple):
    """A conversion counts in its decision's cohort, so forgetting never censors the slow ones."""

    timeline: Timeline
    sums: Sums
    roster: Roster | None  # without one, an arm's entry is its id, or all share the only one
    origin: Array  # the first decision's features, which keeps the digits of one like a year
    edges: Array  # of the bins; the last is one more than the longest delay that counts
    heard: Array  # one more than the latest time at which a conversion happened

    @staticmethod
    def empty(cohorts: int, entries: int, dim: int, window: int | None) -> "Cohorts":
        edges, rows = bin_edges(window), (entries, 1 + dim)
        shapes = (), (), (*rows, 1 + dim), (rows[0], 2, 1 + dim), (len(edges) - 1,)
        return Cohorts(
            Timeline.empty(cohorts),
            Sums(*(jnp.zeros((cohorts, *shape), jnp.float32) for shape in shapes)),
            None,
            jnp.zeros(dim, jnp.float32),
            jnp.asarray(edges),
            jnp.int32(0),
        )

    @property
    def plays(self) -> Array:
        """[cohorts, entries]"""
        return self.sums.gram[:, :, 0, 0]

    @property
    def conversions(self) -> Array:
        """[cohorts, entries]"""
        return self.sums.hits[:, :, 0, 0]

    def maturity(self, clock: Array) -> Maturity:
        """Under one delay law for all arms."""
        # Conversions from beyond the clock show that some of the time up to them is known too.
        ages = self.timeline.ages(clock)[0], self.timeline.ages(jnp.maximum(clock, self.heard))[1]
        return learn_maturity(self.edges, ages, self.sums.weight, self.sums.delays)

    def record(
        self, feedback: Feedback, mark: Callable[[Array], Array] | None = None
    ) -> tuple["Cohorts", Info]:
        """Add a round. A delay's mark is by default the root of its bin's middle."""
        played = feedback.played
        cohorts, entry = self._enrolled(played)
        counts = played.usable & (entry < self.plays.shape[1])
        cohorts = cohorts._with_plays(played, entry, counts)._with_arrivals(feedback, mark)
        return cohorts, Info(
            non_finite=(played.valid & ~played.usable).sum(),
            overflowed=(played.usable & ~counts).sum(),
        )

    def faded(self, kept: Array) -> "Cohorts":
        """Keep only this share of each cohort's weight."""

        def fade(sums: Sums) -> Sums:
            scaled = jax.tree.map(lambda a: a * kept.reshape(-1, *[1] * (a.ndim - 1)), sums)
            return scaled._replace(decisions=sums.decisions)

        return self._replace(sums=lanes.when((kept < 1).any(), fade, self.sums))

    def rolled(self, clock: Array) -> "Cohorts":
        """Start a new cohort."""
        timeline, sums = self.timeline.rolled(self.sums, clock)
        return self._replace(timeline=timeline, sums=sums)

    def _enrolled(self, played: Plays) -> tuple["Cohorts", Array]:
        """Find each play's entry, after emptying one for each new arm."""
        if self.roster is None:
            return self, self._fixed_entries(played)
        nowhere = len(self.roster.ids)

        def entries(roster: Roster) -> Array:
            return jnp.where(played.usable, roster.find(played.arm_id), nowhere)

        def admit(now: tuple) -> tuple:
            roster, entry, *tables = now
            roster, emptied = roster.admitted(played, played.usable & (entry == nowhere))
            tables = [jnp.where(emptied[None, :, None, None], 0, table) for table in tables]
            return roster.seen(entries(roster), played), entries(roster), *tables

        entry = entries(self.roster)
        before = self.roster.seen(entry, played), entry, self.sums.gram, self.sums.hits
        unknown = (played.usable & (entry == nowhere)).any()
        roster, entry, gram, hits = lanes.when(unknown, admit, before)
        return self._replace(roster=roster, sums=self.sums._replace(gram=gram, hits=hits)), entry

    def _fixed_entries(self, plays: Plays) -> Array:
        if (entries := self.plays.shape[1]) == 1:
            return jnp.zeros_like(plays.arm_id)
        return jnp.where(plays.arm_id >= 0, plays.arm_id, entries)

    def _with_plays(self, played: Plays, entry: Array, counts: Array) -> "Cohorts":
        sums, origin = self.sums, self.origin
        first = played.rows[jnp.argmax(counts), : len(origin)]
        self = self._replace(origin=jnp.where(sums.decisions.any() | ~counts.any(), origin, first))
        x, last = self._rows(played, counts), len(sums.gram) - 1
        gram = _with_products(sums.gram, jnp.where(counts, entry, self.plays.shape[1]), x)
        added = jnp.where(jnp.arange(last + 1) == last, counts.sum(dtype=jnp.float32), 0)
        return self._replace(
            timeline=self.timeline.extended(played),
            sums=sums._replace(
                decisions=sums.decisions + added,
                weight=sums.weight + added,
                gram=gram,
            ),
        )

    def _with_arrivals(self, feedback: Feedback, mark: Callable | None) -> "Cohorts":
        arrived, delay, sums = feedback.arrived, feedback.delay, self.sums
        (cohorts, entries), bins = self.plays.shape, sums.delays.shape[1]
        counts = arrived.usable & (feedback.value > 0) & (delay >= 0) & (delay < self.edges[-1])
        cohort, column = self.timeline.span_of(arrived.id), bin_of(delay)
        roster = self.roster
        entry = self._fixed_entries(arrived) if roster is None else roster.credited(arrived)
        weight = take(sums.weight / jnp.maximum(sums.decisions, 1), cohort)
        marks = take(bin_marks(self.edges), column) if mark is None else mark(delay)
        x = self._rows(arrived, counts) * weight[:, None]

        cell = jnp.where(counts & (entry < entries), cohort * entries + entry, cohorts * entries)
        hits = sums.hits.reshape(cohorts * entries, 2, -1)
        hits = tally(hits, cell, jnp.stack([x, x * marks[:, None]], axis=1))
        cell = jnp.where(counts, cohort * bins + column, cohorts * bins)
        delays = tally(sums.delays.reshape(-1), cell, x[:, 0])
        return self._replace(
            sums=sums._replace(hits=hits.reshape(sums.hits.shape), delays=delays.reshape(-1, bins)),
            heard=jnp.maximum(self.heard, jnp.where(counts, arrived.time + delay + 1, 0).max()),
        )

    def _rows(self, plays: Plays, counts: Array) -> Array:
        features = plays.rows[:, : len(self.origin)] - self.origin[None]
        return jnp.where(counts[:, None], jnp.pad(features, ((0, 0), (1, 0)), constant_values=1), 0)


def _with_products(gram: Array, entry: Array, x: Array) -> Array:
    """Add each x x' to its entry in the newest cohort."""
    cohorts, entries, size, _ = gram.shape
    if entries <= _FEW_ENTRIES and len(x) > entries:
        own = jnp.where(entry[None, None] == jnp.arange(entries)[:, None, None], x.T[None], 0)
        products = dot(own.reshape(-1, len(x)), x).reshape(gram[-1:].shape)
        # Where the index depends on the data, XLA adds in place.
        return tally(gram, jnp.where((entry < entries).any(), cohorts - 1, cohorts)[None], products)
    cell = (cohorts - 1) * entries + entry
    cells = tally(gram.reshape(-1, size, size), cell, x, through=lambda x: jnp.outer(x, x))
    return cells.reshape(gram.shape)
