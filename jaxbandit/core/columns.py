"""Checks on columns of data."""

import contextlib
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxbandit.core.settings import SettingError, check_real, is_traced

_CODES = "number the categories, as np.unique(..., return_inverse=True) or pd.get_dummies does"
_ADVICE = {
    "m": "divide by a unit such as np.timedelta64(1, 'D')",
    "M": "subtract the start, and divide by a unit such as np.timedelta64(1, 'D')",
    **dict.fromkeys("OSTU", _CODES),
}


def check_numbers(name: str, values: Any, **rules: Any) -> Any:
    """`check_real` for data, in which True and False count as 1 and 0."""
    if not is_traced(values):
        values = np.asarray(values)
        if values.dtype == object:  # as from a table with columns of several types
            with contextlib.suppress(TypeError, ValueError):
                values = values.astype(float)
        if advice := _ADVICE.get(values.dtype.kind):
            raise SettingError(f"{name} must be numbers, not {values.dtype}: {advice}")
    return check_real(name, values.astype(np.int8) if values.dtype == bool else values, **rules)


def check_group(group: Any, groups: int) -> Any:
    """Group numbers as integers, or an error that says why they are none."""
    numbers = check_numbers("group", group, integral=True, at_least=0, below=groups)
    return numbers.astype(jnp.int32) if is_traced(numbers) else np.asarray(numbers, np.int32)
