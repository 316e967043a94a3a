"""Tables as text, JSON and CSV."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from jaxbandit.logs import ConversionLog

_FORMAT_VERSION = 1  # of the JSON, and of the tables that are saved beside it
_DEFUSED = r"regexp_replace({}::VARCHAR, '^([-+=@\t\r])', '''\1')"
_MOST_NAMED = 100  # rejected rows


def estimate(row: dict[str, Any], name: str) -> str:
    mean, se = row[f"{name}_mean"], row[f"{name}_se"]
    return f"{mean:,.1f}" + ("" if se is None else f" ± {se:,.1f}")


def log_facts(log: "ConversionLog") -> dict[str, Any]:
    """The as-of time, the horizon, the counts and the first rejected rows."""
    rejected = records(log.rejected[:_MOST_NAMED])
    return {"format_version": _FORMAT_VERSION, **log.facts(), "rejected": rejected}


def records(table: "pd.DataFrame") -> list[dict[Any, Any]]:
    """An object for each row. JSON has no infinity or NaN, so those are None."""
    return [
        {key: None if _not_finite(value) else value for key, value in row.items()}
        for row in table.to_dict("records")
    ]


def _not_finite(value: Any) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def write_csv(table: "pd.DataFrame", path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    import duckdb  # many times faster than pandas at this

    from jaxbandit.logs.reading.files import connect

    def cell(name: Any) -> str:
        forms = {"M": "{}::TIMESTAMP", "O": _DEFUSED}
        return forms.get(table[name].dtype.kind, "{}").format(f'"{name}"') + f' AS "{name}"'

    with connect() as database:
        cells = database.from_df(table).select(", ".join(map(cell, table)))
        try:
            cells.write_csv(str(path.resolve()))
        except duckdb.IOException as error:
            raise OSError(f"cannot write {path}: {error}") from error
