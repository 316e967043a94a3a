"""A folder from which a sweep resumes, on any number of devices and processes.

`settings.npz` says which sweep it is. Each `done-*.npz` has some finished lanes, and each
`state-*.npz` some lanes between two rounds. Those are never rewritten, so processes need no locks.
"""

import copy
import secrets
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np

from jaxbandit.core.records import Info
from jaxbandit.core.settings import SettingError
from jaxbandit.simulation import archive
from jaxbandit.simulation.board import Board, Finished
from jaxbandit.simulation.fingerprint import Settings, differences, digest, fingerprint, settings_of
from jaxbandit.simulation.results import counts_from
from jaxbandit.simulation.runner import Part

_KIND = "checkpoint"


class Checkpoint:
    """Opening one puts its finished lanes on the board. Those of different code are never mixed.

    An agent that chose differently in the release that wrote format 1 has an attribute `revised`,
    which holds those of its defaults that were different then.
    """

    def __init__(
        self, folder: Path, settings: Settings, board: Board, every: float, agents: dict, envs: dict
    ) -> None:
        self._folder, self._sweep, self._board = folder, digest(settings), board
        players, worlds = (list(map(fingerprint, each.values())) for each in (agents, envs))
        own = [[world.own_code + player.own_code for player in players] for world in worlds]
        self._code = {"release": players[0].release, "library": players[0].library_code, "own": own}
        revised = np.array([hasattr(agent, "revised") for agent in agents.values()])
        self._as_in_format_1 = (np.array(own) == "") & ~revised[None]
        self._every, self._flushed = every, time.monotonic()
        self._lock = RLock()
        self._unwritten: list[np.ndarray] = []
        self._states: dict[Path, tuple[int, np.ndarray]] = {}  # the round and lanes in each file
        self._reached = np.zeros(len(board.done), np.int32)  # each lane's latest round on disk
        self._claim(settings, agents)
        self._put_finished()
        self._reached[board.done] = board.rounds[-1]
        for path in sorted(folder.glob("state-*.npz")):
            with _unless_unreadable():
                header, arrays = self._read(path, only=["lanes"])
                if self._by_lane(self._same_code(header))[arrays["lanes"]].all():
                    self._note_state(path, header["round"], arrays["lanes"])

    def under_way(self, lanes: np.ndarray) -> list[Part]:
        """Those of `lanes` that have a saved state, each at its latest."""
        parts = []
        for path, (first, saved) in self._states.items():
            rows = np.flatnonzero(np.isin(saved, lanes) & (self._reached[saved] == first))
            if len(rows):
                parts.append(Part(saved[rows], first, partial(self._leaves, path, saved)))
                lanes = np.setdiff1d(lanes, saved[rows])
        return parts

    def save_state(self, lanes: np.ndarray, first: int, leaves: list[np.ndarray]) -> None:
        numbered = {str(number): leaf for number, leaf in enumerate(leaves)}
        path = self._write("state", {"round": first}, {"lanes": lanes, **numbered})
        with self._lock:
            self._note_state(path, first, lanes)
            self.flush()

    def save_done(self, lanes: np.ndarray) -> None:
        """These lanes are on the board. They are written together with others, in due time."""
        with self._lock:
            self._unwritten.append(lanes)
            if time.monotonic() - self._flushed >= self._every:
                self.flush()

    def flush(self) -> None:
        with self._lock:
            if self._unwritten:
                finished = self._board.get(np.concatenate(self._unwritten))
                self._write("done", {"counts": Info._fields}, finished._asdict())
                self._reached[finished.lanes] = self._board.rounds[-1]
                self._unwritten.clear()
            self._flushed = time.monotonic()
            for path, (first, lanes) in list(self._states.items()):
                if (self._reached[lanes] > first).all():
                    path.unlink(missing_ok=True)
                    del self._states[path]

    def tidy(self) -> None:
        """Once every process has finished, remove the states and the drafts that kills left."""
        for pattern in ("state-*.npz", ".state-*.tmp", ".done-*.tmp"):
            for path in self._folder.glob(pattern):
                path.unlink(missing_ok=True)

    def _put_finished(self) -> None:
        """An earlier release's lanes count where it finished all of an agent's in one world."""
        board, by_code = self._board, dict[str, tuple[dict, list[Finished]]]()
        for path in sorted(self._folder.glob("done-*.npz")):
            with _unless_unreadable():
                header, arrays = self._read(path)
                counts = counts_from(header["counts"], arrays["counts"])
                found = by_code.setdefault(digest(header.get("code")), (header, []))[1]
                found.append(Finished(arrays["lanes"], arrays["regret"], counts))
        whole, stored = [], np.zeros_like(board.done)
        for header, found in by_code.values():
            has = np.isin(np.arange(len(stored)), np.concatenate([part.lanes for part in found]))
            complete = has.reshape(board.shape).all(axis=2) & self._only_upgraded(header)
            whole.append(self._by_lane(complete))
            stored |= has
            for part in found:
                counts = self._by_lane(self._same_code(header))[part.lanes]
                board.put(Finished(*(column[counts] for column in part)))
        unfinished = self._by_lane(~board.done.reshape(board.shape).all(axis=2))
        for counts, (_, found) in zip(whole, by_code.values(), strict=True):
            for part in found:
                board.put(Finished(*(column[(counts & unfinished)[part.lanes]] for column in part)))
        if stale := np.count_nonzero(stored & ~board.done):
            message = f"{stale:,} replicas in {self._folder} were run by other code, and run again"
            warnings.warn(message, stacklevel=1)

    def _same_code(self, header: dict[str, Any]) -> np.ndarray:
        """[envs, agents]: whether a file's lanes are what would be run now."""
        if "code" not in header:
            return self._as_in_format_1
        then, now = header["code"], self._code
        return (np.array(then["own"]) == now["own"]) & (then["library"] == now["library"])

    def _only_upgraded(self, header: dict[str, Any]) -> np.ndarray | bool:
        """[envs, agents]: whether they are from another release, with no edit to be seen."""
        if "code" not in header:
            return True
        then, now = header["code"], self._code
        return (np.array(then["own"]) == now["own"]) & (then["release"] != now["release"])

    def _by_lane(self, cells: np.ndarray) -> np.ndarray:
        return np.repeat(cells, self._board.shape[2])

    def _claim(self, settings: Settings, agents: dict) -> None:
        path = self._folder / "settings.npz"
        if self._folder.is_file():
            raise SettingError(f"a checkpoint is a folder, and {self._folder} is a file")
        if not path.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            archive.write(path, _KIND, {"settings": settings}, {})
        header = archive.read(path, _KIND)[0]
        if header["version"] == 1 and header["settings"] != settings:
            then = {label: _with_first_defaults(agent) for label, agent in agents.items()}
            settings = settings | {"agents": settings_of(then, {})["agents"]}
            self._sweep = digest(settings)
        if changes := differences(header["settings"], settings):
            raise SettingError(
                f"the checkpoint in {self._folder} was made with other settings: {changes}. "
                "Use another folder, or delete that one to start again."
            )

    def _note_state(self, path: Path, first: int, lanes: np.ndarray) -> None:
        self._states[path] = first, lanes
        self._reached[lanes] = np.maximum(self._reached[lanes], first)

    def _leaves(self, path: Path, saved: np.ndarray, lanes: np.ndarray) -> Iterator[np.ndarray]:
        """The rows of `lanes`, a leaf at a time, so that a large state is never held twice."""
        order = np.argsort(saved)
        rows = order[np.searchsorted(saved, lanes, sorter=order)]
        with archive.opened(path, _KIND) as (header, arrays):
            last = len(arrays) - 3  # besides the header and the lanes
            for number in range(last + 1):
                if number == last and header["version"] == 1:  # it lacks Info's last two counts
                    yield from np.zeros((2, len(lanes)), np.int32)
                leaf = arrays[str(number)]
                yield leaf if np.array_equal(lanes, saved) else leaf[rows]

    def _write(self, prefix: str, header: dict[str, Any], arrays: dict[str, Any]) -> Path:
        path = self._folder / f"{prefix}-{secrets.token_hex(8)}.npz"
        archive.write(path, _KIND, {"sweep": self._sweep, "code": self._code, **header}, arrays)
        return path

    def _read(self, path: Path, only: list[str] | None = None) -> tuple[dict[str, Any], Any]:
        header, arrays = archive.read(path, _KIND, only)
        if header.get("sweep") != self._sweep:
            raise SettingError(f"{path} belongs to a sweep with other settings")
        return header, arrays


def _with_first_defaults(agent: Any) -> Any:
    """The agent that the same call made in the release that wrote format 1."""
    first = copy.copy(agent)
    for name, default in getattr(agent, "revised", {}).items():
        if getattr(agent, name) == np.float32(getattr(type(agent), name)):
            vars(first)[name] = np.asarray(default, np.float32)
    return first


@contextmanager
def _unless_unreadable() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:  # another process has outgrown it
        pass
    except SettingError as error:
        warnings.warn(f"{error}. It is left out, and its replicas run again.", stacklevel=1)
