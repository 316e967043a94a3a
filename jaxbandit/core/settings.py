"""Field declarations for `pytree` classes, with the checks that run on construction."""

import dataclasses
import numbers
import operator
import reprlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

REQUIRED: Any = dataclasses.MISSING
LARGEST_WHOLE = 2**30  # leaves room to add two such numbers in int32
_FLOAT32 = np.finfo(np.float32)
_BOUNDS = {
    "above": operator.gt,
    "at_least": operator.ge,
    "below": operator.lt,
    "at_most": operator.le,
}


class RunError(RuntimeError):
    """A run went wrong in a way that spoils its results."""


class SettingError(ValueError):
    """A setting or an input that cannot be used. The message names it."""


def real(default: Any = REQUIRED, *, integral: bool = False, ndim: int = 0, **bounds: float) -> Any:
    """A real-valued setting: a leaf, so changing it compiles nothing.

    Bounds are `above`, `at_least`, `below` and `at_most`. It may be None if that is its default.
    """

    def check(name: str, value: Any) -> Any:
        if value is None and default is None:
            return None
        value = check_real(name, value, integral=integral, **bounds)
        if np.ndim(value) != ndim:
            wanted = "a list of numbers" if ndim else "one number (jaxbandit.grid tries several)"
            raise SettingError(f"{name} must be {wanted}, not of shape {np.shape(value)}")
        return value

    return dataclasses.field(default=default, metadata={"check": check})


def whole(default: Any = REQUIRED, *, at_least: int = 1, at_most: int = LARGEST_WHOLE) -> Any:
    """A size: static, so each value compiles anew. It may be None if that is its default."""

    def check(name: str, value: Any) -> int | None:
        if value is None and default is None:
            return None
        return check_whole(name, value, at_least=at_least, at_most=at_most)

    return dataclasses.field(default=default, metadata={"check": check, "static": True})


def one_of(*options: str) -> Any:
    """A static switch whose default is the first option."""

    def check(name: str, value: Any) -> str:
        if not isinstance(value, str) or value not in options:
            raise SettingError(f"{name} must be {' or '.join(options)}, not {value!r}")
        return value

    return dataclasses.field(default=options[0], metadata={"check": check, "static": True})


def static(default: Any = REQUIRED) -> Any:
    """Any other hashable value that shapes the compiled program."""
    return dataclasses.field(default=default, metadata={"static": True})


def added(setting: Any) -> Any:
    """A setting that is newer than the first release. At its default, no fingerprint shows it."""
    return dataclasses.field(default=setting.default, metadata={**setting.metadata, "added": True})


def check_whole(name: str, value: Any, *, at_least: int = 1, at_most: int = LARGEST_WHOLE) -> int:
    """Return `value` as an int, or say why it is no size."""
    if isinstance(value, jax.core.Tracer):
        raise SettingError(f"{name} fixes array sizes, so it cannot be traced by jit or vmap")
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise SettingError(f"{name} must be a whole number, not {value!r}")
    number = int(value)  # type: ignore[call-overload]
    if number < at_least:
        raise SettingError(f"{name} must be at least {at_least}, not {number}")
    if number > at_most:
        raise SettingError(f"{name} must be at most {at_most:,}, not {number:,}")
    return number


def check_real(name: str, value: Any, *, integral: bool = False, **bounds: float) -> Any:
    """Return `value` as a float or a float array, so that 1 and 1.0 share a compiled program."""
    if is_traced(value):
        return jnp.asarray(value, jnp.float32)
    array = np.asarray(value)
    if array.dtype.kind not in "iuf":
        raise SettingError(f"{name} must be a number, not {reprlib.repr(value)}")
    # The two extremes stand for a large array, and any NaN turns both into NaN.
    ends = np.array([array.min(), array.max()] if array.size else [], float)
    vanishes = (ends != 0) & (np.abs(ends) < _FLOAT32.tiny) & (array.ndim == 0)  # harmless in data
    fractions: Any = array[array != np.floor(array)] if integral and array.dtype.kind == "f" else []
    for rule, offenders in [
        ("finite", ends[~np.isfinite(ends)]),
        ("within float32's range", ends[(np.abs(ends) > _FLOAT32.max) | vanishes]),
        ("a whole number", fractions),
        *((f"{w.replace('_', ' ')} {b:,}", ends[~_BOUNDS[w](ends, b)]) for w, b in bounds.items()),
    ]:
        if len(offenders):
            raise SettingError(f"{name} must be {rule}, not {offenders[0]:g}")
    return float(array) if array.ndim == 0 else array.astype(np.float32)


def check_version(source: object, found: int, newest: int) -> None:
    """That a stored format is one that this release knows."""
    if found > newest:
        raise SettingError(
            f"{source} has format {found}, and this jaxbandit reads up to {newest}: upgrade it"
        )


def in_32_bits(leaf: Any) -> Any:
    """A number or an array, as narrow as it would be without JAX's switch to 64 bits."""
    array = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
    return array.astype(f"{array.dtype.kind}4") if array.itemsize == 8 else array


def is_traced(*trees: Any) -> bool:
    """Whether any value in them is unknown, as it is under jit or vmap."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))
