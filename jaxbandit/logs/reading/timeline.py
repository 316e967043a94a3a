"""When each row started and converted, from any of the ways in which a log may say so."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError
from jaxbandit.logs.reading import rejects as faults
from jaxbandit.logs.reading.clock import Clock
from jaxbandit.logs.reading.dates import date_order, read_dates
from jaxbandit.logs.reading.layouts import Layout
from jaxbandit.logs.reading.rejects import Rejects
from jaxbandit.logs.reading.sheet import Column, Sheet
from jaxbandit.logs.times import DAY, seconds_in

_SAMPLE = "LIMIT 1000"
_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"


class Timeline(NamedTuple):
    """An entry for every row of the sheet, the rejected ones too."""

    start: np.ndarray
    converted: np.ndarray  # NaN for no conversion
    last_seen: np.ndarray | None  # for a row that was not followed up to the log's end, or NaN
    clock: Clock


def from_times(rejects: Rejects, layout: Layout) -> Timeline:
    """From a column of starts and one of conversion times."""
    assert layout.start
    assert layout.converted
    sheet = rejects.sheet
    clock = _clock(sheet, [layout.start, layout.converted], layout.unit)
    start = _starts(rejects, layout.start, clock)
    converted = _conversions(rejects, layout.converted, clock, start)
    if layout.event:
        event = _events(rejects, layout.event)
        either = event | ~np.isnan(converted)
        rejects.add(faults.CONTRADICTION, event == np.isnan(converted), either)
    converted = _in_step(converted, start, clock)
    rejects.add(faults.BEFORE_START, converted < start, ~np.isnan(converted))
    return Timeline(start, converted, None, clock)


def from_durations(rejects: Rejects, layout: Layout) -> Timeline:
    """From a column of delays or, for the rows without an event, of times in the study."""
    assert layout.duration
    sheet = rejects.sheet
    (duration, filled), unit = _durations(sheet, layout.duration, layout.unit)
    clock, start = Clock(False, unit), np.zeros(len(filled))
    if layout.start:
        clock = _clock(sheet, [layout.start], layout.unit)
        start = _starts(rejects, layout.start, clock)
        if unit is None and clock.dates:
            raise SettingError(f"say what {layout.duration!r} counts with --unit, such as s or d")
        if unit and clock.unit is None:
            raise SettingError(f"say what {layout.start!r} counts with --unit, such as s or d")
        duration = duration * (unit / clock.unit if unit and clock.unit else 1)
    event = _events(rejects, layout.event) if layout.event else filled
    needed = event if layout.start else np.ones_like(event)
    rejects.add(faults.NO_DURATION, needed & np.isnan(duration), needed)
    rejects.add(faults.BEFORE_START, needed & (duration < 0), needed)
    # Beside a start, 0 and -1 only fill the cell of a row that has no delay yet.
    followed = ~event & (needed | (duration > 0))
    converted, last_seen = (np.where(rows, start + duration, np.nan) for rows in (event, followed))
    return Timeline(start, converted, last_seen, clock)


def from_two_files(
    rejects: Rejects, arrivals: Rejects, layout: Layout, ids: np.ndarray, arrived_ids: np.ndarray
) -> Timeline:
    """From decisions and conversions. A decision's first possible conversion counts."""
    assert layout.start
    assert layout.converted
    clock = _clock(rejects.sheet, [layout.start], layout.unit)
    start = _starts(rejects, layout.start, clock)
    rejects.add(faults.NO_ID, ids == "")
    keep_first(rejects, ids, start)
    other_clock = _clock(arrivals.sheet, [layout.converted], layout.unit, clock.dates)
    time = _conversions(arrivals, layout.converted, other_clock, start)

    rows = np.flatnonzero(rejects.kept)
    row = np.append(rows, -1)[pd.Index(_keys(ids[rows])).get_indexer(pd.Index(_keys(arrived_ids)))]
    arrived, began = ~np.isnan(time), np.append(start, np.nan)[row]
    time = _in_step(time, began, clock)
    arrivals.add(faults.UNKNOWN_ID, arrived & (row < 0), arrived)
    arrivals.add(faults.BEFORE_START, time < began, arrived)
    spoiled = row[~arrivals.kept & (row >= 0)]
    arrivals.add(faults.REPEATED_CONVERSION, _repeats(row, time, arrived & arrivals.kept))

    converted = np.full(len(start), np.nan)
    converted[row[arrived & arrivals.kept]] = time[arrived & arrivals.kept]
    # As in one table, a row whose only conversion cannot be right is not taken for pending.
    rejects.kept[spoiled[np.isnan(converted[spoiled])]] = False
    return Timeline(start, converted, None, clock)


