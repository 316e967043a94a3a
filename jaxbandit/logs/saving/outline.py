"""Any pytree as JSON and a list of arrays, and back.

An outline names classes, but a name is only ever looked up: among the library's own records, or in
a tree that the caller made. Nothing is imported or called because a file says so.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit.core.settings import SettingError
from jaxbandit.logs.saving.tags import CLASSES, tag_of
from jaxbandit.simulation.code import without_addresses
from jaxbandit.simulation.labels import default_of


def outline_of(tree: Any, arrays: list[np.ndarray], static: bool = False) -> Any:
    """The tree as plain JSON values. Its arrays are appended to `arrays`.

    Functions, and other objects in static fields, are only named.
    """
    if tree is None or type(tree) in (bool, int, float, str):
        return tree
    if isinstance(tree, jax.Array | np.ndarray | np.generic):
        array, form = _stored(tree)
        arrays.append(array)
        return {"array": len(arrays) - 1, **form}
    if (parts := _parts_of(tree)) is None:
        if not (static or callable(tree)):
            raise SettingError(f"a {type(tree).__name__} is no array or pytree: it cannot be saved")
        return {"code": _name_of_code(tree)}
    fields = dataclasses.fields(tree) if dataclasses.is_dataclass(tree) else ()
    statics = {field.name for field in fields if field.metadata.get("static")}
    pairs = [
        [outline_of(name, arrays), outline_of(part, arrays, static or name in statics)]
        for name, part in parts.items()
    ]
    return {"class": tag_of(type(tree)), "parts": pairs}


def tree_of(
    outline: Any, arrays: Mapping[str, np.ndarray], migrations: Mapping[str, Callable], like: Any
) -> Any:
    """The reverse. Classes and functions that are not the library's come from `like`."""
    if not isinstance(outline, dict):
        return outline
    if "array" in outline:
        return _restored(arrays[str(outline["array"])], outline)
    if "code" in outline:
        if _name_of_code(like) != outline["code"]:
            raise Foreign(outline["code"])
        return like
    alike = tag_of(type(like)) == outline["class"]
    kind = type(like) if alike else CLASSES.get(outline["class"])
    if kind is None:
        raise Foreign(outline["class"])
    examples = (alike and _parts_of(like)) or {}
    named = ((tree_of(name, arrays, migrations, None), part) for name, part in outline["parts"])
    parts = {name: tree_of(part, arrays, migrations, examples.get(name)) for name, part in named}
    if migrate := migrations.get(outline["class"]):
        return migrate(**parts)
    return _assembled(kind, parts, like)


class Foreign(LookupError):
    """The name of a class or function that only the caller can supply."""


def _parts_of(node: Any) -> dict[Any, Any] | None:
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return dict(zip(node._fields, node, strict=True))
    if type(node) is dict:
        return node
    return None if jax.tree_util.all_leaves([node]) else dict(enumerate(_one_level(node)[0]))


def _assembled(kind: type, parts: dict[Any, Any], like: Any) -> Any:
    if kind is dict:
        return parts
    if kind in (list, tuple):
        return kind(parts.values())
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return kind(**parts)
    if not dataclasses.is_dataclass(kind):
        return _one_level(like)[1].unflatten(parts.values())
    node = object.__new__(kind)  # as JAX does, since __init__ would refuse a stack of settings
    for field in dataclasses.fields(kind):
        # A setting that is newer than the file takes its default.
        value = parts.pop(field.name) if field.name in parts else default_of(field)
        if value is dataclasses.MISSING:
            raise TypeError(f"{kind.__name__} lacks its {field.name}")
        object.__setattr__(node, field.name, value)
    if parts:
        raise TypeError(f"{kind.__name__} has no {next(iter(parts))}")
    return node


def _one_level(node: Any) -> tuple[list[Any], Any]:
    return jax.tree.flatten(node, is_leaf=lambda part: part is not node)


def _stored(leaf: Any) -> tuple[np.ndarray, dict[str, Any]]:
    if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return np.asarray(jax.random.key_data(leaf)), {"key": str(jax.random.key_impl(leaf))}
    array = np.asarray(leaf)
    if array.dtype.hasobject:
        raise SettingError("an array of Python objects cannot be saved")
    form: dict[str, Any] = {"jax": isinstance(leaf, jax.Array)}
    if array.dtype.isbuiltin == 2:  # such as bfloat16, which NumPy's format lacks
        return array.view(f"u{array.itemsize}"), form | {"dtype": array.dtype.name}
    return array, form


def _restored(array: np.ndarray, form: dict[str, Any]) -> Any:
    if "key" in form:
        return jax.random.wrap_key_data(jnp.asarray(array), impl=form["key"])
    array = array.view(form.get("dtype", array.dtype))
    # Without x64, JAX would round 64-bit numbers.
    if form["jax"] and jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype:
        return jax.device_put(array, may_alias=False)
    return array[()]


def _name_of_code(thing: Any) -> str:
    """The same in every process, which addresses and the order of a set are not."""
    if isinstance(thing, frozenset):
        return str(sorted(map(repr, thing)))
    return getattr(thing, "__name__", None) or without_addresses(repr(thing))
