"""`jaxbandit allocate`."""

import json
from dataclasses import asdict
from typing import Annotated, Any

import typer

import jaxbandit as jb
from jaxbandit.cli.log_options import AsJson, Level, LogFile, reads_a_log
from jaxbandit.cli.mistakes import mistakes_as_messages
from jaxbandit.cli.output import log_facts, records


@reads_a_log
def allocate(
    file: LogFile,
    arm: Annotated[str | None, typer.Option(metavar="COL", help="Which arm each row got.")] = None,
    among: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="An arm on offer, old or new. Repeat it. Default: all."),
    ] = None,
    half_life: Annotated[
        str | None, typer.Option(metavar="DURATION", help="A row of this age counts half.")
    ] = None,
    level: Level = 0.95,
    as_json: AsJson = False,
) -> None:
    """Split the next traffic among a log's arms, by conversion-ts."""
    with mistakes_as_messages(arguments_are_options=True):
        choice: dict[str, Any] = {"among": among or None, "half_life": half_life, "level": level}
        split = jb.logs.allocate(arm=arm, **choice, **asdict(file))
    log = split.log
    if as_json:
        typer.echo(repr(log), err=True)
        facts = {"level": level, "forgot_before": log.clock.for_json(split.forgot_before)}
        typer.echo(json.dumps({**log_facts(log), **facts, "arms": records(split.arms)}))
    else:
        typer.echo(repr(split))
