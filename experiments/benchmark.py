"""Times the agents on whichever device is present: python -m experiments.benchmark"""

import time
from typing import Annotated, Any, NamedTuple

import jax
import typer
from threadpoolctl import threadpool_limits

import jaxbandit as jb
from experiments import plain_bootstrap
from jaxbandit.cli.specs import parse
from jaxbandit.core.lanes import on_cpu
from jaxbandit.simulation.hardware import cores, device_name

PAPER = jb.envs.Linear(delay=jb.envs.Geometric(100))
LOGISTIC = jb.envs.Logistic(delay=PAPER.delay)
LIGHT = [jb.agents.OTFLinUCB(), jb.agents.OTFLinTS(), jb.agents.Greedy()]


class Timing(NamedTuple):
    compile: float
    wall: float
    cpu: float  # of the whole process, so work on any thread counts


def timed(agent: jb.Agent, env: jb.Environment = PAPER, repeats: int = 3, **sizes: Any) -> Timing:
    """The median of some warm sweeps, after one that compiles."""
    compile_seconds = jb.sweep(agent, env, progress=False, **sizes).compile_seconds.sum()
    timings = []
    for seed in range(1, repeats + 1):
        began = time.process_time()
        results = jb.sweep(agent, env, seed=seed, progress=False, **sizes)
        cpu = time.process_time() - began
        timings.append(Timing(compile_seconds, results.run_seconds.sum(), cpu))
    return sorted(timings)[repeats // 2]


def show(job: str, result: str, compile_seconds: float | None = None) -> None:
    compiled = "" if compile_seconds is None else f"{compile_seconds:.1f} s"
    print(f"| {job} | {result} | {compiled} |", flush=True)


def through_jit() -> Timing:
    """One replica of `simulate` inside the caller's own jit."""
    run = jax.jit(lambda key: jb.simulate(key, jb.agents.BootstrapLinTS(), PAPER, 3000).regret)
    began = time.perf_counter()
    compiled = run.lower(jax.random.key(0)).compile()
    compile_seconds, timings = time.perf_counter() - began, []
    for seed in range(5):
        began, cpu = time.perf_counter(), time.process_time()
        compiled(jax.random.key(seed)).block_until_ready()
        wall, cpu = time.perf_counter() - began, time.process_time() - cpu
        timings.append(Timing(compile_seconds, wall, cpu))
    return sorted(timings)[2]


def any_pair(replicas: int, specs: list[str]) -> None:
    """BootstrapTS in the logistic world, on one core or one accelerator."""
    for spec in specs:
        run = timed(parse("agent", spec), LOGISTIC, repeats=1, replicas=replicas, workers=1)
        show(
            f"`{spec}`, {replicas:,} replicas",
            f"{run.wall / replicas:.4f} s a replica",
            run.compile,
        )


def on_cores() -> float:
    """The CPU's table. Returns BootstrapLinTS's seconds a replica."""
    agent, replicas = jb.agents.BootstrapLinTS(), 10 * cores()
    one = timed(agent, replicas=replicas, workers=1)
    show("BootstrapLinTS, one core", f"{one.cpu / replicas:.3f} CPU-s a replica", one.compile)
    every = timed(agent, replicas=replicas)
    show(f"BootstrapLinTS, {cores()} cores", f"{one.wall / every.wall:.2f} times one core")
    inside = through_jit()
    result = f"{inside.wall:.3f} s, {inside.cpu:.3f} CPU-s"
    show("BootstrapLinTS, `simulate` in your own `jit`", result, inside.compile)
    for job, env, horizon in [
        ("mean delay 1,000", jb.envs.Linear(delay=jb.envs.Geometric(1000)), 3000),
        ("Criteo, window 2,000, T=10,000", jb.envs.Linear(window=2000), 10_000),
        ("d=20, K=50", jb.envs.Linear(dim=20, arms=50, delay=PAPER.delay), 3000),
    ]:
        other = timed(agent, env, repeats=1, horizon=horizon, replicas=2, workers=1)
        show(f"BootstrapLinTS, {job}", f"{other.cpu / 2:.2f} CPU-s a replica", other.compile)
    others = ["delay=weibull", "delay=cox", "conversion=linear,delay=kaplan-meier"]
    any_pair(4, ["bootstrap-ts", *(f"bootstrap-ts:{settings}" for settings in others)])
    for agent in LIGHT:
        for horizon, batch, count in [(3000, 1, 200), (100_000, 1, 20), (100, 1000, 20)]:
            light = timed(agent, horizon=horizon, batch=batch, replicas=count, workers=1)
            rate = f"{horizon * batch * count / light.cpu / 1e6:.2f} million decisions a CPU-s"
            show(f"{type(agent).__name__}, T={horizon:,}, batch {batch:,}", rate, light.compile)
    return one.cpu / replicas


def on_accelerator() -> float:
    """The accelerator's table. Returns BootstrapLinTS's seconds a replica."""
    for replicas in (20, 1024):
        heavy = timed(jb.agents.BootstrapLinTS(), replicas=replicas, repeats=1)
        show(f"BootstrapLinTS, {replicas:,} replicas", f"{heavy.wall:.2f} s", heavy.compile)
    any_pair(1024, ["bootstrap-ts"])
    for agent in LIGHT:
        light = timed(agent, replicas=32_768, repeats=1)
        rate = f"{32_768 * 3000 / light.wall / 1e6:.0f} million decisions a second"
        show(f"{type(agent).__name__}, 32,768 replicas", rate, light.compile)
    return heavy.wall / replicas


def main(
    baseline_every: Annotated[
        int, typer.Option(min=1, help="Time the baseline on every Nth round. 1 takes minutes.")
    ] = 30,
) -> None:
    """Unless a row says otherwise: d=5, K=10, T=3,000, geometric delays of mean 100."""
    print(f"jax {jax.__version__} on {device_name()}\n\n| Job | Warm | Compile |\n|---|---|---|")
    ours = on_cores() if on_cpu() else on_accelerator()
    with threadpool_limits(1):
        regret, plain = plain_bootstrap.run(seed=0, horizon=3000, refit_every=baseline_every)
    note = f"regret {regret:.0f}" if baseline_every == 1 else f"from 1 round in {baseline_every}"
    result = f"{plain:.0f} CPU-s a replica: {plain / ours:,.0f} times ours"
    show(f"lifelines and scikit-learn ({note})", result)


if __name__ == "__main__":
    typer.run(main)
