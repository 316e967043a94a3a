"""The code behind an agent or an environment, in a form that is the same in every process."""

import dis
import functools
import hashlib
import importlib.metadata
import inspect
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

_PACKAGE = Path(__file__).parents[1]
_PLAYED = ("core", "models", "agents", "envs")
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


@functools.cache
def release() -> str:
    try:
        return importlib.metadata.version("jaxbandit")
    except importlib.metadata.PackageNotFoundError:
        return "source"


@functools.cache
def library_code() -> str:
    """A hash of the library's agents and environments, which a clone's owner may edit."""
    files = sorted(file for name in _PLAYED for file in (_PACKAGE / name).rglob("*.py"))
    return hashlib.sha256("".join(file.read_text("utf-8") for file in files).encode()).hexdigest()


def own_code(thing: Any) -> list[Any]:
    """The user's classes and functions that it holds, and all that those name. Empty if none."""
    walk = _Walk()
    walk.plain(thing, held=True)
    return walk.code


def array_as_plain(array: Any) -> list[Any]:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    data = np.ascontiguousarray(array)
    content = repr(data.tolist()).encode() if data.dtype.hasobject else data.view(np.uint8)
    return [data.dtype.name, array.shape, hashlib.sha256(content).hexdigest()]


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


class _Walk:
    """What is `held` lies in the thing itself, and is not merely named by its code."""

    def __init__(self) -> None:
        self.code: list[Any] = []
        self._met: dict[int, tuple[int, Any]] = {}  # which keeps each alive, and so its id
        self._packages: set[str] = set()  # installed ones that held code is from

    def plain(self, value: Any, held: bool = False) -> Any:
        if value is None or isinstance(value, int | float | str | bytes):
            return repr(value)
        if isinstance(value, np.ndarray | jax.Array):
            is_gone = isinstance(value, jax.Array) and value.is_deleted()
            return None if held or is_gone else array_as_plain(value)
        if isinstance(value, set | frozenset):
            return sorted(str(self.plain(item, held)) for item in sorted(value, key=repr))
        if isinstance(value, CodeType):
            return self.plain([value.co_code, value.co_names, *value.co_consts])
        if isinstance(value, tuple | list):
            return [self.plain(part, held) for part in (type(value), *value)]
        if id(value) in self._met:
            return self._met[id(value)][0]
        self._met[id(value)] = len(self._met), value
        if not isinstance(value, type | FunctionType | ModuleType):
            return self._instance(value, held)
        if not isinstance(value, ModuleType) and self._is_own(value.__module__, held):
            parts = _of_class(value) if isinstance(value, type) else self._of_function(value)
            self.code.append([value.__name__, self.plain(list(parts))])
        elif isinstance(value, FunctionType) and value.__closure__:  # such as Optax's settings
            self.code.append([value.__qualname__, self.plain(_closure(value))])
        return value.__name__

    def _instance(self, value: Any, held: bool) -> Any:
        parts: Any
        if isinstance(value, dict):
            parts = list(value.items())
        elif isinstance(value, functools.partial):
            parts = value.func, value.args, value.keywords
        elif isinstance(value, MethodType):
            parts = value.__func__, value.__self__
        elif isinstance(value, property):
            parts = value.fget
        elif isinstance(value, functools.cached_property):
            parts = value.func
        elif hasattr(type(value), "to_numpy"):
            parts = array_as_plain(value.to_numpy())
        elif inspect.getattr_static(value, "__wrapped__", None):  # as jit's and custom_jvp's have
            parts = value.__wrapped__
        elif not jax.tree_util.all_leaves([value]):
            children, shape = jax.tree.flatten(value, lambda part: part is not value)
            parts = shape.node_data(), children  # type: ignore[attr-defined]
        elif self._is_own(type(value).__module__, held):
            parts = getattr(value, "__dict__", None)
        else:
            parts = without_addresses(repr(value))
        return self.plain([type(value), parts], held)

    def _is_own(self, module: str | None, held: bool) -> bool:
        package = (module or "").partition(".")[0]
        if package in ("jaxbandit", "jax", "jaxlib", "numpy", "optax", *sys.stdlib_module_names):
            return False
        if held:
            self._packages.add(package)
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package in self._packages or not file.startswith(_INSTALLED)

    def _of_function(self, function: FunctionType) -> Iterator[Any]:
        yield function.__code__, function.__defaults__, function.__kwdefaults__
        steps, known = list(_steps_of(function.__code__)), function.__globals__
        names = sorted({step.argval for step in steps if step.opcode in dis.hasname})
        used = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        named = _closure(function) + [known[name] for name in sorted(used) if name in known]
        for value in named:  # it grows, since a module may hold others
            yield value
            if isinstance(value, ModuleType) and self._is_own(value.__name__, held=False):
                within = [vars(value)[name] for name in names if name in vars(value)]
                named += [part for part in within if not any(part is each for each in named)]


def _of_class(kind: type) -> Iterator[Any]:
    yield kind.__bases__
    for name, member in vars(kind).items():
        is_method = isinstance(member, FunctionType) and "annotate" not in name
        if is_method or not name.startswith("__"):
            yield name, member


def _closure(function: FunctionType) -> list[Any]:
    cells = (cell for cell in function.__closure__ or () if not repr(cell).endswith(": empty>"))
    return [cell.cell_contents for cell in cells]


def _steps_of(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps_of(constant)
