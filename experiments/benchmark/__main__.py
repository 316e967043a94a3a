"""The tables of docs/benchmarks.md, on whichever device is present.

python -m experiments.benchmark [PART]...
"""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Annotated

import typer

from experiments.benchmark.parts import PARTS, run_part


def main(parts: Annotated[list[str] | None, typer.Argument(help=", ".join(PARTS))] = None) -> None:
    for number, part in enumerate(parts or PARTS):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(run_part, part, first=not number).result()


if __name__ == "__main__":
    typer.run(main)
