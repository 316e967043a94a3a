"""Shares a sweep among the processes of `jax.distributed`.

They meet only in the coordinator's key-value store. A collective operation would time out while
the slowest process still runs, and could not tell the others why one has failed. JAX itself ends
all processes when one stops sending heartbeats.
"""

import io
import itertools
import json
import time
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from jaxbandit.core.settings import RunError, SettingError
from jaxbandit.simulation.board import Board, Finished
from jaxbandit.simulation.fingerprint import Settings, differences

_SWEEPS = itertools.count()  # all processes make the same calls, so they count alike
_POLL_SECONDS, _CHECK_SECONDS = 0.05, 1.0
_MESSAGE_BYTES, _MESSAGE_MILLISECONDS = 2_000_000, 60_000


class Team:
    """The processes in one sweep. An error that leaves its `with` block reaches all of them."""

    def __init__(self, local: bool) -> None:
        self.index: int = 0 if local else jax.process_index()
        self.size: int = 1 if local else jax.process_count()
        if self.size > 1:
            from jax._src.distributed import global_state  # the store has no public name

            self._store: Any = global_state.client
            self._prefix, self._checked = f"jaxbandit/{next(_SWEEPS)}", time.monotonic()

    def __enter__(self) -> "Team":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, _: Any) -> None:
        if kind is not None and self.size > 1 and not isinstance(error, _Elsewhere):
            with suppress(jax.errors.JaxRuntimeError):  # the coordinator may be what failed
                self._post("failed", str(error) or kind.__name__)

    def own(self, lanes: np.ndarray) -> np.ndarray:
        """This process's share, which does not depend on what any checkpoint holds."""
        return lanes[lanes % self.size == self.index]

    def agree(self, settings: Settings) -> None:
        """Wait for the others, and refuse to go on if theirs is another sweep."""
        if self.size == 1:
            return
        self._post("settings", settings)
        for process, theirs in self._from_all("settings").items():
            if changes := differences(theirs, settings):
                raise SettingError(f"process {process} has other settings: {changes}")

    def check(self) -> None:
        """Raise another process's failure. Cheap enough to call often."""
        if self.size > 1 and time.monotonic() - self._checked > _CHECK_SECONDS:
            self._checked = time.monotonic()
            for process, why in self._posted("failed").items():
                raise _Elsewhere(f"process {process} failed: {why}")

    def exchange(self, board: Board) -> None:
        """Give the others this process's lanes, and wait for theirs."""
        if self.size == 1:
            return
        own = self.own(np.arange(len(board.done)))
        size = len(own) * sum(rows.nbytes for rows in board.get(own[:1]))
        pieces = np.array_split(own, 1 + size // _MESSAGE_BYTES)
        for number, lanes in enumerate(pieces):
            np.savez(message := io.BytesIO(), **board.get(lanes)._asdict())
            self._store.key_value_set_bytes(self._piece(self.index, number), message.getvalue())
        self._post("finished", [len(pieces), board.seconds.tolist()])

        for process, (count, seconds) in self._from_all("finished").items():
            board.seconds = np.maximum(board.seconds, seconds)
            for number in range(count if process != self.index else 0):
                key = self._piece(process, number)
                sent = self._store.blocking_key_value_get_bytes(key, _MESSAGE_MILLISECONDS)
                board.put(Finished(**np.load(io.BytesIO(sent), allow_pickle=False)))
        self._post("received", True)
        if self.index == 0:
            self._from_all("received")
            self._store.key_value_delete(self._prefix)

    def _piece(self, process: int, number: int) -> str:
        return f"{self._prefix}/lanes/{process}/{number}"

    def _post(self, topic: str, value: Any) -> None:
        self._store.key_value_set(f"{self._prefix}/{topic}/{self.index}", json.dumps(value))

    def _posted(self, topic: str) -> dict[int, Any]:
        posts = self._store.key_value_dir_get(f"{self._prefix}/{topic}")
        return {int(key.rpartition("/")[2]): json.loads(value) for key, value in posts}

    def _from_all(self, topic: str) -> dict[int, Any]:
        while len(posts := self._posted(topic)) < self.size:
            self.check()
            time.sleep(_POLL_SECONDS * self.size)
        return posts


class _Elsewhere(RunError):
    """Another process has failed."""
