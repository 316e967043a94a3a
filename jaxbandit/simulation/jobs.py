"""A sweep as jobs, which compile side by side and then run in turn."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple

import jax
import numpy as np
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from jaxbandit.core.protocols import Agent, Environment
from jaxbandit.core.records import Info, Spec
from jaxbandit.simulation import hardware, program
from jaxbandit.simulation.board import Board
from jaxbandit.simulation.checkpoint import Checkpoint
from jaxbandit.simulation.rollout import Footprint, checked_footprint
from jaxbandit.simulation.runner import Part, Runner, finish
from jaxbandit.simulation.team import Team

_COMPILE, _RUN = range(2)
_AT_ONCE = 32  # jobs whose programs are held
_MOST_COMPILERS = 8  # each takes some hundreds of MB


class Job(NamedTuple):
    """The agents that share a program, in one environment."""

    env_index: int
    agent_indices: list[int]
    env: Environment
    agents: list[Agent]
    spec: Spec
    footprint: Footprint


def jobs_of(agents: list[Agent], envs: list[Environment], specs: list[Spec]) -> list[Job]:
    jobs = []
    for (e, env), group in product(enumerate(envs), _alike(agents)):
        footprint = checked_footprint(agents[group[0]], env, specs[e], in_place=True)
        jobs.append(Job(e, group, env, [agents[a] for a in group], specs[e], footprint))
    return jobs


class Sweeper(NamedTuple):
    """Runs those of this process's lanes that are not yet on the board."""

    board: Board
    team: Team
    saved: Checkpoint | None
    seed: int
    stride: int
    workers: int
    every: float

    def run(self, jobs: list[Job], progress: bool) -> None:
        horizon, own = int(self.board.rounds[-1]), self.team.own(np.arange(len(self.board.done)))
        done = int(self.board.done[own].sum())
        with Progress(console=Console(stderr=True), transient=True, disable=not progress) as bar:
            task = bar.add_task("", total=len(own) * horizon, completed=done * horizon)

            def on_rounds(rounds: int) -> None:
                bar.advance(task, rounds)
                self.team.check()

            jobs = [job for job in jobs if len(self._left(job))]
            for group in (jobs[n : n + _AT_ONCE] for n in range(0, len(jobs), _AT_ONCE)):
                bar.update(task, description="Compiling")
                for job, compiled in zip(group, self._compiled(group), strict=True):
                    name = escape(self.board.agents[job.agent_indices[0]])
                    bar.update(task, description=f"Running {name}")
                    with self._timed(job, _RUN):
                        self._run_job(job, compiled, on_rounds)

    def _left(self, job: Job) -> np.ndarray:
        everything = self.board.lanes(job.env_index, job.agent_indices)
        return self.team.own(everything[~self.board.done[everything]])

    @contextmanager
    def _timed(self, job: Job, kind: int) -> Iterator[None]:
        began = time.perf_counter()
        yield
        each = (time.perf_counter() - began) / len(job.agents)
        self.board.seconds[kind, job.env_index, job.agent_indices] += each

    def _compiled(self, jobs: list[Job]) -> list[program.Program]:
        """All of them before any runs, so that a run has the cores to itself."""
        hands = self.team.size * self.workers * len(hardware.devices())

        def drafts(job: Job) -> Iterator[program.Draft]:
            share = -(-len(job.agents) * self.board.shape[2] // hands)
            return program.drafts(
                job.agents[0], job.env, job.spec, self.stride, job.footprint, share
            )

        def compile(job: Job, draft: program.Draft) -> None:
            with self._timed(job, _COMPILE):
                draft.compile()

        pool, begun = ThreadPoolExecutor(min(self.workers, _MOST_COMPILERS)), dict[Any, Future]()
        try:
            for job in jobs:
                with self._timed(job, _COMPILE):
                    draft = next(drafts(job))
                begun[draft] = begun.get(draft) or pool.submit(compile, job, draft)
            finish(begun.values())
        finally:
            pool.shutdown(cancel_futures=True)

        programs = []
        for job in jobs:
            with self._timed(job, _COMPILE):
                programs.append(program.first_that_fits(drafts(job)))
            job.footprint.require(programs[-1].memory)
        return programs

    def _run_job(
        self, job: Job, compiled: program.Program, on_rounds: Callable[[int], None]
    ) -> None:
        board, left = self.board, self._left(job)
        settings = jax.tree.map(lambda *leaves: np.stack(leaves), *job.agents)
        env = jax.device_put(job.env, compiled.whole)

        def chunk_of(lanes: np.ndarray, in_use: np.ndarray) -> program.Chunk:
            _, agent, replica = np.unravel_index(lanes, board.shape)
            rows = jax.tree.map(
                lambda leaf: leaf[np.searchsorted(job.agent_indices, agent)], settings
            )
            return program.Chunk(np.uint32(self.seed), replica.astype(np.uint32), in_use, rows, env)

        parts = self.saved.under_way(left) if self.saved else []
        for part in parts:
            left = np.setdiff1d(left, part.lanes)
        workers = max(1, min(self.workers, hardware.device_memory() // compiled.memory))
        on_pause = self.saved.save_state if self.saved else None
        horizon = int(board.rounds[-1])
        runner = Runner(compiled, horizon, chunk_of, on_rounds, self._finish, on_pause, self.every)
        runner.run([*parts, Part(left)], workers)

    def _finish(self, lanes: np.ndarray, regret: np.ndarray, info: Info) -> None:
        self.board.put(self.board.checked(lanes, regret, info))
        if self.saved:
            self.saved.save_done(lanes)


def _alike(agents: list[Agent]) -> list[list[int]]:
    """Group the agents that differ only in the values of their leaves."""
    groups = defaultdict(list)
    for index, agent in enumerate(agents):
        leaves, structure = jax.tree.flatten(agent)
        groups[structure, tuple(map(jax.typeof, leaves))].append(index)
    return list(groups.values())
