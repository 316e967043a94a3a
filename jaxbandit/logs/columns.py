"""Checked columns of a log that is a data frame."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit.core.columns import check_numbers
from jaxbandit.core.settings import SettingError

_LARGEST_FEATURE = 1e15  # float32 must hold a sum of squares, or one row would spoil a fit for good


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
