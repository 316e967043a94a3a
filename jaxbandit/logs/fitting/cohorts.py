"""Rates by the time at which rows started."""

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError
from jaxbandit.logs.reading.conversion_log import ConversionLog
from jaxbandit.logs.times import DAY

_MOST_COHORTS = 40
_PERIODS = {"h": DAY / 24, "D": DAY, "W": 7 * DAY, "M": 31 * DAY, "Q": 92 * DAY, "Y": 366 * DAY}


def cohorts(log: ConversionLog, scores: np.ndarray) -> pd.DataFrame:
    """Calendar periods for dates, and equal steps for numbers. One without rows is left out."""
    if log.as_of is None:
        raise SettingError("cohorts need a start: durations alone do not say when rows began")
    start = log.rows["start"].to_numpy()
    edges = _periods(start) if log.clock.dates else _steps(start)
    cohort = np.searchsorted(edges[1:-1], start, "right")
    rows, conversions, to_come = (
        np.bincount(cohort, log.weight * each, len(edges) - 1)
        for each in (1, log.rows["converted"], scores)
    )
    table = pd.DataFrame(
        {
            "start": log.clock.moments(edges[:-1]),
            "end": log.clock.moments(edges[1:]),
            "rows": rows.astype(int),
            "conversions": conversions.astype(int),
            "to_come": to_come,
        }
    )
    return table[rows > 0].assign(
        observed_rate=lambda t: t["conversions"] / t["rows"],
        rate=lambda t: (t["conversions"] + t["to_come"]) / t["rows"],
    )


def _periods(start: np.ndarray) -> np.ndarray:
    span, dated = np.ptp(start), not (start % DAY).any()
    fitting = (p for p, s in _PERIODS.items() if span <= _MOST_COHORTS * s and s >= dated * DAY)
    first, last = pd.to_datetime([start.min(), start.max()], unit="s")
    periods = pd.period_range(first, last, freq=next(fitting, "Y"))
    return np.array([period.start_time.timestamp() for period in [*periods, periods[-1] + 1]])


def _steps(start: np.ndarray) -> np.ndarray:
    step = np.ptp(start) / _MOST_COHORTS or 1.0
    step = step if (start % 1).any() else np.ceil(step)
    return start.min() + step * np.arange(min(np.ptp(start) // step + 1, _MOST_COHORTS) + 1)
