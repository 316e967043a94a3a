"""Saving an agent and its state: a versioned .npz file, written whole or not at all."""

import io
import json
import os
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxbandit.core.settings import SettingError, check_version, is_traced
from jaxbandit.logs.saving.migrations import MIGRATIONS
from jaxbandit.logs.saving.outline import Foreign, outline_of, tree_of
from jaxbandit.simulation.archive import replacing

VERSION = 2


def save(path: str | os.PathLike, agent: Any, state: Any) -> None:
    """Write an agent and its state, which may be any pytrees. A failure leaves the old file."""
    if is_traced(agent, state):
        raise SettingError("save needs actual values, so call it outside jit and vmap")
    with replacing(Path(path)) as file:
        _write(file, (agent, state))


def load(path: str | os.PathLike, like: tuple[Any, Any] | None = None) -> tuple[Any, Any]:
    """Read an agent and its state.

    A file holds no code. If they have classes or functions of your own, pass an agent and a state
    of the same kinds as `like`. Those lend their code, and every value comes from the file.
    """
    if like is not None and not (type(like) in (tuple, list) and len(like) == 2):
        raise SettingError("like must be a pair: an agent and a state")
    with Path(path).open("rb") as file:
        try:
            return _read(file, str(path), None if like is None else tuple(like))
        except Foreign as name:
            raise SettingError(
                f"{path} needs {name}, which is not part of jaxbandit. "
                "Pass like=(agent, agent.init(key, spec)) with the same classes and functions."
            ) from None


def to_bytes(tree: Any) -> bytes:
    buffer = io.BytesIO()
    _write(buffer, tree)
    return buffer.getvalue()


def from_bytes(saved: bytes, source: str, like: Any = None) -> Any:
    """Raises `Foreign` for code that `like` lacks."""
    return _read(io.BytesIO(saved), source, like)


def _write(file: IO[bytes], tree: Any) -> None:
    arrays: list[np.ndarray] = []
    header = json.dumps({"version": VERSION, "tree": outline_of(tree, arrays)})
    numbered: dict[str, Any] = {str(number): array for number, array in enumerate(arrays)}
    np.savez(file, jaxbandit=np.frombuffer(header.encode(), np.uint8), **numbered)


def _read(file: IO[bytes], source: str, like: Any) -> Any:
    try:
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            header = json.loads(arrays["jaxbandit"].tobytes())
            check_version(source, header["version"], VERSION)
            return tree_of(header["tree"], arrays, MIGRATIONS.get(header["version"], {}), like)
    except (SettingError, Foreign):
        raise
    except Exception as error:  # zipfile, NumPy and JSON each have their own
        raise SettingError(
            f"{source} is damaged, or was not saved by this release: {error}"
        ) from None
