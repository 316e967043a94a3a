"""Gives each arm an entry in a table of fixed size, however many arms come and go."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.records import Plays
from jaxbandit.core.vectors import argsort, earlier_equals, put, running_sum, take

_NOBODY = jnp.iinfo(jnp.int32).min
_FEW = 32  # up to here, comparing with every entry beats a search


class Roster(NamedTuple):
    """A new arm takes the entry of the arm that has gone unplayed the longest."""

    ids: Array  # [entries] the arm in each
    order: Array  # the entries by ascending id
    first: Array  # the arm's first decision since it got the entry
    latest: Array  # and its latest

    @staticmethod
    def empty(entries: int) -> "Roster":
        never = jnp.full(entries, -1, jnp.int32)
        return Roster(
            jnp.full(entries, _NOBODY), jnp.arange(entries, dtype=jnp.int32), never, never
        )

    def find(self, arm_id: Array) -> Array:
        """Each arm's entry or, if it has none, the number of entries."""
        size = len(self.ids)
        return self.look_up(arm_id, jnp.arange(size, dtype=jnp.int32), jnp.int32(size))

    def look_up(self, arm_id: Array, values: Array, missing: Array) -> Array:
        """From a value for each entry, each arm's own."""
        if len(self.ids) <= _FEW:
            return _compared(self.ids, arm_id, values, missing)
        entry = take(self.order, jnp.searchsorted(self.ids[self.order], arm_id))
        return jnp.where(self.ids[entry] == arm_id, values[entry], missing)

    def credited(self, arrived: Plays) -> Array:
        """`find` for arrivals. An arm that lost its entry and came back starts afresh."""
        entry = self.find(arrived.arm_id)
        return jnp.where(arrived.id >= take(self.first, entry), entry, len(self.ids))

    def admitted(self, played: Plays, unknown: Array) -> tuple["Roster", Array]:
        """The roster with the `unknown` plays' arms, and which entries have changed hands."""
        size = len(self.ids)
        new = unknown & (earlier_equals(jnp.where(unknown, played.arm_id, _NOBODY)) == 0)
        rank = running_sum(new.astype(jnp.int32)) - 1
        entry = take(argsort(self.latest), rank)
        idle = self.latest[entry] < jnp.where(played.valid, played.id, -(_NOBODY + 1)).min()
        entry = jnp.where(new & idle & (rank < size), entry, size)
        ids, first = put(self.ids, entry, played.arm_id), put(self.first, entry, played.id)
        return Roster(ids, argsort(ids), first, self.latest), ids != self.ids

    def seen(self, entry: Array, played: Plays) -> "Roster":
        return self._replace(latest=put(self.latest, entry, played.id))


def look_up_by_id(arm_id: Array, values: Array, missing: Array) -> Array:
    """`Roster.look_up` where arms stay, so that entry i is for the id i."""
    if len(values) <= _FEW:
        return _compared(range(len(values)), arm_id, values, missing)
    return jnp.where((arm_id >= 0) & (arm_id < len(values)), take(values, arm_id), missing)


def _compared(ids: Any, arm_id: Array, values: Array, missing: Array) -> Array:
    for row in range(len(ids)):
        missing = jnp.where(arm_id == ids[row], values[row], missing)
    return missing
