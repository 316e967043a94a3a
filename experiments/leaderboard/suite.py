"""The worlds of the leaderboard, and the settings that each rival may choose from."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxbandit as jb
from jaxbandit.cli.specs import parse
from jaxbandit.envs import Campaign

SEED = 2027  # nothing was tuned on it


class World(NamedTuple):
    name: str
    env: Any
    horizon: int
    batch: int
    replicas: int


def campaign(name: str, replicas: int = 100, batch: int = 2000, **settings: Any) -> World:
    return World(name, Campaign(**settings), 90, batch, replicas)


def campaigns() -> list[World]:
    return [
        campaign("static", 400),
        campaign("rotating", rotate=3),
        campaign("arm delays", 400, delay_spread=0.8),
        campaign("drift", drift=0.1),
        campaign("abrupt change", change=30),
        campaign("small", 48, 100, rate=0.2),
        campaign("small, arm delays", 48, 100, rate=0.2, delay_spread=0.8),
        campaign("small, users", 48, 100, rate=0.2, features=2),
    ]


def linear_worlds() -> list[World]:
    laws = "geometric:500 fixed:750 uniform:150,300 pareto:0.2 packet-loss:0.75 student:1,500"
    laws += " weibull:200,0.6 lognormal:5,1.5 criteo"
    return [
        World(law, jb.envs.Linear(theta="random", delay=_tabulated(law)), 3000, 1, 48)
        for law in laws.split()
    ]


def _tabulated(law: str) -> jb.envs.Empirical:
    """As tables of draws, all laws share one compiled program."""
    return jb.envs.Empirical(np.asarray(parse("delay", law).sample(jax.random.key(0), 2**16)))


def other_worlds(table: Path | None) -> list[World]:
    worlds = [World("logistic", jb.envs.Logistic(delay=jb.envs.Geometric(30)), 300, 10, 48)]
    if table:
        env = jb.envs.Dataset(*jb.logs.read_table(table), rewards="conversions")
        worlds.append(World(table.stem, env, 3000, 1, 12))
    return worlds


def _each(spec: str, *values: Any) -> list[str]:
    return [spec.format(value) for value in values]


WAITS = _each("wait-ts:ticks={}", 0, 1, 3, 7)
FOR_ARMS = {
    "naive-ts": ["naive-ts"],
    "wait-ts": WAITS,
    "wait-ts, late ones too": _each("wait-ts:ticks={},late=count", 1, 3),
    "d-ts": ["d-ts:members=64"],
    "delayed-ucb": _each("delayed-ucb:exploration={}", 0.03, 0.1, 0.3),
    "patient-bandits": _each("patient-bandits:exploration={}", 0.003, 0.01, 0.05),
    "partial-likelihood-ts": _each("partial-likelihood-ts:exploration={}", 0.5, 1, 2),
}
BOOTSTRAP_BY_ARM = {"bootstrap-ts": ["bootstrap-ts:conversion=per-arm"]}
FOR_FEATURES = {
    "naive-ts": ["naive-ts"],
    "wait-ts": _each("wait-ts:ticks={},late=count", 30, 300),
    "greedy": ["greedy"],
    "otf-lin-ucb": _each("otf-lin-ucb:m={}", 500, 2000),
    "otf-lin-ts": _each("otf-lin-ts:m={}", 500, 2000),
    "random": ["random"],
}
BOOTSTRAPS = {"bootstrap-lin-ts": ["bootstrap-lin-ts"], "ensemble-ts": ["ensemble-ts"]}
