"""The peak memory of very wide and very long sweeps: python -m experiments.memory

Each runs in a process of its own, and the peak is the whole process's resident memory.
"""

import multiprocessing
import resource
import sys
import tempfile
from pathlib import Path

import typer

import jaxbandit as jb


def wide(folder: str) -> jb.Results:
    env = jb.envs.Linear(delay=jb.envs.Geometric(100))
    return jb.sweep(jb.agents.Greedy(), env, 1000, replicas=100_000, checkpoint=folder)


def long(folder: str, window: int | None = None) -> jb.Results:
    env = jb.envs.Linear(delay=jb.envs.Geometric(100), window=window)
    saving = {"checkpoint": folder, "checkpoint_every": 3}
    return jb.sweep(jb.agents.OTFLinUCB(), env, 10_000_000, replicas=1, **saving)


def measure(name: str, job, *arguments) -> None:
    [row] = job(*arguments).summary()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    print(f"| {name} | {row['regret_mean']:.1f} | {peak / 1e9:.2f} GB |", flush=True)


def launch(*arguments) -> multiprocessing.process.BaseProcess:
    process = multiprocessing.get_context("spawn").Process(target=measure, args=arguments)
    process.start()
    return process


def main(with_wide: bool = True) -> None:
    print("| Sweep | Regret | Peak memory |\n|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        launch("OTFLinUCB, one replica of 10 million rounds", long, f"{folder}/long").join()
        victim = launch("(it ended before it could be killed)", long, f"{folder}/killed")
        while victim.is_alive() and not any(Path(folder).glob("killed/state-*")):
            victim.join(0.1)
        victim.kill()
        victim.join()
        launch("the same, resumed after a kill", long, f"{folder}/killed").join()
        launch("the same, with a window of 500", long, f"{folder}/window", 500).join()
        if with_wide:
            launch("Greedy, 100,000 replicas of 1,000 rounds", wide, f"{folder}/wide").join()


if __name__ == "__main__":
    typer.run(main)
