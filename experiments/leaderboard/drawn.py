"""Campaigns drawn at random, and the regret that release 0.1.0's agents had in them.

`released.csv` holds that, so that none of their code need stay. To write it again, run this file
with the package of the commit that added `random_campaigns`, which still had those agents.
"""

import csv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxbandit as jb
from jaxbandit.cli.specs import parse
from jaxbandit.core.settings import in_32_bits
from jaxbandit.simulation.hardware import cores

SEED, COUNT, REPLICAS = 20270104, 210, 6  # nothing was tuned on this seed
TICKS, BATCH = (120, 480), 1000
RECORD = Path(__file__).with_name("released.csv")
RIVALS = [
    "conversion-ts",
    "conversion-ts:alarm=1000",
    "naive-ts",
    "naive-ts:half_life=20",
    "wait-ts:ticks=3",
    "wait-ts:ticks=30",
]


@jax.jit
def _replica(number: int, agent: jb.Agent, env: jb.Environment) -> jax.Array:
    run = jb.simulate(jax.random.fold_in(jax.random.key(0), number), agent, env, TICKS[-1], BATCH)
    return run.regret[np.array(TICKS) - 1]


def regrets(agent: jb.Agent, worlds: list[Any], replicas: int = REPLICAS) -> np.ndarray:
    """[worlds, ticks] mean regret. Every agent meets the same replicas."""

    def in_world(number: int) -> np.ndarray:
        given = jax.tree.map(lambda a: in_32_bits(np.asarray(a)), (agent, worlds[number].env))
        return np.mean([_replica(1000 * number + r, *given) for r in range(replicas)], axis=0)

    with ThreadPoolExecutor(cores()) as pool:
        return np.array(list(pool.map(in_world, range(len(worlds)))))


def released() -> np.ndarray:
    """[rivals, worlds, ticks]"""
    with RECORD.open(newline="") as file:
        table = np.float64([row[1:] for row in list(csv.reader(file))[1:]])
    return table.reshape(COUNT, len(RIVALS), len(TICKS)).swapaxes(0, 1)


if __name__ == "__main__":
    worlds = jb.envs.random_campaigns(COUNT, SEED)
    table = np.hstack([regrets(parse("agent", spec), worlds) for spec in RIVALS])
    with RECORD.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["family", *(f"{spec} at {tick}" for spec in RIVALS for tick in TICKS)])
        for world, row in zip(worlds, table, strict=True):
            writer.writerow([world.family, *(f"{regret:.5g}" for regret in row)])
