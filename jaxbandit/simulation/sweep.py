"""Agents x settings x environments x replicas."""

import dataclasses
import time
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from threading import Lock
from typing import Any, TypeVar

import jax
import numpy as np
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from jaxbandit.core import lanes
from jaxbandit.core.protocols import Agent, Environment
from jaxbandit.core.records import Info
from jaxbandit.core.settings import RunError, SettingError, check_whole
from jaxbandit.simulation import hardware, program
from jaxbandit.simulation.labels import labelled
from jaxbandit.simulation.results import Results
from jaxbandit.simulation.rollout import checked_footprint, checked_spec
from jaxbandit.simulation.runner import run_lanes

T = TypeVar("T")

_FATAL = {
    "illegal": ("chose an arm that was not on offer", ""),
    "overflowed": (
        "found its history or its room for pending rewards full",
        ". A kernel agent needs a larger `pending` or, if some rewards never come, zero-after",
    ),
    "imprecise": (
        "met features too large for float32 beside its ridge",
        ". Scale the features, or raise the ridge",
    ),
    "invalid": ("was given a negative delay, or a regret that is not finite,", ""),
}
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
) -> Results:
    """Run every agent in every environment, on the GPU if there is one and else on every core.

    Replica r is `simulate(jax.random.fold_in(jax.random.key(seed), r), ...)`. Agents and
    environments that differ only in real-valued settings share one compiled program. Regret is
    kept at up to `points` evenly spaced rounds. `workers` limits the cores.
    """
    players, worlds = labelled(agents), labelled(envs)
    if not players or not worlds:
        raise SettingError("a sweep needs at least one agent and one environment")
    horizon, replicas = check_whole("horizon", horizon), check_whole("replicas", replicas)
    seed = check_whole("seed", seed, at_least=0, at_most=2**32 - 1)
    stride = -(-horizon // check_whole("points", points))
    workers = check_whole("workers", hardware.cores() if workers is None else workers)
    workers = workers if lanes.on_cpu() else 1

    # Every refusal comes before the first compile.
    everyone, jobs = list(players.values()), []
    for e, env in enumerate(worlds.values()):
        spec = checked_spec(everyone, env, horizon, batch)
        # Worker threads would not see a caller's switch to 64 bits, so settings never use it.
        everyone, env = jax.tree.map(_in_32_bits, (everyone, env))
        for group in _alike(everyone):
            jobs.append((e, env, spec, group, checked_footprint(everyone[group[0]], env, spec)))
    results = _empty_results(list(worlds), list(players), replicas, horizon, stride)

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not progress) as bar:
        task = bar.add_task("", total=len(worlds) * len(players) * replicas * horizon)
        for e, env, spec, group, footprint in jobs:
            members, name = [everyone[a] for a in group], escape(results.agents[group[0]])
            bar.update(task, description=f"Compiling {name}")
            began, share = time.perf_counter(), -(-len(group) * replicas // workers)
            compiled = program.build(members[0], env, spec, stride, footprint, share)
            footprint.require(compiled.memory)
            results.compile_seconds[e, group] = (time.perf_counter() - began) / len(group)

            bar.update(task, description=f"Running {name}")
            began = time.perf_counter()
            run_lanes(
                compiled,
                members,
                env,
                seed=seed,
                replicas=replicas,
                horizon=horizon,
                workers=max(1, min(workers, hardware.device_memory() // compiled.memory)),
                on_rounds=partial(bar.advance, task),
                on_chunk=partial(_store, results, Lock(), e, np.array(group)),
            )
            results.run_seconds[e, group] = (time.perf_counter() - began) / len(group)

    for row, (count, trouble) in product(results.summary(), _SUSPECT.items()):
        if row[count]:
            warnings.warn(f"{row['agent']} {trouble}, {row[count]:,} times", stacklevel=2)
    return results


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


def _empty_results(
    envs: list[str], agents: list[str], replicas: int, horizon: int, stride: int
) -> Results:
    cells, points = (len(envs), len(agents)), -(-horizon // stride)
    needed = (4 * len(envs) * len(agents) + 16) * replicas * points  # with room to average
    hardware.require_memory(needed, hardware.host_memory(), "the results", "Use fewer replicas.")
    return Results(
        envs,
        agents,
        rounds=np.minimum(stride * np.arange(1, points + 1), horizon),
        regret=np.zeros((*cells, replicas, points), np.float32),
        info=np.zeros((*cells, len(Info._fields)), np.int64),
        compile_seconds=np.zeros(cells),
        run_seconds=np.zeros(cells),
    )


def _store(
    results: Results,
    lock: Lock,
    env: int,
    group: np.ndarray,
    which: np.ndarray,
    replica: np.ndarray,
    regret: np.ndarray,
    info: Info,
) -> None:
    agent = group[which]
    for count, (trouble, advice) in _FATAL.items():
        for lane in np.flatnonzero(getattr(info, count)):
            raise RunError(
                f"{results.agents[agent[lane]]} {trouble} in replica {replica[lane]}{advice}"
            )
    results.regret[env, agent, replica] = np.cumsum(regret, axis=1, dtype=float)
    with lock:
        np.add.at(results.info[env], agent, np.stack(info, axis=1))
