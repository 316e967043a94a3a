"""Checks on what a live agent is handed. They all run before anything is recorded."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError, check_whole
from jaxbandit.logs.columns import feature_columns, read_features
from jaxbandit.logs.live.ledger import MOST_ID

MOST_REQUESTS = 10_000_000  # in one call
_NO_ID = -1


def by_name(requests: Any, names: Sequence[str]) -> Any:
    """Requests that may hold text, as a frame or as one request's mapping."""
    if isinstance(requests, pd.Series):
        return requests.to_dict()
    if isinstance(requests, list) and requests and isinstance(requests[0], Mapping):
        return pd.DataFrame(requests)
    listed = isinstance(requests, list | tuple)
    if listed or (isinstance(requests, np.ndarray) and requests.dtype.kind in "OU"):
        cells = np.asarray(requests, object)
        if cells.shape[-1:] == (len(names),) and cells.ndim == 1:
            return dict(zip(names, cells, strict=True))
        if cells.shape[-1:] == (len(names),) and cells.ndim == 2:
            return pd.DataFrame(cells, columns=list(names)).infer_objects()
    return requests


def read_requests(requests: Any, names: Sequence[str]) -> np.ndarray:
    """[features] for one request, and [requests, features] for a batch."""
    if isinstance(requests, pd.DataFrame):
        return feature_columns(requests, names, (_count(len(requests)),))
    if isinstance(requests, Mapping):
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
        return np.array([ids if 0 <= ids < MOST_ID else _NO_ID])
    if isinstance(ids, pd.DataFrame | set | Mapping) or hasattr(ids, "_fields") or np.ndim(ids) > 1:
        raise SettingError(f"pass an id or a column of ids, not a {type(ids).__name__}")
    column = pd.Series(ids if np.ndim(ids) else [ids])
    if column.dtype.kind == "b":
        raise SettingError("ids must be whole numbers, not True or False")
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    possible = (values >= 0) & (values < MOST_ID) & (values == np.floor(values))
    return np.where(possible, values, _NO_ID).astype(np.int64)


def read_request_ids(ids: Any) -> list[str]:
    """The caller's own ids, as text. 12, 12.0 and "12" are one id."""
    if isinstance(ids, pd.DataFrame | set | Mapping) or np.ndim(ids) > 1:
        raise SettingError(f"request_id must be an id or a column, not a {type(ids).__name__}")
    names = []
    for id in ids if np.ndim(ids) else [ids]:
        if isinstance(id, float | np.floating) and abs(float(id)) < MOST_ID and id == int(id):
            id = int(id)
        if pd.isna(id) or id == "" or isinstance(id, float | np.floating):
            raise SettingError(f"request_id must be text or a whole number, not {id!r}")
        names.append(str(id))
    return names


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


def for_each(name: str, values: np.ndarray, count: int) -> np.ndarray:
    """One value for all rows, or one for each."""
    if values.shape not in ((1,), (count,)):
        raise SettingError(f"{name} must be one value or {count:,}, not {len(values):,}")
    return np.broadcast_to(values, count)


def _count(requests: Any) -> int:
    return check_whole("the number of requests", requests, at_least=0, at_most=MOST_REQUESTS)
