"""Reads dates as people spell them, and never guesses whether the day or the month comes first."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError
from jaxbandit.logs.reading.sheet import Column, Sheet

_CLEAR_DAYS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%Y年%m月%d日"),
    *("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%b %d %Y", "%B %d, %Y"),
]
_ORDERS = {"dmy": ["%d/%m/%Y", "%d/%m/%y"], "mdy": ["%m/%d/%Y", "%m/%d/%y"], "ymd": ["%y/%m/%d"]}
_CLOCKS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p"]
_TIMES = [
    "",
    *(gap + clock for gap in (" ", ", ", "T") for clock in _CLOCKS),
    *(f" {clock}{zone}" for clock in _CLOCKS[:3] for zone in ("%z", " %z")),
]
# Outside these lie the misreadings, such as the year 18, and marks for "never".
_EARLIEST, _LATEST = (pd.Timestamp(year, 1, 1).timestamp() for year in (1700, 2250))
_SAMPLE = 50
_ZONED = r"(:\d\d(?:\.\d+)?(?: [AaPp][Mm])?) ([A-Za-z]{3,5})$"  # a time, and then its zone
# Hours from UTC. Others, such as BST, CST and IST, stand for several zones.
_ZONES = {
    **{"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3},
    **{"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "HST": -10},
    **{"SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}


def date_order(sheet: Sheet, columns: Sequence[str]) -> str | None:
    """The one order in which dates such as 03/04/2018 all make sense, or None if there are none."""
    if sheet.spelling.date_order:
        return sheet.spelling.date_order
    day = r"DISTINCT translate(regexp_extract(cell, '^\d+.\d+.\d+'), '.-', '//') AS day"
    unclear = r"WHERE regexp_matches(cell, '^\d\d?[-/.]\d\d?[-/.]\d\d')"
    found = {text for column in columns for text in sheet.query(column, day, unclear)["day"]}
    days = pd.Series(sorted(found))
    readings = pd.DataFrame({order: _days(days, forms) for order, forms in _ORDERS.items()})
    readings = readings.set_axis(days).dropna(how="all")
    if readings.empty:
        return None
    complete = readings.dropna(axis="columns")
    if complete.empty:
        one, other = (readings[order].isna().idxmax() for order in ("mdy", "dmy"))
        raise SettingError(
            f"{sheet.name} has dates in two orders, such as {one} and {other}: write them all alike"
        )
    if (differ := complete.nunique(axis="columns") > 1).any():
        ways = complete[differ].iloc[0].items()
        raise SettingError(
            f"{sheet.name}: the dates read both ways. For {differ.idxmax()}, give "
            + ", or ".join(f"--date-order {order} if it is {_spelled(day)}" for order, day in ways)
        )
    return str(complete.columns[0])


def read_dates(sheet: Sheet, column: str, order: str | None) -> Column:
    """Unix seconds. A time without a zone is UTC, and a column may mix spellings."""
    filled = sheet.filled(column) & sheet.select(
        column, "NOT coalesce(cell LIKE '9999-%' OR cell LIKE '0000-%', false)"
    )
    cell, ahead = _without_zones(sheet, column)
    # The first cast is the quicker, but it skips over a zone.
    seconds = _seconds(
        sheet,
        column,
        rf"CASE WHEN regexp_full_match({cell}, '\d{{4}}-[-\d]+([ T][\d:.]+(Z|\+00|\+00:00)?)?') "
        f"THEN epoch(try_cast({cell} AS TIMESTAMP)) "
        f"WHEN cell LIKE '____-%' THEN epoch(try_cast({cell} AS TIMESTAMPTZ)) END",
    )
    ordered = [form.replace("/", mark) for form in _ORDERS.get(order or "", []) for mark in "/.-"]
    forms = [day + time for day in [*ordered, *_CLEAR_DAYS] for time in _TIMES]
    while len(unread := np.flatnonzero(filled & np.isnan(seconds))):
        texts = sheet.text(column, unread[:: -(-len(unread) // _SAMPLE)])
        sample = pd.Series(texts).str.replace(_ZONED, r"\1", regex=True)
        if (form := _commonest_form(sheet, column, sample.tolist(), forms)) is None:
            break
        forms.remove(form)
        read = _seconds(sheet, column, f"epoch(try_strptime({cell}, '{form}'))")
        seconds[unread] = read[unread]
    return Column(np.where(filled, seconds - ahead, np.nan), filled)


def _without_zones(sheet: Sheet, column: str) -> tuple[str, np.ndarray | int]:
    """SQL for a cell without a zone like CET, and the seconds by which that is ahead of UTC."""
    zone = f"CASE WHEN right(cell, 1) >= 'A' THEN upper(regexp_extract(cell, '{_ZONED}', 2)) END"
    if not len(sheet.select(column, "cell", f"WHERE {zone} != '' LIMIT 1")):
        return "cell", 0
    hours = sheet.select(
        column,
        f"list_extract($hours, list_position($names, coalesce(nullif({zone}, ''), 'UTC')))::DOUBLE",
        names=list(_ZONES),
        hours=list(_ZONES.values()),
    )
    problem = "has a zone that is unknown or ambiguous. Write it as an offset, like +01:00"
    sheet.refuse(column, np.isnan(hours), problem)
    return rf"regexp_replace(cell, '{_ZONED}', '\1')", 3600 * hours


def _seconds(sheet: Sheet, column: str, what: str) -> np.ndarray:
    seconds = sheet.select(column, what)
    return np.where((seconds > _EARLIEST) & (seconds < _LATEST), seconds, np.nan)


def _commonest_form(sheet: Sheet, column: str, sample: list[str], forms: list[str]) -> str | None:
    tests = (
        f"count_if(epoch(try_strptime(text, '{form}')) BETWEEN {_EARLIEST} AND {_LATEST})::INTEGER"
        for form in forms
    )
    query = f"(SELECT [{', '.join(tests)}] FROM unnest($sample) AS sample(text))"
    counts = np.ma.filled(sheet.select(column, query, "LIMIT 1", sample=sample)[0], 0)
    return forms[counts.argmax()] if counts.any() else None


def _days(days: pd.Series, forms: list[str]) -> pd.Series:
    readings = [pd.to_datetime(days, format=form, errors="coerce") for form in forms]
    return readings[0].fillna(readings[-1])


def _spelled(day: date) -> str:
    return f"{day.day} {day:%B %Y}"
