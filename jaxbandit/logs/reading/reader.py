"""Reads a log of decisions and conversions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError
from jaxbandit.logs.reading import timeline
from jaxbandit.logs.reading.conversion_log import ConversionLog, evident_end, evident_horizon
from jaxbandit.logs.reading.files import Source, Wanted
from jaxbandit.logs.reading.layouts import Layout, layout_of
from jaxbandit.logs.reading.rejects import Rejects
from jaxbandit.logs.reading.sheet import Sheet, Spelling

WHOLE_LOG = "all"  # the one group's name where there is no `by`
Name = str | int | None


def read(
    source: Source,
    *,
    start: Name = None,
    converted: Name = None,
    as_of: Any = None,
    within: Any = None,
    by: Name = None,
    features: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    id: Name = None,
    conversions: Source | None = None,
    duration: Name = None,
    event: Name = None,
    layout: str | None = None,
    unit: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    missing: str | Sequence[str] = (),
    encoding: str = "utf-8",
) -> ConversionLog:
    """Read and check a data frame, a Parquet file, or a CSV or TSV file that may be gzipped.

    `start` and `converted` name the columns of times, and `by` that of the segment or arm. With
    `conversions`, the conversion times are in that second table, joined by `id`. In their place a
    log may have a `duration` and an `event` flag. Nothing after `as_of` is used, and a conversion
    counts if its delay is at most `within`. docs/logs.md has the defaults and the other settings.
    """
    plan = layout_of(
        layout, start=start, converted=converted, duration=duration, event=event, unit=unit
    )
    by, id = (None if column is None else str(column) for column in (by, id))
    categorical = listed(categorical)
    features = list(dict.fromkeys([*listed(features), *categorical]))
    spelling = Spelling(encoding, date_order, decimal, [*listed(missing), *plan.missing])
    outcome = [plan.converted, plan.duration, plan.event] if conversions is None else []
    shown = [column for column in (id, plan.start, *outcome) if column]
    wanted = Wanted([*shown, *features, *filter(None, [by])], headings=plan.headings)
    sheet = Sheet(source, wanted, spelling)
    _check_columns(sheet, [plan.start, *outcome], features)

    rejects, ids = Rejects(sheet, shown, id), sheet.text(id) if id else None
    times, rejected = _timeline(rejects, plan, conversions, id, ids)
    if not rejects.kept.any():
        why = "".join(f": row {r.row}, {r.reason} ({r.cells})" for r in rejected[:1].itertuples())
        raise SettingError(f"{sheet.name} has no usable rows{why}")
    one_group = pd.Categorical.from_codes(np.zeros(len(sheet.labels), np.int8), [WHOLE_LOG])
    rows = _rows(times, sheet.categories(by) if by else one_group, ids, sheet.labels)[rejects.kept]
    as_text = {*categorical, *plan.categorical}
    values = {name: _feature(sheet, name, name in as_text, rejects.kept) for name in features}
    del sheet, rejects  # and with them the text of every cell

    log = ConversionLog(rows, pd.DataFrame(values, rows.index), None, np.inf, times.clock, rejected)
    if plan.start and as_of is None:
        ends = (rows["start"] + rows["time"])[rows["time"] < np.inf]
        log = log.at(evident_end(np.append(rows["start"], ends)))
    elif plan.start:
        log = log.at(times.clock.moment("--as-of", as_of))
    elif as_of is not None:
        raise SettingError("--as-of needs --start: durations alone do not say when rows began")
    return log.limited_to(
        evident_horizon(log) if within is None else times.clock.duration("--within", within)
    )


def as_log(source: ConversionLog | Source, **how: Any) -> ConversionLog:
    """Read it, unless that has been done."""
    if not isinstance(source, ConversionLog):
        return read(source, **how)
    if how:
        raise SettingError(f"the log has been read already, so give {', '.join(how)} to read()")
    return source


def listed(names: Any) -> list[str]:
    return list(map(str, [names] if isinstance(names, str | int) else names or ()))


def _check_columns(sheet: Sheet, times: list[str | None], features: list[str]) -> None:
    if not len(sheet.labels):
        raise SettingError(f"{sheet.name} has no rows below its headings")
    positions = [sheet.positions[column] for column in times if column]
    if len(set(positions)) < len(positions):
        raise SettingError("the start and the outcome must be different columns")
    for feature in features:
        if sheet.positions[feature] in positions[bool(times[0]) :]:
            raise SettingError(f"{feature!r} holds the outcome, so it cannot be a feature")


def _timeline(
    rejects: Rejects, plan: Layout, conversions: Source | None, id: str | None, ids: Any
) -> tuple[timeline.Timeline, pd.DataFrame]:
    """The rows' times, and the table of rejected rows."""
    if conversions is None:
        times = (timeline.from_durations if plan.duration else timeline.from_times)(rejects, plan)
        if id:
            timeline.keep_first(rejects, ids, times.converted)
        return times, Rejects.table(rejects)
    if not (id and plan.converted) or plan.event:
        raise SettingError("--conversions goes with --id, --start and --converted, and no --event")
    columns = [id, plan.converted]
    arrivals = Rejects(Sheet(conversions, Wanted(columns), rejects.sheet.spelling), columns, id)
    if isinstance(conversions, pd.DataFrame):
        arrivals.sheet.name = "the conversions"
    times = timeline.from_two_files(rejects, arrivals, plan, ids, arrivals.sheet.text(id))
    return times, Rejects.table(rejects, arrivals)


def _rows(times: timeline.Timeline, group: Any, ids: Any, labels: Any) -> pd.DataFrame:
    """The rows as they stand at the end of time."""
    end = times.converted if times.last_seen is None else np.fmin(times.converted, times.last_seen)
    columns = {
        **({} if ids is None else {"id": ids}),
        "group": group,
        "start": times.start,
        "time": np.where(np.isnan(end), np.inf, end - times.start),
        "converted": ~np.isnan(times.converted),
        "late": False,
    }
    index = labels if isinstance(labels, pd.Index) else pd.Index(labels, name="row")
    return pd.DataFrame(columns, index, copy=False)


def _feature(sheet: Sheet, column: str, as_text: bool, kept: np.ndarray) -> Any:
    """Numbers if most cells are, and otherwise categories."""
    advice = "Correct it, name it with --missing, or list the column under --categorical"
    numbers = None if as_text else sheet.mostly_numbers(column, advice, kept)
    return sheet.categories(column)[kept] if numbers is None else numbers
