"""When each row started and converted, from any of the ways in which a log may say so."""

from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError
from jaxbandit.logs.reading import rejects as faults
from jaxbandit.logs.reading.clock import Clock
from jaxbandit.logs.reading.dates import COMPACT, LATEST, date_order, read_dates
from jaxbandit.logs.reading.layouts import Layout
from jaxbandit.logs.reading.rejects import Rejects
from jaxbandit.logs.reading.sheet import Column, Sheet
from jaxbandit.logs.times import DAY, seconds_in
from jaxbandit.models.fitting import FEW

_SAMPLE = "LIMIT 1000"
_UNIX = 1e8  # larger numbers are taken to count from 1970


class Timeline(NamedTuple):
    """An entry for every row of the sheet, the rejected ones too."""

    start: np.ndarray
    converted: np.ndarray  # NaN for no conversion
    last_seen: np.ndarray | None  # for a row that was not followed up to the log's end, or NaN
    clock: Clock


def from_times(rejects: Rejects, layout: Layout) -> Timeline:
    """From a column of starts and one of conversion times, which are as they were stamped."""
    assert layout.start
    assert layout.converted
    sheet = rejects.sheet
    clock = _clock(sheet, [layout.start, layout.converted], layout.unit)
    start = _starts(rejects, layout, clock)
    converted = _conversions(rejects, layout.converted, clock, start)
    if layout.event:
        event = _events(rejects, layout.event)
        either = event | ~np.isnan(converted)
        rejects.add(faults.CONTRADICTION, event == np.isnan(converted), either)
    return Timeline(start, converted, None, clock)


def from_durations(rejects: Rejects, layout: Layout) -> Timeline:
    """From a column of delays or, for the rows without an event, of times in the study."""
    assert layout.duration
    sheet = rejects.sheet
    (duration, filled), unit = _durations(sheet, layout.duration, layout.unit)
    _check_size(sheet, layout.duration, duration, unit)
    clock, start = Clock(False, unit), np.zeros(len(filled))
    if layout.start:
        clock = _clock(sheet, [layout.start], layout.unit)
        start = _starts(rejects, layout, clock)
        if unit is None and clock.dates:
            raise SettingError(f"say what {layout.duration!r} counts with `unit`, such as s or d")
        if unit and clock.unit is None:
            raise SettingError(f"say what {layout.start!r} counts with `unit`, such as s or d")
        duration = duration * (unit / clock.unit if unit and clock.unit else 1)
    event = _events(rejects, layout.event) if layout.event else filled
    needed = event if layout.start else np.ones_like(event)
    rejects.add(faults.NO_DURATION, needed & np.isnan(duration), needed)
    rejects.add(faults.BEFORE_START, needed & (duration < 0), needed)
    # Beside a start, 0 and -1 only fill the cell of a row that has no delay yet.
    followed = ~event & (needed | (duration > 0))
    converted, last_seen = (np.where(rows, start + duration, np.nan) for rows in (event, followed))
    return Timeline(start, converted, last_seen, clock)


def from_flags(rejects: Rejects, layout: Layout) -> Timeline:
    """From outcomes that were known at once."""
    assert layout.event
    event = _events(rejects, layout.event)
    start, last_seen = np.zeros(len(event)), np.where(event, np.nan, 1)
    return Timeline(start, np.where(event, 0, np.nan), last_seen, Clock(False, None))


def from_two_files(rejects: Rejects, arrivals: Rejects, layout: Layout) -> Timeline:
    """The starts, and in `converted` a time for each row of the second file."""
    assert layout.start
    assert layout.converted
    clock = _clock(rejects.sheet, [layout.start], layout.unit)
    start = _starts(rejects, layout, clock)
    other_clock = _clock(arrivals.sheet, [layout.converted], layout.unit, clock.dates)
    return Timeline(
        start, _conversions(arrivals, layout.converted, other_clock, start), None, clock
    )


