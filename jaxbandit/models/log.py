"""The data that the models fit."""

from dataclasses import replace
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandit.core import lanes
from jaxbandit.core.columns import check_group, check_numbers
from jaxbandit.core.pytree import pytree
from jaxbandit.core.segments import totals_by
from jaxbandit.core.settings import SettingError, check_whole, is_traced, static
from jaxbandit.models.ticks import evident_tick, stated_tick

MOST_ROWS, MOST_FEATURES, MOST_GROUPS = 500_000_000, 5000, 1_000_000
SHORT = 8192  # rows; up to here, compiling costs far more than spare room does


@pytree
class Log:
    """Weighted rows, each converted or still pending. A row of weight 0 is as good as absent."""

    columns: Array  # [dim, rows]: the features, transposed so that sums run along memory
    time: Array  # the delay of a converted row, the age of a pending one
    converted: Array
    weight: Array
    group: Array | None = None  # the arm or segment, below `groups`
    resolution: Array | None = None  # the tick, as in `ticks`
    groups: int = static(1)
    knots: int | None = static(None)  # a bound that `RiskSets` puts on the times with conversions

    @staticmethod
    def of(
        features: ArrayLike | None,
        time: ArrayLike,
        converted: ArrayLike,
        weight: ArrayLike | None = None,
        *,
        group: ArrayLike | None = None,
        groups: int | None = None,
        resolution: float | None = None,
    ) -> "Log":
        """Check arrays and make a log of them. The values of traced arrays cannot be checked.

        A weight counts how many rows a row stands for. Groups are numbered from 0. With a
        `resolution`, a time t stands for one from t to just under t + resolution; with 0, times
        are exact. By default they are exact, unless many delays tie.
        """
        if np.ndim(time) != 1 or np.size(time) == 0:
            raise SettingError(f"time must have shape [rows], not {np.shape(time)}")
        rows = check_whole("the number of rows", np.size(time), at_most=MOST_ROWS)
        features = np.zeros((rows, 0)) if features is None else features
        if np.ndim(features) != 2 or np.shape(features)[0] != rows:
            raise SettingError(f"features must have shape [{rows}, dim], not {np.shape(features)}")
        check_whole(
            "the number of features", np.shape(features)[1], at_least=0, at_most=MOST_FEATURES
        )
        for name, column in {"converted": converted, "weight": weight, "group": group}.items():
            if column is not None and np.shape(column) != (rows,):
                raise SettingError(f"{name} must have shape ({rows},), not {np.shape(column)}")

        columns, times = (
            check_numbers("features", features).T,
            check_numbers("time", time, at_least=0),
        )
        flags = check_numbers("converted", converted, integral=True, at_least=0, at_most=1) > 0
        weights: Any = np.ones(rows, np.float32)
        if weight is not None:
            weights = check_numbers("weight", weight, at_least=0)
            if not is_traced(weights) and not weights.any():
                raise SettingError("every weight is 0, so there is nothing to fit")
        if is_traced(columns, times):
            # Padding may hold NaN, which even a weight of 0 would spread. A bad time must spread.
            columns = jnp.where(weights[None] > 0, columns, 0)
            times = jnp.where(weights > 0, times, 0)
            weights = jnp.where((times >= 0) & jnp.isfinite(times), weights, jnp.nan)
        tick = (
            evident_tick(times, flags, weights) if resolution is None else stated_tick(resolution)
        )
        index, count = _groups(group, groups)
        return Log(columns, times, flags, weights, index, tick, count)

    @property
    def events(self) -> Array:
        """The weights of the converted rows, and 0 for the others."""
        return jnp.where(self.converted, self.weight, 0)

    @property
    def in_ticks(self) -> Array | bool:
        return False if self.resolution is None else self.resolution > 0

    def smoothed_rate(self, converts: Array) -> Array:
        """The weighted mean of `converts`, kept off 0 and 1."""
        return ((self.weight * converts).sum() + 0.5) / (self.weight.sum() + 1)

    def by_group(self, x: Array) -> Array:
        """The sum of x in each group or, in a log without groups, over all rows."""
        return x.sum() if self.group is None else totals_by(self.group, x, self.groups)

    def joined(self, other: "Log") -> "Log":
        """These rows, then the other's."""
        xp = jnp if is_traced(self, other) else np
        return self.per_row(lambda a, b: xp.concatenate([a, b], axis=-1), other)

    def per_row(self, change: Any, *others: "Log") -> "Log":
        """Apply `change` to each array whose last axis is the rows."""
        arrays = [replace(log, resolution=None) for log in (self, *others)]
        return replace(jax.tree.map(change, *arrays), resolution=self.resolution)

    def padded(self) -> "Log":
        """Add empty rows, so that sums vectorise and logs of similar sizes share a program."""
        rows = len(self.time)
        octave = 2 ** (rows - 1).bit_length()
        step = max(octave, 1024) if octave <= SHORT else octave // 16
        extra = -rows % (lanes.ALIGNMENT if is_traced(self) else step)
        return self.per_row(lambda a: self._numpy.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, extra)]))

    def in_order(self, by_group: bool) -> "Log":
        """The rows by time, or by group and then time. Among ties, the converted come first."""
        xp = self._numpy if lanes.on_cpu() else jnp
        # The bits of a float of 0 or more ascend with it, and its sign bit leaves room for a flag.
        bits = xp.maximum(self.time, 0).astype(xp.float32).view(xp.uint32)
        key = bits << 1 | ~xp.asarray(self.converted)
        if by_group and self.group is not None:
            order = xp.lexsort((key, self.group))
        elif xp is np:  # as a stable argsort does, in a fraction of the time
            order = np.sort(key.astype(np.uint64) << 32 | np.arange(len(key), dtype=np.uint64))
            order = order.astype(np.uint32)
        else:
            order = xp.argsort(key, stable=True)
        return self.per_row(lambda a: xp.take(a, order, axis=-1))

    @property
    def _numpy(self) -> ModuleType:
        """NumPy where it can serve: it compiles nothing, and sorts faster than XLA on a CPU."""
        return jnp if is_traced(self) else np


def _groups(group: ArrayLike | None, groups: int | None) -> tuple[Array | None, int]:
    if group is None:
        if groups is not None:
            raise SettingError("groups is given, so each row needs its group")
        return None, 1
    if groups is None:
        if is_traced(group):
            raise SettingError("group is traced, so give the number of groups too")
        groups = int(check_group(group, MOST_GROUPS).max()) + 1
    groups = check_whole("groups", groups, at_most=MOST_GROUPS)
    return check_group(group, groups), groups
