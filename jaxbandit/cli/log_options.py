"""The options that describe a log file, for every command that reads one."""

import csv
import functools
import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxbandit as jb

if TYPE_CHECKING:
    from jaxbandit.logs import ConversionLog

Level = Annotated[float, typer.Option(metavar="P", help="Of the intervals.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
_OTHER, _SPELLING = "Other layouts", "How the file is written"


def _option(metavar: str, help: str, panel: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


@dataclass(frozen=True)
class LogFile:
    """The arguments of `logs.read`."""

    source: Annotated[
        Path, typer.Argument(metavar="FILE", help="CSV, Excel, JSON Lines, Parquet or a store.")
    ]
    start: Annotated[str | None, _option("COL", "When each row began, such as its click.")] = None
    converted: Annotated[str | None, _option("COL", "When it converted, if it has.")] = None
    as_of: Annotated[
        str | None, _option("TIME", "Use nothing later. Default: as far as conversions are in.")
    ] = None
    within: Annotated[
        str | None, _option("DURATION", "The horizon, like 90d. Default: one that the log covers.")
    ] = None
    conversions: Annotated[
        Path | None, _option("FILE", "A second file, with --converted and --id.", _OTHER)
    ] = None
    id: Annotated[str | None, _option("COL", "Names a row, and joins two files.", _OTHER)] = None
    attribute: Annotated[
        str | None, _option("RULE", "An order counts for its id's first or last row.", _OTHER)
    ] = None
    unmatched: Annotated[
        float, _option("SHARE", "Of conversions that may match no row. Default: 0.25.", _OTHER)
    ] = 0.25
    weight: Annotated[str | None, _option("COL", "The count behind each row.", _OTHER)] = None
    duration: Annotated[
        str | None, _option("COL", "The delay or age, in place of --converted.", _OTHER)
    ] = None
    event: Annotated[str | None, _option("COL", "Whether the row converted.", _OTHER)] = None
    layout: Annotated[
        str | None,
        _option("NAME", "criteo-conversions, criteo-attribution or criteo-search.", _OTHER),
    ] = None
    unit: Annotated[
        str | None, _option("NAME", "What numeric times count: s, ms, h, d...", _SPELLING)
    ] = None
    date_order: Annotated[
        str | None, _option("ORDER", "dmy, mdy or ymd, for dates like 03/04/2026.", _SPELLING)
    ] = None
    decimal: Annotated[
        str | None, _option("MARK", "A point or a comma, for numbers like 1,234.", _SPELLING)
    ] = None
    missing: Annotated[
        list[str] | None, _option("TEXT", "Stands for no value. May be repeated.", _SPELLING)
    ] = None
    encoding: Annotated[str | None, _option("NAME", "If not Unicode: cp1252...", _SPELLING)] = None

    def read(self, **more: Any) -> "ConversionLog":
        return jb.logs.read(**asdict(self), **more)


def column_names(listed: str | None) -> list[str]:
    """Between commas, or in double quotes if a name has one."""
    names = next(csv.reader([listed or ""], skipinitialspace=True))
    return [name.strip() for name in names if name.strip()]


def reads_a_log(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `LogFile`, which it gets as its first argument."""
    shared = inspect.signature(LogFile).parameters
    _, *own = inspect.signature(command).parameters.values()
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*shared.values(), *own)]

    @functools.wraps(command, assigned=("__module__", "__name__", "__doc__"))
    def with_options(**options: Any) -> None:
        command(LogFile(**{name: options.pop(name) for name in shared}), **options)

    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return with_options
