"""`jaxbandit run`."""

import csv
import json
import math
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

import jaxbandit as jb
from jaxbandit.cli.log_options import AsJson
from jaxbandit.cli.mistakes import mistakes_as_messages, require_writable
from jaxbandit.cli.output import estimate

_FOR_VALUES = ["kernel-minmax", "kernel-minavg", "kernel-ucb", "greedy", "random"]
_FOR_FEATURES = [
    "conversion-ts",
    "bootstrap-lin-ts",
    "otf-lin-ucb",
    "otf-lin-ts",
    "greedy",
    "random",
]
_FOR_ARMS = ["conversion-ts", "naive-ts", "wait-ts", "random"]
_FORMAT_VERSION = 1  # of summary.json, and of the regret.csv beside it


def run(
    env: Annotated[str, typer.Option(metavar="SPEC", help="The environment.")] = "linear",
    delay: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SPEC",
            help="The law of the delays, criteo by default. Repeat it for a campaign's arms.",
        ),
    ] = None,
    window: Annotated[
        int | None, typer.Option(metavar="TICKS", help="Never show later conversions.")
    ] = None,
    agent: Annotated[
        list[str] | None, typer.Option(metavar="SPEC", help="Repeat it to compare. Default: a few.")
    ] = None,
    horizon: Annotated[int, typer.Option(metavar="ROUNDS", help="The length of a run.")] = 3000,
    batch: Annotated[int, typer.Option(metavar="N", help="Requests in each round.")] = 1,
    replicas: Annotated[int, typer.Option(metavar="N", help="Runs of each agent.")] = 20,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds every draw.")] = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: a new folder in results/.")
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save progress here, and resume from it.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare agents in a simulated world. `jaxbandit list` shows what a SPEC can be."""
    from jaxbandit.cli.specs import parse
    from jaxbandit.simulation.hardware import device_name
    from jaxbandit.simulation.labels import distinct

    sizes = {"horizon": horizon, "batch": batch, "replicas": replicas, "seed": seed}
    laws = delay or ["criteo"]
    spelled = "/".join(laws)
    title = f"{env}, {spelled} delays" + ("" if window is None else f", window {window}")
    with mistakes_as_messages():
        censoring = {} if window is None else {"window": window}
        first, *more = (parse("delay", law) for law in laws)
        world = parse("environment", env, delay=(first, *more) if more else first, **censoring)
        specs = agent or _suited_to(world.spec(1, 1))
        agents = dict(zip(distinct(specs), (parse("agent", spec) for spec in specs), strict=True))
        require_writable(out or Path("results"))
        results = jb.sweep(agents, {title: world}, checkpoint=checkpoint, **sizes)  # type: ignore[arg-type]

        settings = {
            "env": env,
            "delay": spelled,
            "window": window,
            **sizes,
            "device": device_name(),
        }
        report = {"format_version": _FORMAT_VERSION, **settings, "results": _rows(results)}
        if as_json:
            typer.echo(json.dumps(report))
        else:
            Console().print(_table(report, title))
        folder = _save(results, report, out)
    typer.echo(f"Saved regret.png, regret.csv and summary.json in {folder}", err=True)


def _suited_to(spec: "jb.Spec") -> list[str]:
    if spec.rewards != "conversions":
        return _FOR_VALUES
    return _FOR_FEATURES if spec.arm_dim else _FOR_ARMS


def _rows(results: "jb.Results") -> list[dict[str, Any]]:
    """The summary with each agent's paired gap to the best. JSON has no NaN, so that is None."""
    rows = results.summary()
    best = min(rows, key=lambda row: row["regret_mean"])["agent"]
    for row in rows:
        gap = results.difference(row["agent"], best)
        row.update(gap_mean=float(gap.mean[-1]), gap_se=float(gap.se[-1]))
        row.update({key: None for key in ("regret_se", "gap_se") if math.isnan(row[key])})
    return rows


def _table(report: dict[str, Any], title: str) -> Table:
    headings = ["Regret", "Gap to best", "Compile", "Run"]
    table = Table(
        Column("Agent", overflow="fold"),
        *(Column(heading, justify="right", no_wrap=True) for heading in headings),
        title=Text(title),
        caption="{replicas:,} x {horizon:,} rounds on {device}; ± 1 standard error".format(
            **report
        ),
        box=box.SIMPLE_HEAD,
    )
    for row in report["results"]:
        gap = estimate(row, "gap") if row["gap_mean"] else "best"
        seconds = f"{row['compile_seconds']:.1f} s", f"{row['run_seconds']:.2f} s"
        table.add_row(Text(row["agent"]), estimate(row, "regret"), gap, *seconds)
    return table


def _save(results: "jb.Results", report: dict[str, Any], out: Path | None) -> Path:
    folder = out or Path("results", f"{datetime.now():%Y%m%d-%H%M%S-%f}")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "summary.json").write_text(json.dumps(report, indent=2) + "\n")
    rows = results.table()
    with (folder / "regret.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0].keys())
        writer.writeheader()
        writer.writerows(rows)
    jb.plots.regret(results).savefig(folder / "regret.png")
    return folder
