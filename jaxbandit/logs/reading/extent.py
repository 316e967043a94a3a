"""How far a log reaches: its end, the time up to which it has its conversions, and its horizon."""

import time
from dataclasses import replace

import numpy as np
from scipy.special import bdtr

from jaxbandit.logs.reading.conversion_log import ConversionLog, rounding
from jaxbandit.logs.times import DAY
from jaxbandit.models.fitting import FEW

_RECENT = 100  # events, whose pace shows whether a silence is chance
_UNLIKELY = 1e-3
_MOST_STRAYS, _DELAYS = 30, 1000


def as_it_stood(log: ConversionLog, as_of: float | None, lag: float = 0) -> ConversionLog:
    """The log at the time up to which its conversions are all in.

    A given time stands, unless it is past the log's end and conversions were due in between.
    """
    end = evident_end(log)
    if as_of is not None:
        given = log.at(as_of)
        if (reported := reported_to(given)) == as_of:
            return given
        if as_of <= end:
            return replace(given, silence=(reported, as_of))
    then = log.at(max(end - lag, log.rows["start"].min()))
    if (reported := reported_to(then)) < (then.as_of or end):
        then = log.at(reported)
    if reported < (until := end if as_of is None else as_of):
        then = replace(then, silence=(reported, until))
    unused = then.later_rows or then.later_conversions
    return replace(then, whole=_all_that_could_be(log, end)) if unused else then


def _all_that_could_be(log: ConversionLog, end: float) -> ConversionLog:
    """Without the starts that are far past the end, and such conversions if they are yet to be."""
    start = log.rows["start"]
    reach = 2 * end - start.quantile(0.01)
    near = (start <= reach).to_numpy()
    log = replace(log, rows=log.rows[near], features=log.features[near])
    return log.at(max(reach, time.time())) if log.clock.dates else log


def evident_end(log: ConversionLog) -> float:
    """The log's last time, but not that of a few strays after a long silence.

    One mistyped year would make every row look old, and so undo the whole correction. An as-of time
    that is too early only leaves some events unused.
    """
    start = log.rows["start"].to_numpy()
    ends = start + log.rows["time"].to_numpy()
    present = max(time.time(), start.max()) if log.clock.dates else np.inf
    times = np.append(start, ends[(ends < np.inf) & (ends <= present)])
    earlier = times[times < times.max()]
    if len(earlier) >= _RECENT and 0 < 3 * np.ptp(earlier) < times.max() - earlier.max():
        times = earlier  # many rows may share one far date that stands for "never"
    strays = min(len(times) - _RECENT, max(3, len(times) // 200))
    if strays < 1:
        return float(times.max())
    last = np.sort(np.partition(times, -strays - _RECENT)[-strays - _RECENT :])
    before = last[_RECENT - 1 : -1]
    span = before[0] - np.quantile(times, 0.01)
    silent = last[_RECENT:] - before > np.maximum(before - last[:strays], span / 10)
    return float(before[silent.argmax()] if span > 0 and silent.any() else last[-1])


def reported_to(log: ConversionLog) -> float:
    """The as-of time or, if a silence before it cannot be chance, the last conversion's time.

    The starts and the delays seen give the conversions due by each time, up to a factor. Of the
    latest conversions, those after any time are then binomial. A few strays may break the silence.
    """
    assert log.as_of is not None
    rows, end, slack = log.rows, log.as_of, rounding(log.as_of)
    ever = (rows["converted"] | rows["late"]).to_numpy()
    if log.count(ever) < FEW:
        return end
    weight, delays = log.weight[ever], rows["time"].to_numpy()[ever]
    times = rows["start"].to_numpy()[ever] + delays
    started, converted = _Running(rows["start"].to_numpy(), log.weight), _Running(times, weight)
    levels = (np.arange(_DELAYS) + 0.5) / _DELAYS
    typical = np.quantile(delays, levels, weights=weight, method="inverted_cdf")
    stands_for = 1 / np.maximum(started.by(times.max() - typical + slack), 1)

    def due_by(moments: np.ndarray) -> np.ndarray:
        return started.by(moments[:, None] - typical + slack) @ stands_for

    total = converted.by(np.inf)
    last = converted.reaching(np.maximum(total - np.arange(_MOST_STRAYS + 1), FEW))
    since = converted.before(converted.reaching(converted.by(last + slack) - _RECENT) - slack)
    recent = converted.by(last + slack) - converted.by(since + slack)
    strays = total - converted.by(last + slack)
    before = np.maximum(due_by(last) - due_by(since), 1e-300)
    after = np.maximum(due_by(np.array([end])) - due_by(last), 0)
    chance = bdtr(strays, recent + strays, after / (before + after))
    # A leader that has broken still leaves the other arms' conversions, which are no strays.
    chance[(strays > 3) & (100 * strays * before > recent * after)] = 1
    return float(last[chance.argmin()]) if chance.min() < _UNLIKELY else end


def evident_horizon(log: ConversionLog, window: float | None = None) -> float:
    """The window or the longest delay seen, but at most the waiting rows' mean age."""
    age, waiting = log.rows["time"].to_numpy(), ~log.rows["converted"].to_numpy()
    mean_age = (age * log.weight)[waiting].sum() / max(log.count(waiting), 1)
    longest, reached = (
        t if t > 0 else np.inf for t in (window or age[~waiting].max(initial=0), mean_age)
    )
    if log.clock.dates and reached >= 2 * DAY and longest >= DAY:
        longest, reached = window or np.ceil(longest / DAY) * DAY, np.floor(reached / DAY) * DAY
    horizon = min(longest, reached)
    return float(horizon) if horizon < np.inf else DAY if log.clock.dates else 1.0


class _Running:
    """The count of events up to each time."""

    def __init__(self, times: np.ndarray, weight: np.ndarray) -> None:
        alike = weight.max() == 1  # which spares the slower sort
        self._times = np.sort(times)
        self._counts = np.append(0, np.cumsum(weight if alike else weight[np.argsort(times)]))

    def by(self, moments: np.ndarray | float) -> np.ndarray:
        return self._counts[np.searchsorted(self._times, moments, "right")]

    def reaching(self, counts: np.ndarray) -> np.ndarray:
        return self._times[np.searchsorted(self._counts[1:], counts)]

    def before(self, moments: np.ndarray) -> np.ndarray:
        """The latest event's time before each, or -inf."""
        return np.append(-np.inf, self._times)[np.searchsorted(self._times, moments)]
