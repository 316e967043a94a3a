"""The decorator that makes agents, environments and models frozen pytrees."""

import dataclasses
from collections.abc import Iterable
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def pytree(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass whose fields are leaves, except those declared static.

    Fields declared with `real`, `whole` or `one_of` are checked on construction.
    """
    own_check = getattr(cls, "__post_init__", lambda self: None)

    def check(self: Any) -> None:
        for field in fields:
            if "check" in field.metadata:
                name = f"{cls.__name__}: {field.name}"
                value = field.metadata["check"](name, getattr(self, field.name))
                object.__setattr__(self, field.name, value)
        own_check(self)

    cls.__post_init__ = check  # type: ignore[attr-defined]
    fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
    statics = [field.name for field in fields if field.metadata.get("static")]
    leaves = [field.name for field in fields if field.name not in statics]

    def flatten(self: T) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(self, n) for n in leaves], tuple(getattr(self, n) for n in statics)

    def flatten_with_keys(self: T) -> tuple[list[Any], tuple[Any, ...]]:
        children, fixed = flatten(self)
        return list(zip(map(jax.tree_util.GetAttrKey, leaves), children, strict=True)), fixed

    def unflatten(fixed: tuple[Any, ...], children: Iterable[Any]) -> T:
        # JAX rebuilds trees around placeholders, which the checks in __init__ would refuse.
        self = object.__new__(cls)
        vars(self).update(zip(statics + leaves, (*fixed, *children), strict=True))
        return self

    # Not register_dataclass: on JAX 0.10.2 it lets jit confuse classes that have the same fields.
    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls
