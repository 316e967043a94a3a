"""Sums over the decisions of each age: all that an agent of bounded size keeps of its past."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core import lanes
from jaxbandit.core.linalg import dot
from jaxbandit.core.records import Feedback, Info, Plays
from jaxbandit.core.roster import Roster
from jaxbandit.core.timeline import Timeline
from jaxbandit.core.vectors import take, tally
from jaxbandit.models.cohorts.bins import bin_edges, bin_of, lived_through
from jaxbandit.models.cohorts.fences import Fences

T = TypeVar("T")
_FULL = 2**23  # at twice this, adding 1 to a float32 does nothing
_FEW_ENTRIES = 8  # up to here, a matrix product for each beats adding one request at a time


class Sums(NamedTuple):
    """A row for each cohort. Here x is 1, then a decision's features less the origin."""

    decisions: Array  # [cohorts]
    weight: Array  # [cohorts] what forgetting has left of them; the sums below are weighted so
    gram: Array  # [cohorts, entries, 1 + dim, 1 + dim] x x' over decisions
    hits: Array  # [cohorts, entries, 1 + dim] x over conversions
    waited: Array | None = None  # [cohorts, entries] their delays, for an agent that needs them


class Cohorts(NamedTuple):
    """A conversion counts in its decision's cohort, so forgetting never censors the slow ones."""

    timeline: Timeline
    sums: Sums
    delays: Array  # [entries, bins] conversions, weighted like the sums
    roster: Roster | None  # without one, an arm's entry is its id, or all share the only one
    fences: Fences | None  # without features there are none
    origin: Array  # an early ordinary value of each feature, which keeps the digits of a year
    edges: Array  # of the bins; the last is one more than the longest delay that counts
    heard: Array  # one more than the latest time at which a conversion happened

    @staticmethod
    def empty(cohorts: int, entries: int, dim: int, window: int | None) -> "Cohorts":
        edges, rows = bin_edges(window), (entries, 1 + dim)
        shapes = (), (), (*rows, 1 + dim), rows
        return Cohorts(
            timeline=Timeline.empty(cohorts),
            sums=Sums(*(jnp.zeros((cohorts, *shape), jnp.float32) for shape in shapes)),
            delays=jnp.zeros((entries, len(edges) - 1), jnp.float32),
            roster=None,
            fences=Fences.empty(dim) if dim else None,
            origin=jnp.zeros(dim, jnp.float32),
            edges=jnp.asarray(edges),
            heard=jnp.int32(0),
        )

    @property
    def plays(self) -> Array:
        """[cohorts, entries]"""
        return self.sums.gram[:, :, 0, 0]

    @property
    def conversions(self) -> Array:
        """[cohorts, entries]"""
        return self.sums.hits[:, :, 0]

    def lived(self, clock: Array) -> Array:
        """[cohorts, bins]: the part of each bin that each cohort has lived through."""
        # Conversions from beyond the clock show that some of the time up to them is known too.
        ages = self.timeline.ages(clock)[0], self.timeline.ages(jnp.maximum(clock, self.heard))[1]
        return lived_through(self.edges, *ages)

    def record(self, feedback: Feedback) -> tuple["Cohorts", Info]:
        """Add a round."""
        played = feedback.played
        cohorts, entry = self._enrolled(played)
        counts = played.usable & (entry < self.plays.shape[1])
        cohorts = cohorts._with_plays(played, entry, counts)._with_arrivals(feedback)
        return cohorts, Info(
            non_finite=(played.valid & ~played.usable).sum(),
            overflowed=(played.usable & ~counts).sum(),
        )

    def faded(self, kept: Array) -> "Cohorts":
        """Keep only this share of all weight, and less if a count is about to stop growing."""
        kept = jnp.where(self.delays.max() > _FULL, kept / 2, kept)

        def fade(tables: tuple[Sums, Array]) -> tuple[Sums, Array]:
            sums, delays = jax.tree.map(lambda table: kept * table, tables)
            return sums._replace(decisions=tables[0].decisions), delays

        sums, delays = lanes.when(kept < 1, fade, (self.sums, self.delays))
        return self._replace(sums=sums, delays=delays)

    def evened(self, effect: Array, clock: Array) -> "Cohorts":
        """Weigh the decisions of the two cohorts that will merge next by their days' effects.

        Or an arm that had more of its traffic on the better days would look better ever after.
        """
        pair, gram = self.timeline.narrowest(clock), self.sums.gram
        effect, weight, rows = (
            lax.dynamic_slice_in_dim(a, pair, 2) for a in (effect, self.sums.weight, gram)
        )
        factor = jnp.where((weight > 0).all(), effect * weight.sum() / (effect * weight).sum(), 1)
        gram = lax.dynamic_update_slice_in_dim(gram, factor[:, None, None, None] * rows, pair, 0)
        return self._replace(sums=self.sums._replace(gram=gram))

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
            roster, entry, by_cohort, by_entry = now
            roster, emptied = roster.admitted(played, played.usable & (entry == nowhere))
            tables = _emptied(by_cohort, emptied[None]), _emptied(by_entry, emptied)
            return roster.seen(entries(roster), played), entries(roster), *tables

        entry = entries(self.roster)
        tables = (self.sums.gram, self.sums.hits, self.sums.waited), self.delays
        unknown = (played.usable & (entry == nowhere)).any()
        roster, entry, (gram, hits, waited), delays = lanes.when(
            unknown, admit, (self.roster.seen(entry, played), entry, *tables)
        )
        sums = self.sums._replace(gram=gram, hits=hits, waited=waited)
        return self._replace(roster=roster, sums=sums, delays=delays), entry

    def _fixed_entries(self, plays: Plays) -> Array:
        if (entries := self.plays.shape[1]) == 1:
            return jnp.zeros_like(plays.arm_id)
        return jnp.where(plays.arm_id >= 0, plays.arm_id, entries)

    def _with_plays(self, played: Plays, entry: Array, counts: Array) -> "Cohorts":
        sums = self.sums
        if self.fences is not None:
            fences = self.fences.widened(played.rows, counts, sums.decisions.any())
            is_new = fences.stand & ~self.fences.stand
            self = self._replace(fences=fences, origin=jnp.where(is_new, fences.low, self.origin))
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

    def _with_arrivals(self, feedback: Feedback) -> "Cohorts":
        arrived, delay, sums = feedback.arrived, feedback.delay, self.sums
        (cohorts, entries), bins = self.plays.shape, self.delays.shape[1]
        roster, waited = self.roster, sums.waited
        entry = self._fixed_entries(arrived) if roster is None else roster.credited(arrived)
        counts = arrived.usable & (feedback.value > 0) & (delay >= 0) & (delay < self.edges[-1])
        counts &= entry < entries
        cohort = self.timeline.span_of(arrived.id)
        weight = take(sums.weight / jnp.maximum(sums.decisions, 1), cohort)
        x = self._rows(arrived, counts) * weight[:, None]

        cell = jnp.where(counts, cohort * entries + entry, cohorts * entries)
        hits = tally(sums.hits.reshape(cohorts * entries, -1), cell, x)
        if waited is not None:  # a conversion is taken to come in the middle of its tick
            waited = tally(waited.ravel(), cell, x[:, 0] * (delay + 0.5)).reshape(waited.shape)
        cell = jnp.where(counts, entry * bins + bin_of(delay), entries * bins)
        delays = tally(self.delays.reshape(-1), cell, x[:, 0])
        return self._replace(
            sums=sums._replace(hits=hits.reshape(sums.hits.shape), waited=waited),
            delays=delays.reshape(entries, bins),
            heard=jnp.maximum(self.heard, jnp.where(counts, arrived.time + delay + 1, 0).max()),
        )

    def _rows(self, plays: Plays, counts: Array) -> Array:
        features = plays.rows[:, :0]
        if self.fences is not None:
            features = self.fences.clipped(plays.rows, self.origin)
        return jnp.where(counts[:, None], jnp.pad(features, ((0, 0), (1, 0)), constant_values=1), 0)


def _emptied(tables: T, flags: Array) -> T:
    """With zeros where the flags, which cover their first axes, are set."""

    def empty(table: Array) -> Array:
        return jnp.where(jnp.expand_dims(flags, range(flags.ndim, table.ndim)), 0, table)

    return jax.tree.map(empty, tables)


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
