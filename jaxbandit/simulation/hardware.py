"""What the machine has room for."""

import os
import sys
from typing import Any

import jax
import psutil

from jaxbandit.core import lanes
from jaxbandit.core.settings import SettingError

_USABLE_SHARE = 0.8


def cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def device_name() -> str:
    if lanes.on_cpu():
        return "1 CPU core" if cores() == 1 else f"{cores()} CPU cores"
    return jax.local_devices()[0].device_kind


def host_memory() -> int:
    """The bytes that a run may take of main memory."""
    return int(_USABLE_SHARE * psutil.virtual_memory().available)


def device_memory() -> int:
    """The bytes that a run may take where it computes."""
    stats = jax.local_devices()[0].memory_stats() or {}
    if "bytes_limit" not in stats:
        return host_memory()
    return int(_USABLE_SHARE * (stats["bytes_limit"] - stats["bytes_in_use"]))


def size_of(tree: Any) -> int:
    """The bytes in a tree of arrays, or of their shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def require_memory(needed: int, available: int, what: str, advice: str) -> None:
    if needed > available:
        raise SettingError(
            f"not enough memory: {what} would take about {needed / 1e9:,.1f} GB, "
            f"and {available / 1e9:,.1f} GB is free. {advice}"
        )
