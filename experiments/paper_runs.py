"""The runs behind `experiments.paper_claims`, each made when first needed and then kept."""

import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

import jaxbandit as jb
from jaxbandit.simulation.labels import label_of

POINTS = 20


class World(NamedTuple):
    delay: object
    theta: str = "fixed"
    horizon: int = 3000

    def __str__(self) -> str:
        return label_of(self.delay) + (", random theta" if self.theta == "random" else "")


@dataclass(frozen=True)
class Runs:
    folder: Path
    replicas: int

    def regret(self, agent: jb.Agent, world: World) -> np.ndarray:
        """[replicas, POINTS]. All runs share a seed, so any two are paired."""
        name = f"{world} {label_of(agent)} {world.horizon}x{self.replicas}"
        path = self.folder / (re.sub(r"[^\w.=]+", "-", name) + ".npz")
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            env = jb.envs.Linear(theta=world.theta, delay=jb.envs.interchangeable(world.delay))
            began = time.process_time()
            sizes = {"replicas": self.replicas, "points": POINTS}
            jb.sweep(agent, env, world.horizon, **sizes, progress=False).save(path)
            print(f"{name}: {time.process_time() - began:.1f} CPU-s", file=sys.stderr, flush=True)
        return jb.Results.load(path).regret[0, 0].astype(float)
