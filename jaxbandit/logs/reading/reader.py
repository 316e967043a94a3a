"""Reads a log of decisions and conversions, from a file, a data frame or a live store."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError, check_real
from jaxbandit.logs.reading import attribution, extent, lookalikes, timeline
from jaxbandit.logs.reading.attribution import Credit
from jaxbandit.logs.reading.conversion_log import ConversionLog, Origin
from jaxbandit.logs.reading.files import Source, Wanted
from jaxbandit.logs.reading.layouts import Layout, layout_of
from jaxbandit.logs.reading.rejects import NO_COUNT, Rejects
from jaxbandit.logs.reading.sheet import Sheet, Spelling
from jaxbandit.logs.times import MILLION

WHOLE_LOG = "all"  # the one group's name where there is no `by`
Name = str | int | None


def read(
    source: Source,
    *,
    start: Name = None,
    converted: Name = None,
    as_of: Any = None,
    within: Any = None,
    by: Name | Sequence[str] = None,
    features: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    carry: Sequence[str] = (),
    weight: Name = None,
    id: Name = None,
    conversions: Source | None = None,
    attribute: str | None = None,
    unmatched: float = 0.25,
    duration: Name = None,
    event: Name = None,
    layout: str | None = None,
    unit: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    missing: str | Sequence[str] = (),
    encoding: str | None = None,
) -> ConversionLog:
    """Read and check a file, a data frame or a live store.

    `start` and `converted` name the columns of times, and `by` that of the segment or arm. With
    `conversions`, the conversion times are in that second table, joined by `id`. In their place a
    log may have a `duration` and an `event` flag. Nothing after `as_of` is used, and a conversion
    counts if its delay is at most `within`. docs/logs.md has the defaults and the other settings.
    """
    source, store = out_of_a_store(source)
    if store:
        start, converted, by = start or "start", converted or "converted", by or "arm"
    plan = layout_of(
        layout, start=start, converted=converted, duration=duration, event=event, unit=unit
    )
    id, weight = (None if column is None else str(column) for column in (id, weight))
    _check_attribute(attribute, id, within, plan)
    groups, categorical = listed(by), listed(categorical)
    features = list(dict.fromkeys([*listed(features), *categorical]))
    spelling = Spelling(encoding, date_order, decimal, [*listed(missing), *plan.missing])
    outcome = [plan.converted, plan.duration, plan.event] if conversions is None else []
    shown = [column for column in (id, plan.start, *outcome, weight) if column]
    wanted = Wanted([*shown, *features, *groups], headings=plan.headings, optional=carry)
    sheet = Sheet(source, wanted, spelling)
    _check_columns(sheet, [plan.start, *outcome], features)

    rejects, ids, group = Rejects(sheet, shown, id), id and sheet.text(id), _groups(sheet, groups)
    columns = {"id": ids, "group": group, "weight": weight and _weights(rejects, weight)}
    credit = Credit(attribute, np.inf, check_real("unmatched", unmatched, at_least=0, at_most=1))
    times, rejected = _timeline(rejects, plan, conversions, id, columns, credit, within)
    if not rejects.kept.any():
        why = "".join(f": row {r.row}, {r.reason} ({r.cells})" for r in rejected[:1].itertuples())
        raise SettingError(f"{sheet.name} has no usable rows{why}")
    rows = _rows(times, columns, sheet.labels)[rejects.kept]
    as_text = {*categorical, *plan.categorical, *(store.categorical if store else ())}
    loaded = dict.fromkeys([*features, *(name for name in carry if name in sheet.positions)])
    values = {name: _feature(sheet, name, name in as_text, rejects.kept) for name in loaded}
    if not store:
        known = {name: values[name] for name in features}
        known |= {", ".join(groups): rows["group"].array} if groups else {}
        for name, column in known.items():
            lookalikes.check_known_at_the_start(name, column, rows["converted"].to_numpy())
        if plan.start and not (id or weight):
            spare = len(sheet.headings) > len(set(sheet.positions.values()))
            lookalikes.check_one_row_each(sheet.name, rows, spare)
    del sheet, rejects  # and with them the text of every cell

    frame = pd.DataFrame(values, rows.index)
    log = ConversionLog(rows, frame, None, np.inf, times.clock, rejected, origin=store)
    return _in_time(log, bool(plan.start), as_of, within)


def as_log(source: ConversionLog | Source, **how: Any) -> ConversionLog:
    """Read it, unless that has been done."""
    if not isinstance(source, ConversionLog):
        return read(source, **how)
    if how:
        raise SettingError(f"the log has been read already, so give {', '.join(how)} to read()")
    return source


def default_columns(how: dict[str, Any], start: Any, converted: Any) -> dict[str, Any]:
    """Those of the two that the other arguments of `read` leave to be named."""
    if "layout" in how:
        return {}
    return {"start": start} if "duration" in how else {"start": start, "converted": converted}


def listed(names: Any) -> list[str]:
    return list(map(str, [names] if isinstance(names, str | int) else names or ()))


def out_of_a_store(source: Source) -> tuple[Source, Origin | None]:
    """A store's log, with its late conversions among the others."""
    if isinstance(source, str | Path) and Path(source).suffix in (".db", ".sqlite", ".sqlite3"):
        from jaxbandit.logs.live.frames import log_at  # which reads logs itself

        source = log_at(Path(source).expanduser())
    elif hasattr(type(source), "start_from"):
        source = source.log()
    if not isinstance(source, pd.DataFrame) or "live" not in source.attrs:
        return source, None
    origin = Origin(**source.attrs["live"])
    if "late" in source and "converted" in source:
        source = source.assign(converted=source["converted"].fillna(source["late"]))
    return source, origin


