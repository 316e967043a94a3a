"""Checks on what a live agent is handed. They all run before anything is recorded."""

import numbers
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit.core.settings import LARGEST_WHOLE, SettingError, check_whole
from jaxbandit.models.log import check_numbers

MOST_REQUESTS = 10_000_000  # in one call
_LARGEST_FEATURE = 1e15  # float32 must hold a sum of squares, or one row would spoil a fit for good
_NO_ID = -1


def read_features(name: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise SettingError(f"{name} must be numbers, in rows of one length") from None
    bounds = {"above": -_LARGEST_FEATURE, "below": _LARGEST_FEATURE}
    return np.asarray(check_numbers(name, array, **bounds), np.float32)


def column_of(table: Any, name: str) -> Any:
    if name not in table:
        raise SettingError(
            f"{name!r} is missing. There are only {reprlib.repr(list(table.keys()))}"
        )
    return table[name]


def feature_columns(table: Any, names: Sequence[str], shape: tuple[int, ...]) -> np.ndarray:
    """[*shape, features], from a frame or from one request's mapping."""
    rows = np.empty((*shape, len(names)), np.float32)
    for number, name in enumerate(names):
        column = read_features(f"feature {name!r}", column_of(table, name))
        if column.shape != shape:
            raise SettingError(f"feature {name!r} must be one number a request")
        rows[..., number] = column
    return rows


def read_requests(requests: Any, names: Sequence[str]) -> np.ndarray:
    """[features] for one request, and [requests, features] for a batch."""
    if isinstance(requests, pd.DataFrame):
        return feature_columns(requests, names, (_count(len(requests)),))
    if isinstance(requests, Mapping | pd.Series):
        return feature_columns(requests, names, ())
    if requests is None or isinstance(requests, numbers.Number):
        if names:
            raise SettingError(f"each request needs its features: {', '.join(names)}")
        return np.zeros((0,) if requests is None else (_count(requests), 0), np.float32)
    rows = read_features("features", requests)
    if rows.ndim not in (1, 2) or rows.shape[-1] != len(names):
        raise SettingError(
            f"features must have shape [{len(names)}] or [requests, {len(names)}], not {rows.shape}"
        )
    _count(len(rows))
    return rows


def read_ids(ids: Any) -> np.ndarray:
    """Whole numbers, also as text. Anything else becomes an id that no decision has."""
    if type(ids) is int:
        return np.array([ids if 0 <= ids < LARGEST_WHOLE else _NO_ID])
    if isinstance(ids, pd.DataFrame | set | Mapping) or hasattr(ids, "_fields") or np.ndim(ids) > 1:
        raise SettingError(f"pass an id or a column of ids, not a {type(ids).__name__}")
    column = pd.Series(ids if np.ndim(ids) else [ids])
    if column.dtype.kind == "b":
        raise SettingError("ids must be whole numbers, not True or False")
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    possible = (values >= 0) & (values < LARGEST_WHOLE) & (values == np.floor(values))
    return np.where(possible, values, _NO_ID).astype(np.int64)


def read_values(values: Any, rewards: str) -> np.ndarray:
    if values is None and rewards != "conversions":
        raise SettingError(f"each reward needs its value, since this store's rewards are {rewards}")
    array = np.atleast_1d(read_features("value", 1 if values is None else values))
    allowed = {"conversions": (1,), "binary": (0, 1)}.get(rewards)
    if allowed and len(others := array[~np.isin(array, allowed)]):
        raise SettingError(
            f"value must be {' or '.join(map(str, allowed))}, not {others[0]:g}. "
            "For any number, make the store with rewards='values'."
        )
    return array


def read_propensities(column: Any) -> np.ndarray:
    """NaN where one is missing."""
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if len(wrong := column[column.notna().to_numpy() & ~((values > 0) & (values <= 1 + 1e-6))]):
        raise SettingError(
            f"a propensity must be above 0 and at most 1, and {len(wrong):,} are not, "
            f"such as {wrong.iloc[0]} in row {wrong.index[0]}"
        )
    return values


def read_arm_column(column: Any) -> tuple[np.ndarray, list[str]]:
    """Each row's number in a list of names."""
    codes, names = pd.factorize(column)
    if missing := np.count_nonzero(codes < 0):
        raise SettingError(f"the arm is missing in {missing:,} of {len(codes):,} rows")
    merged, spelled = pd.factorize(pd.Index([str(name) for name in names]))
    return merged[codes], list(spelled)


def for_each(name: str, values: np.ndarray, count: int) -> np.ndarray:
    """One value for all rows, or one for each."""
    if values.shape not in ((1,), (count,)):
        raise SettingError(f"{name} must be one value or {count:,}, not {len(values):,}")
    return np.broadcast_to(values, count)


def _count(requests: Any) -> int:
    return check_whole("the number of requests", requests, at_least=0, at_most=MOST_REQUESTS)