def are_whole_days(converted: np.ndarray, start: np.ndarray, clock: Clock) -> bool:
    """Whether conversions are known only by their date: at midnight in UTC, or in a local zone."""
    seen = ~np.isnan(converted)
    if not clock.dates or not len(hours := pd.unique(converted[seen] % DAY / 3600)):
        return False
    local = len(hours) <= 2 and not (hours % 0.25).any() and np.ptp(hours) in (0, 1, 23)
    return bool(not hours.any() or (local and seen.sum() >= FEW and (converted < start).any()))


def in_step(day: np.ndarray, start: np.ndarray) -> np.ndarray:
    """A conversion known only by its date gets its start's time of day, so as not to precede it."""
    return np.where(np.isnan(start), day, start - (start - day) // DAY * DAY)


def _clock(sheet: Sheet, columns: list[str], unit: str | None, dates: bool | None = None) -> Clock:
    if dates is None and not (dates := sheet.kind(columns[0]) is date):
        cells = pd.Series(sheet.select(columns[0], "cell", f"WHERE cell ~ '.*\\d.*' {_SAMPLE}"))
        cells = cells.astype(str)
        compact = len(cells) > 0 and cells.str.fullmatch(COMPACT).mean() > 0.95
        dates = bool(compact or cells.str.contains(r"\d[-/:]|\.\d\d?\.|[^\W\deE]").mean() > 0.5)
    if dates:
        return Clock(True, 1.0, date_order(sheet, columns))
    return Clock(False, seconds_in("`unit`", unit) if unit else None)


def _times(sheet: Sheet, column: str, clock: Clock) -> Column:
    times = read_dates(sheet, column, clock.order) if clock.dates else sheet.numbers(column)
    if np.isnan(times.values).all():
        kind = "a date like 2026-05-31 18:00" if clock.dates else "a number"
        sheet.refuse(column, times.filled, f"is not {kind}, and nor is any other cell there")
    _check_size(sheet, column, times.values, None if clock.dates else clock.unit)
    return times


def _check_size(sheet: Sheet, column: str, values: np.ndarray, unit: float | None) -> None:
    if unit and 2 * (beyond := values * unit > LATEST).sum() > (values > 0).sum():
        problem = "would be centuries long in that `unit`. It may count ms, us or ns"
        sheet.refuse(column, beyond, problem)


def _starts(rejects: Rejects, layout: Layout, clock: Clock) -> np.ndarray:
    assert layout.start
    start = _times(rejects.sheet, layout.start, clock).values
    start[start == layout.no_start] = np.nan
    rejects.add(faults.NO_START, np.isnan(start))
    return start


def _conversions(rejects: Rejects, column: str, clock: Clock, start: np.ndarray) -> np.ndarray:
    times = _times(rejects.sheet, column, clock)
    rejects.add(faults.UNREADABLE, times.unreadable, times.filled)
    latest = np.nanmax(start, initial=0)
    if not clock.dates and latest > _UNIX:
        beyond = times.values > 100 * latest
        if 2 * beyond.sum() > (times.values > 0).sum():
            rejects.sheet.refuse(column, beyond, "is far larger than any start: use one unit")
    never = (times.values == -1) & (not (start < 0).any())
    return np.where(never, np.nan, times.values)


def _events(rejects: Rejects, column: str) -> np.ndarray:
    flags = rejects.sheet.flags(column)
    if not (flags.values == 0).any():
        problem = "is neither yes nor no, and no row says no. Write 1 for an event and 0 for none"
        rejects.sheet.refuse(column, flags.unreadable & rejects.kept, problem)
    rejects.add(faults.NO_FLAG, flags.unreadable)
    return flags.values == 1


def _durations(sheet: Sheet, column: str, unit: str | None) -> tuple[Column, float | None]:
    """Numbers or intervals such as `3 days 04:00:00`, and the seconds in 1.0 if that is known."""
    spelled = f"WHERE cell ~ '.*(\\d day|\\d:\\d).*' {_SAMPLE}"
    if sheet.kind(column) is str and len(sheet.select(column, "cell", spelled)):
        seconds = sheet.select(column, "epoch(try_cast(cell AS INTERVAL))::DOUBLE")
        return Column(seconds, sheet.filled(column)), 1.0
    return sheet.numbers(column), seconds_in("`unit`", unit) if unit else None
