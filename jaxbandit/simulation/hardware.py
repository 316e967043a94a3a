"""What the machine has room for."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import psutil

from jaxbandit.core import lanes
from jaxbandit.core.settings import SettingError

_USABLE_SHARE = 0.8
_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, which version 2 leaves unnamed: the limit, the use, and the prefix of statistics.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def devices() -> tuple[Any, ...]:
    """All of this process's devices, unless `jax.default_device` names one."""
    chosen = jax.config.jax_default_device
    if chosen is None or isinstance(chosen, str):
        return tuple(jax.local_devices(backend=chosen))
    return (chosen,)


def device_name() -> str:
    if lanes.on_cpu():
        name = "1 CPU core" if cores() == 1 else f"{cores()} CPU cores"
    else:
        name = (f"{len(devices())} x " if len(devices()) > 1 else "") + devices()[0].device_kind
    return name + (f" in one of {jax.process_count()} processes" if jax.process_count() > 1 else "")


def host_memory() -> int:
    """The bytes that a run may take of main memory."""
    return int(_USABLE_SHARE * min([psutil.virtual_memory().available, *_left_in_cgroups()]))


def _left_in_cgroups() -> Iterator[int]:
    """The room under each limit that a container or a batch scheduler has set."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        *names, prefix = _CGROUP_FILES[controller]
        own = Path(path.lstrip("/"))
        for group in (_CGROUPS / controller / part for part in (own, *own.parents)):
            with suppress(OSError, ValueError):  # not mounted, or its limit is "max"
                limit, used = (int((group / name).read_text()) for name in names)
                stats = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                cache = sum(int(stats.get(f"{prefix}{k}active_file", 0)) for k in ("", "in"))
                yield max(limit - used + cache, 0)


def device_memory() -> int:
    """The bytes that a run may take on each device."""
    stats = [device.memory_stats() or {} for device in devices()]
    if "bytes_limit" not in stats[0]:
        return host_memory() // len(stats)
    return int(_USABLE_SHARE * min(each["bytes_limit"] - each["bytes_in_use"] for each in stats))


def size_of(tree: Any) -> int:
    """The bytes in a tree of arrays, or of their shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def require_memory(needed: int, available: int, what: str, advice: str) -> None:
    if needed > available:
        raise SettingError(
            f"not enough memory: {what} would take about {needed / 1e9:,.1f} GB, "
            f"and {available / 1e9:,.1f} GB is free. {advice}"
        )
