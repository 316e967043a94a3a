"""A log as counts by group and time, which is all that the rates depend on."""

from typing import NamedTuple

import numpy as np

from jaxbandit.core.settings import SettingError
from jaxbandit.logs.reading.conversion_log import ConversionLog

CELLS, MOST_GROUPS = 256, 50_000
_EVEN_KNOTS = 64  # the others are at quantiles of the delays


class Counts(NamedTuple):
    """Cell k holds the delays up to `knots[k]`, and above the knot before."""

    knots: np.ndarray  # from 0 to the horizon
    cell: np.ndarray  # of each row: the one it converted in, or the last that it has got through
    converted: np.ndarray  # [groups, knots]
    waiting: np.ndarray  # [groups, knots]

    @staticmethod
    def of(log: ConversionLog) -> "Counts":
        group, converted = log.rows["group"].cat, log.rows["converted"].to_numpy()
        if (groups := len(group.categories)) > MOST_GROUPS:
            raise SettingError(f"the log has {groups:,} groups, where {MOST_GROUPS:,} is the most")
        time = log.rows["time"].to_numpy()
        knots, middles = _cells(np.sort(time[converted]), log.within)
        cell = (np.searchsorted(middles, time, "right") - 1).astype(np.int16)
        cell[converted] = np.searchsorted(knots, time[converted])
        place = (group.codes.to_numpy(np.int32) * 2 + converted) * len(knots) + cell
        sums = np.bincount(place, log.weight, groups * 2 * len(knots))
        counts = sums.astype(np.int64).reshape(groups, 2, -1)
        return Counts(knots, cell, counts[:, 1], counts[:, 0])

    @property
    def rows(self) -> np.ndarray:
        return (self.converted + self.waiting).sum(axis=1)

    @property
    def at_risk(self) -> np.ndarray:
        """The rows that could have been seen to convert in each cell."""
        return np.cumsum((self.converted + self.waiting)[:, ::-1], axis=1)[:, ::-1]

    def kaplan_meier(self) -> np.ndarray:
        """Each group's own share converted by each knot."""
        return 1 - np.cumprod(1 - self.converted / np.maximum(self.at_risk, 1), axis=1)


def _cells(delays: np.ndarray, horizon: float) -> tuple[np.ndarray, np.ndarray]:
    """The knots, and the age at which a waiting row counts as having got through each cell.

    That age is the cell's median delay. So where a cell has one delay, nothing is rounded.
    """
    kept, most = np.unique(delays), CELLS - _EVEN_KNOTS
    if len(kept) > most:
        kept = delays[np.linspace(0, len(delays) - 1, most).astype(int)]
    knots = np.union1d(kept, np.linspace(0, horizon, _EVEN_KNOTS))
    ends = np.searchsorted(delays, knots, "right")
    starts = np.append(0, ends[:-1])
    return knots, np.where(ends > starts, np.append(delays, 0)[(starts + ends) // 2], knots)
