"""Agents x settings x environments x replicas."""

import dataclasses
import os
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from jaxbandit.core import lanes
from jaxbandit.core.protocols import Agent, Environment
from jaxbandit.core.records import Info, Spec
from jaxbandit.core.settings import SettingError, check_real, check_whole
from jaxbandit.simulation import hardware, program
from jaxbandit.simulation.board import Board
from jaxbandit.simulation.checkpoint import Checkpoint
from jaxbandit.simulation.fingerprint import settings_of
from jaxbandit.simulation.labels import labelled
from jaxbandit.simulation.results import Results
from jaxbandit.simulation.rollout import Footprint, checked_footprint, checked_spec
from jaxbandit.simulation.runner import Part, Runner
from jaxbandit.simulation.team import Team

T = TypeVar("T")

_SUSPECT = {
    "non_finite": "skipped an input that held NaN or infinity",
    "failed": "had a fit with no finite result",
}


def grid(base: T, **settings: Iterable[Any]) -> list[T]:
    """Copies of an agent or environment, one for each combination of the settings."""
    known = [field.name for field in dataclasses.fields(base)]  # type: ignore[arg-type]
    for name, values in settings.items():
        if name not in known:
            raise SettingError(f"{type(base).__name__} has no setting {name!r}, only {known}")
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise SettingError(f"grid needs a list of values for {name}, not {values!r}")
    combinations = (dict(zip(settings, row, strict=True)) for row in product(*settings.values()))
    return [dataclasses.replace(base, **changes) for changes in combinations]  # type: ignore[type-var]


def sweep(
    agents: Agent | Sequence[Agent] | Mapping[str, Agent],
    envs: Environment | Sequence[Environment] | Mapping[str, Environment],
    horizon: int = 3000,
    *,
    batch: int = 1,
    replicas: int = 20,
    seed: int = 0,
    points: int = 500,
    workers: int | None = None,
    progress: bool = True,
    checkpoint: str | os.PathLike | None = None,
    checkpoint_every: float = 30,
    local: bool = False,
) -> Results:
    """Run every agent in every environment, on all the GPUs if there are any and else all cores.

    Replica r is `simulate(jax.random.fold_in(jax.random.key(seed), r), ...)`. Agents and
    environments that differ only in real-valued settings share one compiled program. Regret is
    kept at up to `points` evenly spaced rounds. `workers` limits the cores.

    Progress is saved in the folder `checkpoint` every `checkpoint_every` seconds, and the same call
    resumes from it. After `jax.distributed.initialize`, all processes make the same call, share
    the work and get all the results, unless the sweep is `local`.
    """
    with Team(local) as team:
        players, worlds = labelled(agents), labelled(envs)
        if not players or not worlds:
            raise SettingError("a sweep needs at least one agent and one environment")
        horizon, replicas = check_whole("horizon", horizon), check_whole("replicas", replicas)
        seed = check_whole("seed", seed, at_least=0, at_most=2**32 - 1)
        stride = -(-horizon // check_whole("points", points))
        workers = check_whole("workers", hardware.cores() if workers is None else workers)
        workers = max(1, workers // len(hardware.devices())) if lanes.on_cpu() else 1
        every = check_real("checkpoint_every", checkpoint_every, at_least=0)

        # Every refusal comes before the first compile.
        specs = [checked_spec([*players.values()], env, horizon, batch) for env in worlds.values()]
        # Worker threads would not see a caller's switch to 64 bits, so settings never use it.
        players, worlds = (
            {label: jax.tree.map(_in_32_bits, thing) for label, thing in things.items()}
            for things in (players, worlds)
        )
        jobs = _jobs(list(players.values()), list(worlds.values()), specs)
        board, saved = Board(list(worlds), list(players), replicas, horizon, stride), None
        if checkpoint is not None or team.size > 1:
            sizes = {"horizon": horizon, "batch": int(batch), "replicas": replicas, "seed": seed}
            settings = settings_of(
                players, worlds, **sizes, points=len(board.rounds), stride=stride
            )
            team.agree(settings)
            if checkpoint is not None:
                saved = Checkpoint(Path(checkpoint), settings, board, every)

        sweeper = _Sweeper(board, team, saved, seed, stride, workers, every)
        try:
            sweeper.run(jobs, progress)
        finally:
            if saved:
                saved.flush()
        team.exchange(board)
    if saved:
        saved.tidy()

    results = board.results()
    for row, (count, trouble) in product(results.summary(), _SUSPECT.items()):
        if row[count]:
            warnings.warn(f"{row['agent']} {trouble}, {row[count]:,} times", stacklevel=2)
    return results


class _Job(NamedTuple):
    """The agents that share a program, in one environment."""

    env_index: int
    agent_indices: list[int]
    env: Environment
    agents: list[Agent]
    spec: Spec
    footprint: Footprint


def _jobs(agents: list[Agent], envs: list[Environment], specs: list[Spec]) -> list[_Job]:
    jobs = []
    for (e, env), group in product(enumerate(envs), _alike(agents)):
        footprint = checked_footprint(agents[group[0]], env, specs[e], in_place=True)
        jobs.append(_Job(e, group, env, [agents[a] for a in group], specs[e], footprint))
    return jobs


class _Sweeper(NamedTuple):
    """Runs those of this process's lanes that are not yet on the board."""

    board: Board
    team: Team
    saved: Checkpoint | None
    seed: int
    stride: int
    workers: int
    every: float

    def run(self, jobs: list[_Job], progress: bool) -> None:
        horizon, own = int(self.board.rounds[-1]), self.team.own(np.arange(len(self.board.done)))
        done = int(self.board.done[own].sum())
        with Progress(console=Console(stderr=True), transient=True, disable=not progress) as bar:
            task = bar.add_task("", total=len(own) * horizon, completed=done * horizon)

            def on_rounds(rounds: int) -> None:
                bar.advance(task, rounds)
                self.team.check()

            for job in jobs:
                self._run_job(job, partial(bar.update, task), on_rounds)

    def _run_job(self, job: _Job, show: Callable, on_rounds: Callable[[int], None]) -> None:
        board, cells = self.board, (job.env_index, job.agent_indices)
        everything = board.lanes(*cells)
        left = self.team.own(everything[~board.done[everything]])
        if not len(left):
            return
        name = escape(board.agents[job.agent_indices[0]])
        show(description=f"Compiling {name}")
        began, hands = time.perf_counter(), self.team.size * self.workers * len(hardware.devices())
        share = -(-len(everything) // hands)
        compiled = program.build(
            job.agents[0], job.env, job.spec, self.stride, job.footprint, share
        )
        job.footprint.require(compiled.memory)
        board.seconds[0][cells] = (time.perf_counter() - began) / len(job.agents)

        show(description=f"Running {name}")
        began = time.perf_counter()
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
        board.seconds[1][cells] = (time.perf_counter() - began) / len(job.agents)

    def _finish(self, lanes: np.ndarray, regret: np.ndarray, info: Info) -> None:
        self.board.put(self.board.checked(lanes, regret, info))
        if self.saved:
            self.saved.save_done(lanes)


def _in_32_bits(leaf: Any) -> np.ndarray:
    array = np.asarray(leaf)
    return array.astype(f"{array.dtype.kind}4") if array.itemsize == 8 else array


def _alike(agents: list[Agent]) -> list[list[int]]:
    """Group the agents that differ only in the values of their leaves."""
    groups = defaultdict(list)
    for index, agent in enumerate(agents):
        leaves, structure = jax.tree.flatten(agent)
        groups[structure, tuple(map(jax.typeof, leaves))].append(index)
    return list(groups.values())
