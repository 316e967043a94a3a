"""The benchmark's parts. Each gets a process of its own."""

import os
import sys

import jax
from threadpoolctl import threadpool_limits

from experiments.benchmark import commands, fits, live, serving, simulations
from experiments.benchmark.timing import heading
from jaxbandit.simulation.hardware import cores

PARTS = {
    "papers": simulations.papers_agents,
    "conversion-ts": simulations.conversion_ts,
    "select": serving.one_select,
    "serving": serving.choose_and_learn,
    "fits": fits.beside_peers,
    "large-fits": fits.at_scale,
    "live": live.stores,
    "commands": commands.everyday,
    "reproduce": commands.reproduce,
    "agents": simulations.every_agent,
}
# Races are core for core. With more, small jobs lose time between threads.
_ON_ONE_CORE = ("papers", "conversion-ts", "serving", "fits", "agents")


def run_part(part: str, first: bool) -> None:
    if part in _ON_ONE_CORE and sys.platform == "linux":
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # before JAX makes its threads
    if first:
        print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
        heading("Job", "Time", "Compile", "Fastest peer", "Times faster")
    with threadpool_limits(cores()):
        PARTS[part]()
