"""`jaxbandit fit`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxbandit as jb
from jaxbandit.cli.log_options import AsJson, Level, LogFile, column_names, reads_a_log
from jaxbandit.cli.mistakes import mistakes_as_messages, require_writable
from jaxbandit.cli.output import log_facts, records, write_csv

if TYPE_CHECKING:
    from jaxbandit.logs import Report


@reads_a_log
def fit(
    file: LogFile,
    by: Annotated[
        str | None, typer.Option(metavar="A,B", help="A rate for each value of these columns.")
    ] = None,
    features: Annotated[
        str, typer.Option(metavar="A,B", help="Columns whose effects to estimate.")
    ] = "",
    categorical: Annotated[
        str, typer.Option(metavar="A,B", help="Features whose numbers are only names.")
    ] = "",
    backtest: Annotated[
        str | None, typer.Option(metavar="TIME", help="Check the forecast of this earlier time.")
    ] = None,
    level: Level = 0.95,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the scores, tables and plots here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Estimate a log's conversion rates as they will be once the stragglers have arrived."""
    with mistakes_as_messages(arguments_are_options=True):
        if out:
            require_writable(out)
        lists = {"by": by, "features": features, "categorical": categorical}
        log = file.read(**{name: column_names(listed) for name, listed in lists.items()})
        report = jb.logs.fit(log, backtest=backtest, level=level)
        if as_json:
            typer.echo(repr(log), err=True)
        typer.echo(json.dumps(_summary(report)) if as_json else repr(report))
        if out:
            saved = _save(report, out, [file.source, file.conversions])
            typer.echo(f"Saved {', '.join(saved)} in {out}", err=True)


def _summary(report: "Report") -> dict[str, Any]:
    summary = {
        **log_facts(report.log),
        "level": report.level,
        "overall": records(report.overall.to_frame().T)[0],
        "groups": records(report.groups),
    }
    if report.effects is not None:
        summary["effects"] = records(report.effects)
    if report.backtest is not None:
        *groups, overall = records(report.backtest)
        as_of = report.log.clock.for_json(report.backtest_as_of)
        summary["backtest"] = {"as_of": as_of, "overall": overall, "groups": groups}
    return summary


def _save(report: "Report", folder: Path, inputs: list[Path | None]) -> list[str]:
    dated, pending = report.log.as_of is not None, report.pending.reset_index()
    if report.log.clock.dates:
        pending["age"] = pending["age"].dt.total_seconds() / 86_400
    tables = {
        "groups.csv": report.groups,
        "pending.csv": pending.rename(
            columns={"age": "age_days"} if report.log.clock.dates else {}
        ),
        "rejected.csv": report.rejected,
        "cohorts.csv": report.cohorts if dated else None,
        "effects.csv": report.effects,
        "backtest.csv": report.backtest,
    }
    figures = {"delays.png": jb.plots.delays} | ({"cohorts.png": jb.plots.cohorts} if dated else {})
    for path in (folder / name for name in tables):
        if path.exists() and any(given and path.samefile(given.expanduser()) for given in inputs):
            raise jb.SettingError(f"saving would overwrite the log {path}: give another --out")

    folder.mkdir(parents=True, exist_ok=True)
    for name in _saved_before(folder):
        (folder / name).unlink(missing_ok=True)
    (folder / "summary.json").write_text(json.dumps(_summary(report), indent=2) + "\n")
    for name, table in tables.items():
        if table is not None:
            write_csv(table, folder / name)
    for name, draw in figures.items():
        draw(report).savefig(folder / name)
    return ["summary.json", *(name for name in tables if tables[name] is not None), *figures]


def _saved_before(folder: Path) -> list[str]:
    """The files that not every run writes, if the summary shows that the last one did."""
    try:
        summary = dict(json.loads((folder / "summary.json").read_text()))
    except (OSError, ValueError, TypeError):
        return []
    by_key = {
        "effects": ["effects.csv"],
        "backtest": ["backtest.csv"],
        "as_of": ["cohorts.csv", "cohorts.png"],
    }
    ours = [key for key in by_key if "format_version" in summary and summary.get(key) is not None]
    return [name for key in ours for name in by_key[key]]