def keep_first(rejects: Rejects, ids: np.ndarray, time: np.ndarray) -> None:
    """Of the rows that share an id, keep the one with the earliest time."""
    rejects.add(faults.REPEATED_ID, _repeats(ids, time, rejects.kept & (ids != "")))


def _repeats(keys: np.ndarray, time: np.ndarray, among: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(among)
    rows = rows[pd.Index(keys[rows]).duplicated(keep=False)]
    rows = rows[np.argsort(time[rows], kind="stable")]
    repeats = np.zeros(len(keys), bool)
    repeats[rows] = pd.Index(keys[rows]).duplicated()
    return repeats


def _keys(ids: np.ndarray) -> list[str]:
    """A column of whole numbers with a gap in it is often saved as 12.0."""
    return [key[:-2] if key.endswith(".0") and key[:-2].isdecimal() else key for key in ids]


def _clock(sheet: Sheet, columns: list[str], unit: str | None, dates: bool | None = None) -> Clock:
    if dates is None:
        cells = pd.Series(sheet.select(columns[0], "cell", f"WHERE cell ~ '.*\\d.*' {_SAMPLE}"))
        cells = cells.astype(str)
        compact = unit is None and len(cells) > 0 and cells.str.fullmatch(_COMPACT_DATE).all()
        dates = bool(compact or cells.str.contains(r"\d[-/:]|\.\d\d?\.|[^\W\deE]").mean() > 0.5)
    if dates:
        return Clock(True, 1.0, date_order(sheet, columns))
    return Clock(False, seconds_in("--unit", unit) if unit else None)


def _times(sheet: Sheet, column: str, clock: Clock) -> Column:
    times = read_dates(sheet, column, clock.order) if clock.dates else sheet.numbers(column)
    if np.isnan(times.values).all():
        kind = "a date like 2026-05-31 18:00" if clock.dates else "a number"
        sheet.refuse(column, times.filled, f"is not {kind}, and nor is any other cell there")
    return times


def _starts(rejects: Rejects, column: str, clock: Clock) -> np.ndarray:
    start = _times(rejects.sheet, column, clock).values
    rejects.add(faults.NO_START, np.isnan(start))
    return start


def _conversions(rejects: Rejects, column: str, clock: Clock, start: np.ndarray) -> np.ndarray:
    times = _times(rejects.sheet, column, clock)
    rejects.add(faults.UNREADABLE, times.unreadable, times.filled)
    never = (times.values == -1) & (not (start < 0).any())
    return np.where(never, np.nan, times.values)


def _events(rejects: Rejects, column: str) -> np.ndarray:
    flags = rejects.sheet.flags(column)
    rejects.add(faults.NO_FLAG, flags.unreadable)
    return flags.values == 1


def _durations(sheet: Sheet, column: str, unit: str | None) -> tuple[Column, float | None]:
    """Numbers or intervals such as `3 days 04:00:00`, and the seconds in 1.0 if that is known."""
    if len(sheet.select(column, "cell", f"WHERE cell ~ '.*(\\d day|\\d:\\d).*' {_SAMPLE}")):
        seconds = sheet.select(column, "epoch(try_cast(cell AS INTERVAL))::DOUBLE")
        return Column(seconds, sheet.filled(column)), 1.0
    return sheet.numbers(column), seconds_in("--unit", unit) if unit else None


def _in_step(converted: np.ndarray, start: np.ndarray, clock: Clock) -> np.ndarray:
    """A conversion known only by its date gets its start's time of day, so as not to precede it."""
    whole_days = clock.dates and not (converted % DAY > 0).any()
    return converted + np.nan_to_num(start % DAY) if whole_days else converted
