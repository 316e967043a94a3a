"""Sets our regrets in the paper's world beside others': python -m experiments.fidelity"""

import math
from typing import NamedTuple

import numpy as np
import typer

import jaxbandit as jb
from jaxbandit.agents import BootstrapLinTS, Greedy, OTFLinTS, OTFLinUCB, Random
from jaxbandit.simulation.labels import label_of


class Reference(NamedTuple):
    """Regret at T=3000 with geometric delays, as measured with other code."""

    agent: jb.Agent
    mean_delay: int
    regret: float
    se: float | None  # None where none was recorded
    runs: int
    source: str


AUTHORS, PROTOTYPE = "authors' code", "independent prototype"
REFERENCES = [
    Reference(BootstrapLinTS(), 100, 51, 3, 3, AUTHORS),
    Reference(BootstrapLinTS(), 100, 49.7, 1.1, 40, PROTOTYPE),
    Reference(BootstrapLinTS(), 500, 94, None, 1, AUTHORS),
    Reference(BootstrapLinTS(), 500, 92.1, 1.8, 40, PROTOTYPE),
    Reference(BootstrapLinTS(), 1000, 118.6, 1.3, 40, PROTOTYPE),
    Reference(BootstrapLinTS(m=500), 500, 123.5, 2.7, 40, PROTOTYPE),
    Reference(OTFLinUCB(m=100), 100, 110, 8, 20, AUTHORS),
    Reference(OTFLinUCB(m=100), 500, 293, 13, 20, AUTHORS),
    Reference(OTFLinUCB(m=500), 100, 110, 2, 20, AUTHORS),
    Reference(OTFLinUCB(m=500), 500, 140, 3, 20, AUTHORS),
    Reference(OTFLinTS(m=500), 100, 134.6, 0.6, 20, AUTHORS),
    Reference(Greedy(m=500), 100, 48, None, 40, PROTOTYPE),
    Reference(Random(), 100, 264, None, 40, PROTOTYPE),
]


def final_regrets(agent: jb.Agent, mean_delay: int, replicas: int, theta: str = "fixed"):
    env = jb.envs.Linear(theta=theta, delay=jb.envs.Geometric(mean_delay))
    return jb.sweep(agent, env, replicas=replicas, progress=False).regret[0, 0, :, -1]


def z_score(regrets: np.ndarray, reference: Reference) -> float:
    """The gap in standard errors. Our spread stands in for one that was not recorded."""
    spread = regrets.std(ddof=1)
    theirs = reference.se or spread / math.sqrt(reference.runs)
    return (regrets.mean() - reference.regret) / math.hypot(theirs, spread / len(regrets) ** 0.5)


def main(replicas: int = 200) -> None:
    def estimate(regrets: np.ndarray) -> str:
        return f"{regrets.mean():.1f} ± {regrets.std(ddof=1) / replicas**0.5:.1f}"

    print("| Agent | Mean delay | Ours | Reference | z | Ours, random theta |")
    print("|---|---|---|---|---|---|")
    measured = {}
    for row in REFERENCES:
        if row[:2] not in measured:
            measured[row[:2]] = [final_regrets(*row[:2], replicas, t) for t in ("fixed", "random")]
        fixed, random = measured[row[:2]]
        theirs = f"{row.regret}{f' ± {row.se}' if row.se else ''} ({row.source}, n={row.runs})"
        cells = estimate(fixed), theirs, f"{z_score(fixed, row):+.1f}", estimate(random)
        print(f"| `{label_of(row.agent)}` | {row.mean_delay} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
