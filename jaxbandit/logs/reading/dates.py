"""Reads dates as people spell them, and never guesses whether the day or the month comes first."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError
from jaxbandit.logs.reading.sheet import Column, Sheet
from jaxbandit.logs.times import DAY

COMPACT = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?(\.0)?"
_ORDERS = {"dmy": ["%d/%m/%Y", "%d/%m/%y"], "mdy": ["%m/%d/%Y", "%m/%d/%y"], "ymd": ["%y/%m/%d"]}
# Outside these lie the misreadings, such as the year 18, and marks for "never".
EARLIEST, LATEST = (pd.Timestamp(year, 1, 1).timestamp() for year in (1700, 2250))
# Hours from UTC. Libraries guess at the names that stand for several zones, like CST and IST.
_ZONES = {
    **{"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3},
    **{"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "HST": -10},
    **{"SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}
# A cell is a day, a time from the hour before its first colon, and an ending such as "PM CET".
_BEFORE = (
    "if(contains(cell, ':'), regexp_replace(split_part(cell, ':', 1), '[0-9]?[0-9]$', ''), cell)"
)
_DAY = "rtrim(before, ' ,T')"
_REST = "substr(cell, length(before) + 1)"
_ENDING = "ltrim(rest, '0123456789:.')"
_TIME = "if(rest = '', 0, epoch(try_cast(left(rest, length(rest) - length(ending)) AS TIME)))"
_STANDARD = rf"""epoch(CASE
    WHEN regexp_full_match(cell, '\d{{4}}-[-\d]+([ T][\d:.]+(Z|\+00|\+00:00)?)?')
        THEN try_cast(cell AS TIMESTAMP)
    WHEN regexp_full_match(cell, '{COMPACT}')
        THEN try_strptime(rpad(split_part(cell, '.', 1), 14, '0'), '%Y%m%d%H%M%S')
    WHEN regexp_full_match(cell, '\d{{4}}-.* \w+/[-+\w/]+')
        THEN try_cast(cell AS TIMESTAMPTZ)::TIMESTAMP END)"""


def date_order(sheet: Sheet, columns: Sequence[str]) -> str | None:
    """The one order in which dates such as 03/04/2018 all make sense, or None if there are none."""
    if sheet.spelling.date_order:
        return sheet.spelling.date_order
    day = r"DISTINCT translate(regexp_extract(cell, '^\d+.\d+.\d+'), '.-', '//') AS day"
    unclear = r"WHERE regexp_matches(cell, '^\d\d?[-/.]\d\d?[-/.]\d\d')"
    texts = (column for column in columns if sheet.kind(column) is str)
    days = pd.Series(sorted({x for c in texts for x in sheet.query(c, day, unclear)["day"]}))
    readings = pd.DataFrame({order: _in_order(days, order) for order in _ORDERS})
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
            + ", or ".join(f"`date_order='{o}'` if it is {day.day} {day:%B %Y}" for o, day in ways)
        )
    return str(complete.columns[0])


def read_dates(sheet: Sheet, column: str, order: str | None) -> Column:
    """Unix seconds. A time without a zone is UTC, and a column may mix spellings."""
    if sheet.kind(column) is date:
        seconds = sheet.select(column, "epoch(value)")
        filled = sheet.filled(column) & (seconds < LATEST)
    else:
        never = "cell LIKE '9999-%' OR cell LIKE '0000-%' OR cell IN ('-1', '-1.0')"
        filled = sheet.filled(column) & sheet.select(column, f"NOT coalesce({never}, false)")
        seconds = sheet.select(column, _STANDARD)
        if (unread := filled & np.isnan(seconds)).any():
            seconds = np.where(unread, _from_parts(sheet, column, order, unread), seconds)
    possible = filled & (seconds > EARLIEST) & (seconds < LATEST)
    return Column(np.where(possible, seconds, np.nan), filled)


def _from_parts(sheet: Sheet, column: str, order: str | None, wanted: np.ndarray) -> np.ndarray:
    """A log has few different days and endings, so pandas can afford to read each of them."""
    steps = {"before": _BEFORE, "rest": _REST, "ending": _ENDING}
    parts = sheet.derived(column, steps, day=_DAY, time=f"({_TIME})::DOUBLE", ending="ending")
    days, endings, time = parts.categories("day"), parts.categories("ending"), parts.values("time")
    zone = r"(?:GMT|UTC)?([-+]\d\d?):?(\d\d)?(?::00)?(?: \(?[A-Z ]+\)?)?|([A-Z]*)"
    form = rf"^\s*(?:([AP])M)?\s*(?:{zone})$"
    found = endings.categories.to_series().astype(str).str.upper().str.extract(form)
    half, hours, minutes, name = (found[n] for n in range(4))
    offset = hours.astype(float) + (hours.str[0] + minutes.fillna("0")).astype(float) / 60
    ahead = offset.fillna(name.map(_ZONES | {"": 0, "Z": 0})).to_numpy(float)[endings.codes]
    problem = "has a zone that is unknown or ambiguous. Write it as an offset, like +01:00"
    sheet.refuse(column, wanted & name.notna().to_numpy()[endings.codes] & np.isnan(ahead), problem)

    noon = half.map({"A": 0, "P": DAY / 2}).to_numpy(float)[endings.codes]
    time = np.where(np.isnan(noon) | (time >= 13 * 3600), time, time % (DAY / 2) + noon)
    return _days(days.categories.to_series().astype(str), order)[days.codes] + time - 3600 * ahead


def _days(texts: pd.Series, order: str | None) -> np.ndarray:
    """Only a whole date counts: given less, pandas would fill in the rest."""
    texts = texts.str.replace("[年月]", "-", regex=True).str.removesuffix("日")
    clear = texts.str.fullmatch(r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{8}")
    clear |= texts.str.fullmatch(r"(?=.*[A-Za-z]{3})\D*\d+\D+\d\d(\d\d)?")
    days = pd.to_datetime(texts[clear], format="mixed", utc=True, errors="coerce")
    seconds = _seconds(days.dt.tz_localize(None)).reindex(texts.index)
    if order:
        seconds = seconds.fillna(
            _seconds(_in_order(texts.str.replace("[-.]", "/", regex=True), order))
        )
    return seconds.to_numpy(float)


def _in_order(days: pd.Series, order: str) -> pd.Series:
    readings = [pd.to_datetime(days, format=form, errors="coerce") for form in _ORDERS[order]]
    return readings[0].fillna(readings[-1])


def _seconds(days: pd.Series) -> pd.Series:
    return (days.dt.as_unit("s") - pd.Timestamp(0).as_unit("s")).dt.total_seconds()
