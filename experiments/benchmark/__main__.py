"""The tables of docs/benchmarks.md, on whichever device is present.

python -m experiments.benchmark [PART]...
"""

from typing import Annotated

import jax
import typer
from threadpoolctl import threadpool_limits

from experiments.benchmark import commands, fits, live, serving, simulations
from experiments.benchmark.timing import heading
from jaxbandit.simulation.hardware import cores, device_name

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


def main(parts: Annotated[list[str] | None, typer.Argument(help=", ".join(PARTS))] = None) -> None:
    print(f"jax {jax.__version__} on {device_name()}")
    heading("Job", "Time", "Compile", "Fastest peer", "Times faster")
    with threadpool_limits(cores()):
        for part in parts or PARTS:
            PARTS[part]()


if __name__ == "__main__":
    typer.run(main)
