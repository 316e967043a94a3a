"""The data that the models fit, and its split into converted and pending rows."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxbandit.core import lanes, vectors
from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import SettingError, check_real, whole

T = TypeVar("T")
_BLOCK = 512


@pytree
class Log:
    """Weighted rows, each converted or still pending. A row of weight 0 is as good as absent."""

    columns: Array  # [dim, rows]: the features, transposed so that sums run along memory
    time: Array  # the delay of a converted row, the age of a pending one
    converted: Array
    weight: Array
    # Two promises that a caller can make, each of which saves a sort.
    ticks: int | None = whole(None)
    """Times are integers below this."""
    ordered_from: int | None = whole(None, at_least=0)
    """From this row on, pending rows come oldest first."""

    @staticmethod
    def of(
        features: ArrayLike, time: ArrayLike, converted: ArrayLike, weight: ArrayLike | None = None
    ) -> "Log":
        """Check arrays and make a log of them. The values of traced arrays cannot be checked."""
        if np.ndim(features) != 2 or np.shape(features)[0] == 0:
            raise SettingError(f"features must have shape [rows, dim], not {np.shape(features)}")
        rows = np.shape(features)[0]
        weight = np.ones(rows) if weight is None else weight
        for name, column in {"time": time, "converted": converted, "weight": weight}.items():
            if np.shape(column) != (rows,):
                raise SettingError(f"{name} must have shape ({rows},), not {np.shape(column)}")
        flags = converted if isinstance(converted, jax.Array) else np.asarray(converted)
        flags = flags.astype(np.int32) if flags.dtype == bool else flags
        flags = check_real("converted", flags, integral=True, at_least=0, at_most=1)
        weights = jnp.asarray(check_real("weight", weight, at_least=0))
        # Traced padding may hold NaN, which even a weight of 0 would spread.
        columns = jnp.where(weights[None] > 0, check_real("features", features).T, 0)
        times = jnp.nan_to_num(check_real("time", time, at_least=0))
        return Log(columns, times, jnp.asarray(flags > 0), weights)


class Rows(NamedTuple):
    """Rows with the same outcome, among others of weight 0."""

    columns: Array  # [dim, rows]
    time: Array
    weight: Array


class Converted(NamedTuple):
    """A log's converted rows. No EM iteration changes their weights."""

    log: Log
    rows: Rows
    extent: Array  # from here on, all the log's rows have weight 0

    @staticmethod
    def of(log: Log) -> "Converted":
        rows = Rows(log.columns, log.time, jnp.where(log.converted, log.weight, 0))
        return Converted(log, rows, vectors.extent(log.weight > 0))

    def fold(self, step: Callable[[T, Rows], T], start: T) -> T:
        """Reduce the rows. A CPU takes them in blocks that fit its cache, up to `extent` only."""
        size = len(self.rows.time)
        if size <= _BLOCK or not lanes.on_cpu():
            return step(start, self.rows)

        def visit(block: Array, carry: T) -> T:
            first = jnp.minimum(block * _BLOCK, size - _BLOCK)  # the last block overlaps
            columns, time, weight = (
                lax.dynamic_slice_in_dim(a, first, _BLOCK, a.ndim - 1, allow_negative_indices=False)
                for a in self.rows
            )
            unseen = first + jnp.arange(_BLOCK) >= block * _BLOCK
            return step(carry, Rows(columns, time, jnp.where(unseen, weight, 0)))

        return lax.fori_loop(0, -(-self.extent // _BLOCK), visit, start)


def with_pending(log: Log, extent: Array, work: Callable[[Rows], T]) -> T:
    """Call `work` on the pending rows, packed into little more room than they need.

    They come oldest first, then padding at time -1.
    """
    rows = len(log.time)
    waiting = ~log.converted & (log.weight > 0)
    age = jnp.where(waiting, log.time, -1)

    def ages(index: Array) -> Array:
        return age.at[index].get(mode="fill", fill_value=-1)

    start = rows if log.ordered_from is None else log.ordered_from
    head = vectors.argsort(-age[:start])
    tail = start + vectors.true_places(waiting[start:], extent - start) if start < rows else None

    def packed(size: int) -> T:
        index = head[:size]
        if tail is not None:
            index = vectors.merge(index, -ages(index), tail[:size], -ages(tail[:size]))[:size]
        weight = jnp.where(ages(index) >= 0, vectors.take(log.weight, index), 0)
        return work(Rows(vectors.take(log.columns, index), ages(index), weight))

    return lanes.with_room_for(waiting.sum(), rows, packed)
