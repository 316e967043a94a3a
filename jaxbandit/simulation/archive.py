"""Arrays under a JSON header, in a versioned .npz file that is written whole or not at all."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxbandit.core.settings import SettingError, check_version

VERSIONS = {"results": 1, "checkpoint": 2}


def write(path: Path, kind: str, header: dict[str, Any], arrays: Mapping[str, Any]) -> None:
    text = json.dumps({"kind": kind, "version": VERSIONS[kind], **header})
    with replacing(path) as file:
        np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole. A failure leaves the old one."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":  # the new name survives a power cut only once its folder is synced
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def read(
    path: Path, kind: str, only: list[str] | None = None
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with opened(path, kind) as (header, arrays):
        return header, {name: arrays[name] for name in only or arrays if name != "header"}


@contextmanager
def opened(path: Path, kind: str) -> Iterator[tuple[dict[str, Any], Mapping[str, np.ndarray]]]:
    """The header, and the arrays, each of which is read when asked for."""
    with path.open("rb") as file:
        try:
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
            header = json.loads(arrays["header"].tobytes())
            if header["kind"] != kind:
                raise SettingError(f"{path} is a {header['kind']} file, not a {kind} file")
            check_version(path, header["version"], VERSIONS[kind])
            yield header, arrays
        except (SettingError, MemoryError):
            raise
        except Exception as error:  # zipfile, NumPy and JSON each have their own
            raise SettingError(f"{path} is damaged, or is no {kind} file: {error}") from None
