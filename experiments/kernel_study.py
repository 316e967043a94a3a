"""Do pseudo-labels help? python -m experiments.kernel_study [--table FILE]"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

import jaxbandit as jb
from jaxbandit.agents import GPBUCB, GPUCBSDF, KernelMinAvg, KernelMinMax, KernelUCB
from jaxbandit.envs import Uniform

HORIZON = 500
AGENTS = {
    "KernelUCB": KernelUCB,
    "GP-BUCB": GPBUCB,
    "MinAvg": KernelMinAvg,
    "MinMax": KernelMinMax,
    "GP-UCB-SDF": GPUCBSDF,
}


def row(
    title: str, env: Any, replicas: int, samples: int = 32, bound: float = 1, **settings: Any
) -> None:
    """KernelUCB's regret, and each other agent's paired gap to it, with 95% intervals."""
    sampled = {"samples": samples, **settings}
    agents = {name: cls(**(sampled if "Min" in name else settings)) for name, cls in AGENTS.items()}
    agents["GP-UCB-SDF"] = replace(agents["GP-UCB-SDF"], bound=bound)
    results = jb.sweep(agents, env, HORIZON, replicas=replicas, progress=False)
    first, *others = agents
    curves = [
        ("", results.curve(first)),
        *(("+", results.difference(name, first)) for name in others),
    ]
    cells = (f"{curve.mean[-1]:{sign}.1f} ± {1.96 * curve.se[-1]:.1f}" for sign, curve in curves)
    print(f"| {title} |", " | ".join(cells), "|", flush=True)


def study(name: str, world: Any, noises: list[float], replicas: int) -> None:
    print(f"\n| {name} |", " | ".join(AGENTS), "|\n" + "|---" * (len(AGENTS) + 1) + "|")
    for longest in (10, 100, 300):
        row(f"delays up to {longest}", replace(world, delay=Uniform(1, longest + 1)), replicas)
    for noise in noises:
        row(f"noise {noise}", replace(world, noise=noise), replicas)
    for alpha in (0, 0.3, float(jb.agents.kernel_base.Paper().value(world.spec(HORIZON, 1)))):
        row(f"alpha {alpha:.2g}", world, replicas, alpha=alpha)
    for samples in (1, 256):
        row(f"samples {samples}", world, replicas, samples)
    row("bound 0", world, replicas, bound=0)


def main(replicas: int = 40, table: Path | None = None) -> None:
    """`table` is a CSV file with its class first and no headings, such as UCI's mushroom."""
    delay = Uniform(1, 101)
    study("Synthetic", jb.envs.Kernel(delay=delay), [0.01, 0.5], replicas)
    if table:
        study(
            table.stem,
            jb.envs.Dataset(*jb.logs.read_table(table), delay=delay),
            [0.5],
            replicas // 2,
        )


if __name__ == "__main__":
    typer.run(main)
