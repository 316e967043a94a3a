"""The runs behind `experiments.paper_claims`, and the paired tests on them."""

import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

import jaxbandit as jb
from jaxbandit.paper import figures
from jaxbandit.simulation.labels import label_of

POINTS = 20
MARGIN = 0.1  # of the larger regret: differences inside it count as "about equal"


class World(NamedTuple):
    delay: object
    theta: str = "fixed"
    horizon: int = 3000

    def __str__(self) -> str:
        return label_of(self.delay) + (", random theta" if self.theta == "random" else "")


@dataclass(frozen=True)
class Runs:
    """Each is made when first needed, and then kept in a folder."""

    folder: Path
    replicas: int
    make: bool = True  # or else give NaN for a run that is not there
    used: set = field(default_factory=set)

    def regret(self, agent: jb.Agent, world: World) -> np.ndarray:
        """[replicas, POINTS]. All runs share a seed, so any two are paired."""
        name = f"{world} {label_of(agent)} {world.horizon}x{self.replicas}"
        path = self.folder / (re.sub(r"[^\w.=]+", "-", name) + ".npz")
        self.used.add((agent, world))
        if not path.exists():
            if not self.make:
                return np.full((self.replicas, POINTS), np.nan)
            print(name, file=sys.stderr)
            env, progress = figures.world(world.delay, world.theta), path.with_suffix("")
            sizes = {"replicas": self.replicas, "points": POINTS}
            jb.sweep(agent, env, world.horizon, **sizes, checkpoint=progress).save(path)
            shutil.rmtree(progress)
        return jb.Results.load(path).regret[0, 0].astype(float)


class Interval(NamedTuple):
    """Of 95%, for a mean."""

    mean: float
    radius: float

    @staticmethod
    def of(values: np.ndarray) -> "Interval":
        return Interval(values.mean(), 1.96 * values.std(ddof=1) / len(values) ** 0.5)

    def __format__(self, sign: str) -> str:
        return "not run" if np.isnan(self.mean) else f"{self.mean:{sign}.1f} ± {self.radius:.1f}"


def holds(first: np.ndarray, relation: str, second: np.ndarray) -> bool | None:
    """Whether `first` is "<", ">" or "≈" `second`. None if the interval allows either answer."""
    mean, radius = Interval.of(first - second)
    if relation == "≈":
        slack = MARGIN * max(first.mean(), second.mean()) - abs(mean)
    else:
        slack = {"<": -mean, ">": mean}[relation]
    return None if abs(slack) < radius else bool(slack > 0)


def verdict(outcomes: list[bool | None]) -> str:
    if not outcomes:
        return "Not run"
    if all(outcomes):
        return "Holds"
    if any(outcomes):
        return "In part"
    return "Fails" if False in outcomes else "Not shown"
