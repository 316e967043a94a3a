"""The command's cache of compiled programs, which JAX keeps but does not mend."""

import os
import platform
import re
import warnings
from contextlib import suppress
from pathlib import Path

import platformdirs

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


def use_the_cache() -> None:
    """Call it before JAX is imported. The user's own settings win."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_folder()))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    if not _is_ours():
        return
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", "500000000")
    # A home that cannot be written to only costs time.
    warnings.filterwarnings("ignore", r"Error .* persistent compilation cache .*\[Errno")
    with suppress(OSError):
        # Before JAX 0.12, one entry without its time of use stops all writing.
        for entry in _folder().glob("*-cache"):
            if not (used := entry.with_name(f"{entry.name.removesuffix('-cache')}-atime")).exists():
                used.write_bytes(bytes(8))


def mended(warning: str) -> bool:
    """If JAX warns of a damaged entry, remove it, so that JAX writes it anew."""
    if not (_is_ours() and (damaged := _UNREADABLE.match(warning))):
        return False
    with suppress(OSError):
        for entry in _folder().glob(f"{damaged[1]}-*"):
            entry.unlink(missing_ok=True)
    return True


def _folder() -> Path:
    """Machines that share a home may not share an instruction set."""
    return platformdirs.user_cache_path("jaxbandit") / platform.node()


def _is_ours() -> bool:
    return os.environ.get("JAX_COMPILATION_CACHE_DIR") == str(_folder())
