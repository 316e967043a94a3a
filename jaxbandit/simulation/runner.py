"""Runs a compiled program over many lanes: on every core, in short segments that can be stopped."""

import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from threading import Event
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.core.records import Info
from jaxbandit.core.settings import SettingError
from jaxbandit.simulation.program import Carry, Chunk, Program

_SEGMENT_SECONDS = 0.25  # how long Ctrl-C and the progress bar wait
_FIRST_SEGMENT = 8
_PLAY_A_SAVE = 10  # a chunk plays at least this many times as long as it took to save


class Part(NamedTuple):
    """Lanes that stand before the same round."""

    lanes: np.ndarray
    first: int = 0
    leaves: Callable[[np.ndarray], Iterable[np.ndarray]] | None = None  # of some lanes' carry


@dataclass
class Runner:
    program: Program
    horizon: int
    chunk_of: Callable[[np.ndarray, np.ndarray], Chunk]  # from each slot's lane, and if it counts
    on_rounds: Callable[[int], None]  # is told each number of rounds played
    on_finish: Callable[[np.ndarray, np.ndarray, Info], None]  # lanes, regret by stride, counts
    on_pause: Callable[[np.ndarray, int, list[np.ndarray]], None] | None  # the fields of a Part
    pause_every: float  # seconds
    _segment: int = _FIRST_SEGMENT
    _go: Event = field(default_factory=Event)
    _stop: Event = field(default_factory=Event)

    def run(self, parts: list[Part], workers: int) -> None:
        room = self.program.width * self.program.devices
        chunks: list[Part] = []
        for part in (part for part in parts if len(part.lanes)):
            even = 1 if part.first else workers  # a saved part was one worker's chunk already
            count = min(even * -(-len(part.lanes) // (even * room)), len(part.lanes))
            chunks += [part._replace(lanes=lanes) for lanes in np.array_split(part.lanes, count)]
        with ThreadPoolExecutor(workers) as pool:
            try:
                jobs = [pool.submit(self._run_chunk, chunk) for chunk in chunks]
                self._go.set()
                finish(jobs)
            finally:
                self._stop.set()
                self._go.set()
                pool.shutdown(cancel_futures=True)

    def _run_chunk(self, part: Part) -> None:
        # The pool loses track of a thread whose start Ctrl-C cuts short, so none works until all
        # have started.
        self._go.wait()
        if self._stop.is_set():
            return
        # Lanes are dealt to the devices in turn, and the first also fills the spare slots.
        width, devices, count = self.program.width, self.program.devices, len(part.lanes)
        slots = np.arange(count) % devices * width + np.arange(count) // devices
        filling, in_use = np.full(width * devices, part.lanes[0]), np.zeros(width * devices, bool)
        filling[slots], in_use[slots] = part.lanes, True
        chunk = self.chunk_of(filling, in_use)

        def rows(leaf: Any) -> np.ndarray:
            array = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
            return array[:count] if devices == 1 else array[slots]  # a slice copies nothing

        carry = self._restored(part, filling)
        carry, first = (self.program.start(chunk), 0) if carry is None else (carry, part.first)
        unreported, due = first, time.perf_counter() + self.pause_every
        while True:
            rounds, began = min(self._segment, self.horizon - first), time.perf_counter()
            bounds = np.int32([first, first + rounds])
            carry = jax.block_until_ready(self.program.advance(chunk, carry, *bounds))
            ended = time.perf_counter()
            affordable = int(rounds * _SEGMENT_SECONDS / (ended - began))
            self._segment = max(1, min(affordable, 8 * self._segment))
            first += rounds
            self.on_rounds((unreported + rounds) * count)
            unreported, stopping = 0, self._stop.is_set()
            if first == self.horizon:
                self.on_finish(part.lanes, *jax.tree.map(rows, (carry.regret, carry.run.info)))
                return
            if self.on_pause and (stopping or ended >= due):
                self.on_pause(part.lanes, first, [rows(leaf) for leaf in jax.tree.leaves(carry)])
                saved = time.perf_counter()
                due = saved + max(self.pause_every, _PLAY_A_SAVE * (saved - ended))
            if stopping:
                return

    def _restored(self, part: Part, filling: np.ndarray) -> Carry | None:
        """None if there is no saved state, or none that this program can use."""
        if part.leaves is None:
            return None

        def placed(like: Any, saved: Any) -> jax.Array:
            if _is_key(like):
                saved = jax.random.wrap_key_data(saved, impl=like.dtype._impl)
            elif saved.dtype.kind == "V":  # NumPy's files forget types such as bfloat16
                saved = saved.view(like.dtype)
            if (saved.shape, saved.dtype) != (like.shape, like.dtype):
                raise SettingError("it has other shapes than these agents and environments have")
            return jax.block_until_ready(jax.device_put(saved, self.program.by_lane))

        shapes, structure = jax.tree.flatten(self.program.carry)
        try:
            pairs = zip(shapes, part.leaves(filling), strict=True)
            return jax.tree.unflatten(structure, [placed(*pair) for pair in pairs])
        except (ValueError, FileNotFoundError) as error:
            warnings.warn(f"a saved state is of no use, so it runs again: {error}", stacklevel=1)
            return None


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def finish(jobs: Iterable[Future]) -> None:
    """Wait for all, or for the first error. On Windows, a wait without a timeout ignores Ctrl-C."""
    left = set(jobs)
    while left:
        done, left = wait(left, timeout=0.2, return_when=FIRST_EXCEPTION)
        for job in done:
            job.result()
