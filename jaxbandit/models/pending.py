"""A history's log, split into converted rows that can be summed away and a few pending ones."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core import lanes, vectors
from jaxbandit.models.log import Log

T = TypeVar("T")
_BLOCK = 512


class Rows(NamedTuple):
    """Rows with the same outcome, among others of weight 0."""

    columns: Array  # [dim, rows]
    time: Array
    weight: Array


class Converted(NamedTuple):
    """A log's converted rows. No EM iteration changes their weights."""

    rows: Rows
    extent: Array  # from here on, all the log's rows have weight 0

    @staticmethod
    def of(log: Log) -> "Converted":
        rows = Rows(log.columns, log.time, log.events)
        return Converted(rows, vectors.extent(log.weight > 0))

    def fold(self, step: Callable[[T, Rows], T], start: T) -> T:
        """Reduce the rows. A CPU takes them in blocks that fit its cache, up to `extent` only."""
        size = len(self.rows.time)
        if size <= _BLOCK or not lanes.on_cpu():
            return step(start, self.rows)

        def visit(block: Array, carry: T) -> T:
            rows = self.rows
            weight, columns, time = vectors.block_of(block, _BLOCK, rows.weight, *rows[:2])
            return step(carry, Rows(columns, time, weight))

        return lax.fori_loop(0, -(-self.extent // _BLOCK), visit, start)


def with_pending(log: Log, start: int, extent: Array, work: Callable[[Rows], T]) -> T:
    """Call `work` on the pending rows, packed into little more room than they need.

    They come oldest first, as they must in the log from row `start` on; then padding at time -1.
    """
    rows = len(log.time)
    waiting = ~log.converted & (log.weight > 0)
    age = jnp.where(waiting, log.time, -1)

    def ages(index: Array) -> Array:
        return age.at[index].get(mode="fill", fill_value=-1)

    head = vectors.argsort(-age[:start])
    tail = start + vectors.true_places(waiting[start:], extent - start)

    def packed(size: int) -> T:
        few, many = head[:size], tail[:size]
        index = vectors.merge(few, -ages(few), many, -ages(many))[:size]
        weight = jnp.where(ages(index) >= 0, vectors.take(log.weight, index), 0)
        return work(Rows(vectors.take(log.columns, index), ages(index), weight))

    return lanes.with_room_for(waiting.sum(), rows, packed)
