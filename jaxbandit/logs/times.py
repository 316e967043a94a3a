"""Dates, numbers and durations as whole millionths of a second or of the user's own unit."""

import contextlib
import datetime
import numbers
import re
import reprlib
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError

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
                f"not {reprlib.repr(unread.iloc[0])}"
            )
    moments = pd.DatetimeIndex(dates).as_unit("us")
    return Times(moments.to_numpy("datetime64[us]").view(np.int64), True)


def read_duration(name: str, value: Any) -> tuple[int, bool]:
    """Its length, and whether it came with a unit of time."""
    length = None
    if isinstance(value, str | datetime.timedelta | np.timedelta64):
        spelled = re.sub(r"(?<=[\d ])d\b", "D", value) if isinstance(value, str) else value
        with contextlib.suppress(ValueError, OverflowError):
            # Without a unit, pandas would take text for nanoseconds.
            if not isinstance(value, str) or re.search("[a-zA-Z:]", value):
                length = int(pd.Timedelta(spelled) // pd.Timedelta(microseconds=1))
        dated = True
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        length, dated = int(_micros(name, np.array([value], float))[0]), False
    if length is None or length < 0:
        raise SettingError(
            f"{name} must be a duration like '30d' or '12h', or a number of 0 or more, "
            f"not {value!r}"
        )
    return length, dated


def as_times(micros: np.ndarray, dated: bool) -> Any:
    """The reverse of `read_times`."""
    if dated:
        return pd.DatetimeIndex(micros.astype("datetime64[us]"), tz="UTC")
    return np.where(micros == MISSING, np.nan, micros / MILLION)


def as_time(micros: int, dated: bool) -> Any:
    return as_times(np.array([micros]), dated)[0]


def as_duration(micros: int, dated: bool) -> Any:
    return pd.Timedelta(microseconds=micros) if dated else micros / MILLION


def _micros(name: str, values: np.ndarray) -> np.ndarray:
    if len(beyond := values[np.abs(values) > _LARGEST]):
        raise SettingError(f"{name} must be within {_LARGEST:g} of 0, not {beyond[0]:g}")
    micros = np.round(np.nan_to_num(values) * MILLION).astype(np.int64)
    return np.where(np.isnan(values), MISSING, micros)