def _in_time(log: ConversionLog, has_starts: bool, as_of: Any, within: Any) -> ConversionLog:
    clock, store = log.clock, log.origin or Origin()
    if as_of is not None:
        if not has_starts:
            raise SettingError("`as_of` needs `start`: durations alone do not say when rows began")
        clock.check_covers("`as_of`", as_of, log.rows["start"].to_numpy())
        as_of = clock.moment("`as_of`", as_of)
    if has_starts:
        then = extent.as_it_stood(log, as_of, store.lag / MILLION)
        log = replace(then, whole=log) if log.origin and as_of is None else then
    window = None if store.window is None else store.window / MILLION
    if within is None:
        return log.limited_to(extent.evident_horizon(log, window))
    if (within := clock.duration("`within`", within)) > (window or np.inf):
        raise SettingError(f"`within` must be at most the window, {clock.spell_duration(window)}")  # type: ignore[arg-type]
    return log.limited_to(within)


def _check_attribute(attribute: str | None, id: str | None, within: Any, plan: Layout) -> None:
    if attribute not in (None, "first", "last"):
        raise SettingError(f"`attribute` must be first or last, not {attribute!r}")
    if attribute and not (id and plan.converted):
        raise SettingError("`attribute` needs `converted`, and the column of people as `id`")
    if attribute == "first" and within is None:
        raise SettingError("`attribute='first'` needs `within`, to know how far back to look")


def _check_columns(sheet: Sheet, times: list[str | None], features: list[str]) -> None:
    if not len(sheet.labels):
        raise SettingError(f"{sheet.name} has no rows below its headings")
    positions = [sheet.positions[column] for column in times if column]
    if len(set(positions)) < len(positions):
        raise SettingError("the start and the outcome must be different columns")
    for feature in features:
        if sheet.positions[feature] in positions[bool(times[0]) :]:
            raise SettingError(f"{feature!r} holds the outcome, so it cannot be a feature")


def _groups(sheet: Sheet, columns: list[str]) -> Any:
    """Several columns give a group for each combination that occurs, named like "a / b"."""
    if not columns:
        return pd.Categorical.from_codes(
            np.zeros(len(sheet.labels), np.int8), pd.Index([WHOLE_LOG])
        )
    group, *others = map(sheet.categories, columns)
    for other in others:
        width = len(other.categories)
        codes, pairs = pd.factorize(group.codes.astype(np.int64) * width + other.codes, sort=True)
        names = group.categories[pairs // width] + " / " + other.categories[pairs % width]
        if names.has_duplicates:
            raise SettingError(f"two groups would be called {names[names.duplicated()][0]!r}")
        group = pd.Categorical.from_codes(codes, names)
    return group


def _weights(rejects: Rejects, column: str) -> np.ndarray:
    counts = rejects.sheet.numbers(column).values
    rejects.add(NO_COUNT, ~((counts >= 0) & (counts % 1 == 0) & (counts < 2**40)))
    rejects.kept &= counts > 0
    return np.where(rejects.kept, counts, 0).astype(np.int64)


def _timeline(
    rejects: Rejects,
    plan: Layout,
    conversions: Source | None,
    id: str | None,
    columns: dict[str, Any],
    credit: Credit,
    within: Any,
) -> tuple[timeline.Timeline, pd.DataFrame]:
    """The rows' times, and the table of rejected rows."""
    sheets, ids, group = [rejects], columns["id"], columns["group"].codes
    if conversions is None:
        untimed = timeline.from_durations if plan.duration else timeline.from_flags
        times = (timeline.from_times if plan.converted else untimed)(rejects, plan)
    elif not (id and plan.converted) or plan.event:
        raise SettingError("`conversions` goes with `id`, `start` and `converted`, and no `event`")
    else:
        wanted = [id, plan.converted]
        arrivals = Rejects(Sheet(conversions, Wanted(wanted), rejects.sheet.spelling), wanted, id)
        if not isinstance(conversions, str | Path):
            arrivals.sheet.name = "the conversions"
        times = timeline.from_two_files(rejects, arrivals, plan)
        sheets, ids = [rejects, arrivals], (ids, arrivals.sheet.text(id))
    if within is not None:
        credit = credit._replace(within=times.clock.duration("`within`", within))
    if conversions is None:
        times = attribution.in_one_table(rejects, times, ids, group, credit)
    else:
        times = attribution.across_two_files(rejects, arrivals, times, ids, group, credit)
    return times, Rejects.table(*sheets)


def _rows(times: timeline.Timeline, given: dict[str, Any], labels: Any) -> pd.DataFrame:
    """The rows as they stand at the end of time."""
    end = times.converted if times.last_seen is None else np.fmin(times.converted, times.last_seen)
    columns = {
        **{name: column for name, column in given.items() if column is not None},
        "start": times.start,
        "time": np.where(np.isnan(end), np.inf, end - times.start),
        "converted": ~np.isnan(times.converted),
        "late": False,
    }
    index = labels if isinstance(labels, pd.Index) else pd.Index(labels, name="row")
    return pd.DataFrame(columns, index, copy=False)


def _feature(sheet: Sheet, column: str, as_text: bool, kept: np.ndarray) -> Any:
    """Numbers if most cells are, and otherwise categories."""
    advice = "Correct it, name it with `missing`, or list the column under `categorical`"
    if not as_text and not sheet.filled(column).any():
        return np.full(kept.sum(), np.nan)
    numbers = None if as_text else sheet.mostly_numbers(column, advice, kept)
    return sheet.categories(column)[kept] if numbers is None else numbers
