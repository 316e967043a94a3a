"""Builds agents, environments and delays from `name`, `name:value` or `name:key=value,...`."""

import dataclasses
import difflib
from collections.abc import Collection
from types import ModuleType
from typing import Any

from jaxbandit import agents, envs
from jaxbandit.core.settings import SettingError
from jaxbandit.logs import read_delays, read_table
from jaxbandit.simulation.labels import default_of, fields_of, name_of, spell


def _classes(module: ModuleType, method: str) -> dict[str, type]:
    exported = (getattr(module, name) for name in module.__all__)
    return {name_of(cls): cls for cls in exported if hasattr(cls, method)}


KINDS = {
    "agent": _classes(agents, "select"),
    "environment": _classes(envs, "observe"),
    "delay": _classes(envs, "sample"),
}
_OWN_OPTIONS = ("delay", "window")  # an environment's settings that --env leaves to other options


def settings_of(cls: type) -> list[dataclasses.Field]:
    """The settings that a spec can give, in the order that it gives them."""
    taken: tuple[str, ...] = _OWN_OPTIONS if cls in KINDS["environment"].values() else ()
    if cls is envs.Dataset:
        taken += ("features", "labels", "arms")  # which come from its file
    return [field for field in fields_of(cls) if field.name not in taken]


def usage_of(cls: type) -> str:
    """The spec with every setting at its default. Required ones are in capitals."""
    if cls is envs.Empirical:
        return "empirical:FILE"
    parts = [
        field.name.upper() if default is dataclasses.MISSING else f"{field.name}={_spell(default)}"
        for field in settings_of(cls)
        for default in [default_of(field)]
    ]
    if cls is envs.Dataset:
        parts = ["FILE", "label=1", *parts]
    return f"{name_of(cls)}:{','.join(parts)}".rstrip(":")


def parse(kind: str, text: str, **more: Any) -> Any:
    """Build the thing of this kind that `text` describes."""
    name, _, rest = (part.strip() for part in text.partition(":"))
    cls = KINDS[kind][_known(name.lower().replace("_", "-"), KINDS[kind], kind)]
    if cls is envs.Empirical:
        if not rest:
            raise SettingError("empirical needs a file of delays: empirical:FILE")
        return cls(read_delays(rest))

    if cls is envs.Dataset:
        rest, more["features"], more["labels"] = _table(rest)
    if cls is agents.ZeroAfter and "agent=" in rest:  # all that follows is that agent's own spec
        rest, inner = rest.split("agent=", 1)
        rest, more["agent"] = rest.rstrip(", "), parse("agent", inner)

    fields = settings_of(cls)
    names, given = [field.name for field in fields], dict[str, Any]()
    items = rest.split(",") if rest else []
    for option in _OWN_OPTIONS if kind == "environment" else ():
        if f"{option}=" in rest:
            raise SettingError(f"give the environment's {option} with --{option}")
    if len(items) > len(names):
        raise SettingError(f"too many settings in {text!r}: the form is {usage_of(cls)}")
    for position, item in enumerate(items):
        key, _, value = (part.strip() for part in item.rpartition("="))
        key = _known(key.lower().replace("-", "_") or names[position], names, f"{name} setting")
        if key in given:
            raise SettingError(f"{text!r} sets {key} twice")
        given[key] = _value(value)
    for field in fields:
        if field.name not in given and default_of(field) is dataclasses.MISSING:
            raise SettingError(f"{text!r} lacks its {field.name}: the form is {usage_of(cls)}")
    return cls(**given, **more)


def _table(settings: str) -> tuple[str, Any, Any]:
    """Read a data set's file. Gives the other settings, its features and its labels."""
    file, *items = (item.strip() for item in settings.split(","))
    if not file:
        raise SettingError(f"dataset needs a file: {usage_of(envs.Dataset)}")
    labels = [item for item in items if item.partition("=")[0].strip().lower() == "label"]
    label = labels[-1].partition("=")[2].strip() if labels else "1"
    others = ",".join(item for item in items if item not in labels)
    return others, *read_table(file, int(label) if label.isdecimal() else label)


def _known(name: str, names: Collection[str], kind: str) -> str:
    if name not in names:
        close = difflib.get_close_matches(name, names, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise SettingError(f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}")
    return name


def _value(text: str) -> float | list[float] | str | None:
    try:
        return [float(item) for item in text.split("/")] if "/" in text else float(text)
    except ValueError:
        return None if text.lower() in ("auto", "none") else text.lower()


def _spell(default: Any) -> str:
    return "auto" if default is None else spell(default)
