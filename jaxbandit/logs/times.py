"""Durations as people type them, and times that a program hands over.

A store keeps both as whole millionths, of a second or of the user's own unit.
"""

import datetime
import re
import reprlib
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError

DAY = 86_400.0
_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "min": 60,
    "h": 3600,
    "d": DAY,
    "w": 7 * DAY,
}
_WORDS = {"second": "s", "sec": "s", "minute": "min", "hour": "h", "day": "d", "week": "w"}
_DURATION = re.compile(r"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+) *([a-z]*)")
# A longer silence may be a broken arm that has all the traffic, which only trying others can show.
LONGEST_OUTAGE = 3 * DAY
MILLION = 10**6
MISSING = np.iinfo(np.int64).min  # which is also NaT
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
_LARGEST = 4e12  # so that the difference of two times fits in int64


class Times(NamedTuple):
    micros: np.ndarray
    dated: bool


def read_times(name: str, values: Any) -> Times:
    """One time or many. Dates without a zone are UTC, and text must be ISO 8601."""
    if isinstance(values, int | float) and not isinstance(values, bool):
        return Times(_micros(name, np.array([values], float)), False)
    if np.ndim(values) > 1:
        raise SettingError(f"{name} must be one time or a column of them")
    column = pd.Series(values if np.ndim(values) else [values])
    if column.isna().all():
        return Times(np.full(len(column), MISSING), False)
    if pd.api.types.infer_dtype(column) in _NUMBERS:
        return Times(_micros(name, pd.to_numeric(column).to_numpy(float, na_value=np.nan)), False)
    dates = column
    if column.dtype.kind != "M":
        column = column.astype(object).where(column != "")
        dates = pd.to_datetime(column, utc=True, format="ISO8601", errors="coerce")
        if len(unread := column[dates.isna() & column.notna()]):
            raise SettingError(
                f"{name} must be a number, a date, or text like 2026-03-04 15:30, "
                f"not {reprlib.repr(unread.iloc[0])}. jb.logs.read takes other spellings"
            )
    moments = pd.DatetimeIndex(dates).as_unit("us")
    return Times(moments.to_numpy("datetime64[us]").view(np.int64), True)


def lacks_a_zone(values: Any) -> bool:
    """Whether these are dates, and the first is without one."""
    first = next(iter(values)) if np.ndim(values) else values
    is_date = isinstance(first, str | datetime.date | np.datetime64)
    return is_date and pd.Timestamp(first).tzinfo is None


def read_length(name: str, value: Any) -> tuple[float, bool]:
    """A duration, and whether it came with a unit of time. If so, it is in seconds."""
    text = str(value).strip().lower()
    if isinstance(value, datetime.timedelta | np.timedelta64):
        text = f"{pd.Timedelta(value) / pd.Timedelta(seconds=1)}s"
    if not (match := _DURATION.fullmatch(text)) or float(match[1]) > 1e30:
        raise SettingError(
            f"{name} must be a duration like 90d or 12h, or a number of 0 or more, not {value!r}"
        )
    return float(match[1]) * (seconds_in(name, match[2]) if match[2] else 1), bool(match[2])


def read_duration(name: str, value: Any) -> tuple[int, bool]:
    """`read_length` in millionths."""
    length, has_unit = read_length(name, value)
    return int(_micros(name, np.array([length]))[0]), has_unit


def seconds_in(name: str, unit: str) -> float:
    unit = unit.strip().lower()
    if (short := _WORDS.get(unit.removesuffix("s"), unit)) not in _SECONDS:
        raise SettingError(f"{name} takes the units {', '.join(_SECONDS)}, not {unit!r}")
    return _SECONDS[short]


def as_times(micros: np.ndarray, dated: bool) -> Any:
    """The reverse of `read_times`."""
    if dated:
        return pd.DatetimeIndex(micros.astype("datetime64[us]"), tz="UTC")
    return np.where(micros == MISSING, np.nan, micros / MILLION)


def as_time(micros: int, dated: bool) -> Any:
    return as_times(np.array([micros]), dated)[0]


def as_duration(micros: int, dated: bool) -> Any:
    return pd.Timedelta(np.timedelta64(micros, "us")) if dated else micros / MILLION


def _micros(name: str, values: np.ndarray) -> np.ndarray:
    if len(beyond := values[np.abs(values) > _LARGEST]):
        raise SettingError(f"{name} must be within {_LARGEST:g} of 0, not {beyond[0]:g}")
    micros = np.round(np.nan_to_num(values) * MILLION).astype(np.int64)
    return np.where(np.isnan(values), MISSING, micros)
