"""Runs a compiled program over many lanes: on every core, in short segments that can be stopped."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import jax
import numpy as np

from jaxbandit.core.protocols import Agent, Environment
from jaxbandit.core.records import Info
from jaxbandit.simulation.program import Chunk, Program

_SEGMENT_SECONDS = 0.25  # how long Ctrl-C and the progress bar wait
_FIRST_SEGMENT = 8


def run_lanes(
    program: Program,
    agents: Sequence[Agent],
    env: Environment,
    *,
    seed: int,
    replicas: int,
    horizon: int,
    workers: int,
    on_rounds: Callable[[int], None],
    on_chunk: Callable[[np.ndarray, np.ndarray, np.ndarray, Info], None],
) -> None:
    """Run every replica of every agent.

    `on_rounds` is told each number of rounds played. `on_chunk` gets the finished lanes' agent
    indices, replicas, regrets by point, and counts.
    """
    settings = jax.tree.map(lambda *leaves: np.stack(leaves), *agents)
    env = jax.device_put(env)
    go, stop, total = threading.Event(), threading.Event(), len(agents) * replicas
    segment = _FIRST_SEGMENT

    def run_chunk(lanes: np.ndarray) -> None:
        nonlocal segment
        # The pool loses track of a thread whose start Ctrl-C cuts short, so none works until all
        # have started.
        go.wait()
        if stop.is_set():
            return
        which, replica = np.divmod(np.resize(lanes, program.width), replicas)
        rows = jax.tree.map(lambda leaf: leaf[which], settings)
        chunk = Chunk(np.uint32(seed), replica.astype(np.uint32), rows, env)
        carry, first = program.start(chunk), 0
        while first < horizon:
            if stop.is_set():
                return
            rounds, began = min(segment, horizon - first), time.perf_counter()
            bounds = np.int32([len(lanes), first, first + rounds])
            carry = jax.block_until_ready(program.advance(chunk, carry, *bounds))
            affordable = int(rounds * _SEGMENT_SECONDS / (time.perf_counter() - began))
            segment = max(1, min(affordable, 8 * segment))
            first += rounds
            on_rounds(rounds * len(lanes))
        finished = which, replica, carry.regret, carry.run.info
        on_chunk(*jax.tree.map(lambda rows: np.asarray(rows)[: len(lanes)], finished))

    chunks = workers * -(-total // (workers * program.width))
    with ThreadPoolExecutor(workers) as pool:
        try:
            parts = np.array_split(np.arange(total), min(chunks, total))
            jobs = [pool.submit(run_chunk, lanes) for lanes in parts]
            go.set()
            for job in wait(jobs, return_when=FIRST_EXCEPTION).done:
                job.result()
        finally:
            stop.set()
            go.set()
            pool.shutdown(cancel_futures=True)
