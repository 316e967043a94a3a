"""Names for agents, environments and delay laws, as the command line spells them."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxbandit.simulation.code import without_addresses


def name_of(cls: type) -> str:
    """OTFLinUCB becomes otf-lin-ucb, unless the class has a `label` of its own."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "-", cls.__name__)
    label = vars(cls).get("label")
    return label if isinstance(label, str) else words.lower()


def fields_of(thing: Any) -> list[dataclasses.Field]:
    """Its settings, in the order of its constructor."""
    fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
    return sorted(fields, key=lambda field: field.kw_only is True)


def default_of(field: dataclasses.Field) -> Any:
    return (
        field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    )


def label_of(thing: Any) -> str:
    """The name, then each setting that differs from its default."""
    thing, settings = getattr(thing, "spelled_as", thing), []
    for field in fields_of(thing):
        text, default = spell(getattr(thing, field.name)), default_of(field)
        if default is dataclasses.MISSING:
            settings.append(text)
        elif text != spell(default):
            settings.append(f"{field.name}={text}")
    return name_of(type(thing)) + (":" + ",".join(settings) if settings else "")


def labelled(things: Any) -> dict[str, Any]:
    """One thing, a sequence of them or a mapping from labels, as a mapping from distinct labels."""
    if isinstance(things, Mapping):
        return {str(label): thing for label, thing in things.items()}
    things = things if isinstance(things, Sequence) and not isinstance(things, str) else [things]
    return dict(zip(distinct([label_of(thing) for thing in things]), things, strict=True))


def distinct(labels: Sequence[str]) -> list[str]:
    """Number the repeats."""
    repeats = [labels[:index].count(label) for index, label in enumerate(labels)]
    return [f"{a} ({n + 1})" if n else a for a, n in zip(labels, repeats, strict=True)]


def spell(value: Any) -> str:
    """A setting's value, as the command line spells it."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return label_of(value)
    if isinstance(value, tuple) and all(map(dataclasses.is_dataclass, value)):
        return "/".join(map(spell, value))
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e9 else f"{value:.4g}"
    if hasattr(value, "size") and np.ndim(value):
        return f"[{value.size} values]"
    return without_addresses(str(value))
