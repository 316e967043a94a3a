"""Tables as JSON and as CSV."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from jaxbandit.logs import ConversionLog

_MOST_NAMED = 100  # rejected rows


def log_facts(log: "ConversionLog") -> dict[str, Any]:
    """The as-of time, the horizon, the counts and the first rejected rows."""
    return {**log.facts(), "rejected": records(log.rejected[:_MOST_NAMED])}


def records(table: "pd.DataFrame") -> list[dict[Any, Any]]:
    """An object for each row. JSON has no infinity, so that is None."""
    return [
        {key: None if value == math.inf else value for key, value in row.items()}
        for row in table.to_dict("records")
    ]


def write_csv(table: "pd.DataFrame", path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    import duckdb  # many times faster than pandas at this

    def cell(name: Any) -> str:
        if table[name].dtype.kind != "O":
            return (
                f'"{name}"'
                + ("::TIMESTAMP" if table[name].dtype.kind == "M" else "")
                + f' AS "{name}"'
            )
        return rf"""regexp_replace("{name}"::VARCHAR, '^([-+=@\t\r])', '''\1') AS "{name}" """

    with duckdb.connect() as database:
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        try:
            database.from_df(table).select(", ".join(map(cell, table))).write_csv(
                str(path.resolve())
            )
        except duckdb.IOException as error:
            raise OSError(f"cannot write {path}: {error}") from error
