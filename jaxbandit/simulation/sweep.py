"""Agents x settings x environments x replicas."""

import dataclasses
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from jaxbandit.core import lanes
from jaxbandit.core.protocols import Agent, Environment
from jaxbandit.core.settings import SettingError, check_real, check_whole, in_32_bits
from jaxbandit.simulation import hardware
from jaxbandit.simulation.board import Board
from jaxbandit.simulation.checkpoint import Checkpoint
from jaxbandit.simulation.fingerprint import settings_of
from jaxbandit.simulation.jobs import Sweeper, jobs_of
from jaxbandit.simulation.labels import labelled
from jaxbandit.simulation.results import Results
from jaxbandit.simulation.rollout import checked_spec
from jaxbandit.simulation.team import Team

T = TypeVar("T")

_SUSPECT = {
    "non_finite": "skipped an input that held NaN or infinity",
    "failed": "had a fit with no finite result",
    "unscored": "had NaN for every score, and so chose at random",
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
            {
                label: jax.tree.map(lambda leaf: in_32_bits(np.asarray(leaf)), thing)
                for label, thing in things.items()
            }
            for things in (players, worlds)
        )
        jobs = jobs_of(list(players.values()), list(worlds.values()), specs)
        board, saved = Board(list(worlds), list(players), replicas, horizon, stride), None
        if checkpoint is not None or team.size > 1:
            sizes = {"horizon": horizon, "batch": int(batch), "replicas": replicas, "seed": seed}
            settings = settings_of(
                players, worlds, **sizes, points=len(board.rounds), stride=stride
            )
            team.agree(settings)
            if checkpoint is not None:
                saved = Checkpoint(Path(checkpoint), settings, board, every, players, worlds)

        sweeper = Sweeper(board, team, saved, seed, stride, workers, every)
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
