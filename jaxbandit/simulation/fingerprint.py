"""What tells one agent or environment from another, for checkpoints and live stores alike."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.simulation import code

Settings = dict[str, Any]


class Fingerprint(NamedTuple):
    """It holds no address, so it is the same in every process."""

    settings: str
    own_code: str  # empty if all of the code is the library's
    library_code: str
    release: str


def fingerprint(thing: Any) -> Fingerprint:
    own = code.own_code(thing)
    settings = digest(_tree(thing))
    return Fingerprint(settings, digest(own) if own else "", code.library_code(), code.release())


def settings_of(agents: Mapping[str, Any], envs: Mapping[str, Any], **sizes: int) -> Settings:
    described = {
        name: [[label, digest(_tree(thing))] for label, thing in things.items()]
        for name, things in [("agents", agents), ("environments", envs)]
    }
    return {**described, **sizes}


def digest(plain: Any) -> str:
    return hashlib.sha256(json.dumps(plain).encode()).hexdigest()[:32]


def differences(theirs: Settings, ours: Settings) -> str:
    """What differs, in words. Empty if nothing does."""

    def difference(name: str) -> str:
        if not isinstance(ours[name], list):
            return f"{name} {theirs.get(name)}, not {ours[name]}"
        then, now = (dict(settings.get(name, [])) for settings in (theirs, ours))
        if list(then) != list(now):
            return f"{name} {list(then)}, not {list(now)}"
        return "other values in " + ", ".join(label for label in now if then[label] != now[label])

    return "; ".join(difference(name) for name in ours if theirs.get(name) != ours[name])


def _tree(thing: Any) -> Any:
    leaves = []

    def node(part: Any) -> Any:
        if jax.tree_util.all_leaves([part]):
            leaves.append(part)
            return [_plain(None), []]
        structure: Any
        children, structure = jax.tree.flatten_with_path(part, lambda child: child is not part)
        unused = _added_and_unused(part)
        kept = (child for [key], child in children if getattr(key, "name", None) not in unused)
        return [_plain(structure.node_data()), list(map(node, kept))]

    return [node(thing), _plain(leaves)]


def _added_and_unused(thing: Any) -> set[str]:
    """Settings that an older checkpoint could not have named."""

    def at_default(field: dataclasses.Field) -> bool:
        both = getattr(thing, field.name), field.default
        if any(value is None for value in both):
            return both[0] is both[1]
        value, default = (np.asarray(each, np.float32) for each in both)
        return np.array_equal(value, default)

    fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
    return {field.name for field in fields if field.metadata.get("added") and at_default(field)}


def _plain(value: Any, within: tuple[FunctionType, ...] = ()) -> Any:
    """A leaf or a static setting as JSON, without anything that changes from run to run."""
    if isinstance(value, np.ndarray | jax.Array):
        return code.array_as_plain(value)
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, tuple | list):
        return [_plain(item, within) for item in value]
    if isinstance(value, frozenset):
        return sorted(digest(_plain(item, within)) for item in value)
    if dataclasses.is_dataclass(value):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return _plain([type(value), *fields], within)
    if isinstance(value, FunctionType) and value not in within:
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        return _plain([value.__code__, value.__defaults__, closure], (*within, value))
    if isinstance(value, CodeType):
        return _plain([value.co_code, value.co_consts, value.co_names], within)
    return code.without_addresses(repr(value))
