"""`jaxbandit reproduce`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from jaxbandit.cli.log_options import AsJson
from jaxbandit.cli.mistakes import mistakes_as_messages, require_writable
from jaxbandit.cli.output import estimate


def reproduce(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The same command resumes from here after a kill.")
    ] = Path("results", "paper"),
    figure: Annotated[
        list[int] | None, typer.Option(metavar="N", help="Repeat it to pick. Default: 1 to 8.")
    ] = None,
    replicas: Annotated[int, typer.Option(metavar="N", help="Runs of each setting.")] = 20,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds every draw.")] = 0,
    horizon: Annotated[
        int | None, typer.Option(metavar="ROUNDS", help="Default: the paper's, 3,000 or 10,000.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make the figures of Gigli & Stella (2024), with their numbers and a record of the run."""
    from jaxbandit import paper

    with mistakes_as_messages():
        require_writable(out)
        figures = figure or paper.FIGURES
        record = paper.reproduce(out, figures, replicas=replicas, seed=seed, horizon=horizon)
    if as_json:
        typer.echo(json.dumps(record))
    else:
        Console().print(*map(_table, record["figures"]))
    typer.echo(f"Saved the figures, regret.csv and record.json in {out}", err=True)


def _table(entry: dict[str, Any]) -> Table:
    table = Table(
        Column("Regret at round {horizon:,}".format(**entry), overflow="fold"),
        *(Column(env, justify="right") for env in entry["envs"]),
        title="Figure {figure}: {title}".format(**entry),
        box=box.SIMPLE_HEAD,
    )
    for agent in entry["agents"]:
        rows = [row for row in entry["results"] if row["agent"] == agent]
        table.add_row(agent, *(estimate(row, "regret") for row in rows))
    return table
