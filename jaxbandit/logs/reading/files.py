"""Loads chosen columns of a file or a data frame into DuckDB, as text."""

import csv
import glob
import gzip
import re
import tempfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError

Source = str | Path | pd.DataFrame
MOST_ROWS, MOST_BYTES = 100_000_000, 20 * 10**9
_LONGEST_TITLE = 50  # lines
_NOT_READ = (".xlsx", ".xls", ".ods", ".zip", ".bz2", ".xz", ".zst", ".json", ".jsonl")
_BLANK = re.compile(r'(?:""|[\s,;|])*')


class Loaded(NamedTuple):
    """Describes the table `cells`, in which column `c3` holds the source's column 3, from 0."""

    name: str
    headings: list[str]
    positions: dict[str, int]  # of the columns that were asked for
    labels: Any  # of the rows: a frame's index, or their numbers as a spreadsheet shows them
    separator: str = ""


class Wanted(NamedTuple):
    """Which columns to load: each a heading or, in a file without any, a number from 1."""

    columns: Sequence[str]
    others_too: bool = False
    headings: Sequence[str] = ()  # for a file that has none
    any_of: Sequence[str] = ()  # headings that mark the header, if the file has one

    def positions(self, name: str, headings: Sequence[str]) -> dict[str, int]:
        found = {column: _position(name, headings, column) for column in self.columns}
        others = [n for n in range(len(headings)) if self.others_too and n not in found.values()]
        return found | {f"{headings[n]!r} (column {n + 1})": n for n in others}


def connect() -> duckdb.DuckDBPyConnection:
    """A quiet database in memory, which downloads nothing and keeps time in UTC."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    database.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
    with suppress(duckdb.InvalidInputException):  # Jupyter without ipywidgets has no bar
        database.execute("SET enable_progress_bar = false")
    return database


def load(
    database: duckdb.DuckDBPyConnection,
    source: Source,
    wanted: Wanted,
    encoding: str,
) -> Loaded:
    """Fill the table `cells` from a data frame, a Parquet file, or text that may be gzipped."""
    if not isinstance(source, str | Path):
        return _load_frame(database, source, wanted)
    path = Path(source).expanduser()
    try:
        if path.stat().st_size > MOST_BYTES:
            raise SettingError(f"{path} is larger than {MOST_BYTES // 10**9} GB, which is the most")
        if path.suffix.lower() in _NOT_READ:
            raise SettingError(f"{path}: only CSV, TSV, gzip and Parquet are read. Save it as one")
        if path.suffix.lower() in (".parquet", ".pq"):
            return _load_parquet(database, path, wanted)
        return _load_text(database, path, wanted, encoding)
    except LookupError as error:
        raise SettingError(f"{encoding!r} is no encoding: try cp1252 or utf-16") from error
    except UnicodeError as error:
        raise SettingError(
            f"{path} is not {encoding.upper()} text: save it as 'CSV UTF-8' or, for a log, "
            "give its --encoding, such as cp1252 or utf-16"
        ) from error
    except (OSError, EOFError, zlib.error, csv.Error, duckdb.Error) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise SettingError(f"cannot read {path}: {cause}") from error


def _load_frame(database: duckdb.DuckDBPyConnection, frame: Any, wanted: Wanted) -> Loaded:
    if not isinstance(frame, pd.DataFrame):
        raise SettingError(f"give a path or a pandas data frame, not a {type(frame).__name__}")
    name, headings = "the data frame", list(map(str, frame.columns))
    positions = wanted.positions(name, headings)
    chosen = frame.iloc[:, list(set(positions.values()))].set_axis(
        [f"c{n}" for n in set(positions.values())], axis="columns"
    )
    # DuckDB would guess an object column's type from a sample.
    mixed = {column: "string" for column, kind in chosen.dtypes.items() if kind.kind in "Ob"}
    _store(database, database.from_df(chosen.astype(mixed)), name, positions)
    return Loaded(name, headings, positions, frame.index)


def _load_parquet(database: duckdb.DuckDBPyConnection, path: Path, wanted: Wanted) -> Loaded:
    table = database.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
    positions = wanted.positions(str(path), table.columns)
    chosen = table.select(", ".join(f"#{n + 1} AS c{n}" for n in set(positions.values())))
    rows = _store(database, chosen, str(path), positions)
    return Loaded(str(path), table.columns, positions, np.arange(1, rows + 1))


def _load_text(
    database: duckdb.DuckDBPyConnection, path: Path, wanted: Wanted, encoding: str
) -> Loaded:
    """DuckDB gets a copy in UTF-8 with one kind of line end, and no title or blank line."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding=encoding) as file, tempfile.TemporaryDirectory() as folder:
        top = [line.removeprefix("\ufeff") for line in islice(file, _LONGEST_TITLE)]
        first, separator, headings = _header(str(path), top, wanted)
        positions = wanted.positions(str(path), headings)
        skipped, number = list(range(first)), first - 1
        with (copy := Path(folder, "rows.csv")).open("w", encoding="utf-8") as rows:
            for number, line in enumerate(chain(top[first:], file), first):
                if _BLANK.fullmatch(line):
                    skipped.append(number)
                else:
                    rows.write(line)
        labels = np.delete(np.arange(1, number + 2), skipped)
        try:
            # Left to guess, DuckDB drops rows that it takes for a title or for comments.
            table = database.read_csv(
                glob.escape(str(copy)),
                auto_detect=False,
                header=False,
                sep=separator,
                quotechar='"',
                escapechar='"',
                columns={f"c{n}": "VARCHAR" for n in range(len(headings))},
                hive_partitioning=False,
            )
            count = _store(database, table, str(path), positions)
        except duckdb.InvalidInputException as error:
            line_number = re.search(r"Line: (\d+)", str(error))
            where = f", row {labels[int(line_number[1]) - 1]}" if line_number else ""
            raise SettingError(
                f"{path}{where}: every row needs the same number of cells, {len(headings)}, with "
                f"quotes around a cell that holds {separator!r}, and every quote closed"
            ) from error
    return Loaded(str(path), headings, positions, labels[:count], separator)


def _header(name: str, top: list[str], wanted: Wanted) -> tuple[int, str, list[str]]:
    """The first line of data, the separator and the headings."""
    splits = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(top)
        if not _BLANK.fullmatch(line)
        for separator in ",\t;|"
    ]
    if not splits:
        raise SettingError(f"{name} is empty")
    names = {_folded(name) for name in (*wanted.columns, *wanted.any_of) if not name.isdecimal()}

    def named(cells: list[str]) -> int:
        return len(names & set(map(_folded, cells)))

    number, separator, cells = max(splits, key=lambda split: (named(split[2]), len(split[2])))
    if named(cells) or (names and not wanted.headings and not wanted.any_of):
        return number + 1, separator, [cell.strip() for cell in cells]
    # Without headings, a comma may be a decimal one, so the other separators come first.
    number, separator, cells = next((s for s in splits[1:3] if len(s[2]) > 1), splits[0])
    if wanted.headings and len(cells) != len(wanted.headings):
        raise SettingError(
            f"{name} has {len(cells)} columns, where its layout has {len(wanted.headings)}"
        )
    return number, separator, list(wanted.headings or map(str, range(1, len(cells) + 1)))


def _position(name: str, headings: Sequence[str], column: str) -> int:
    matches = [n for n, heading in enumerate(headings) if heading == column] or [
        n for n, heading in enumerate(headings) if _folded(heading) == _folded(column)
    ]
    if len(matches) > 1:
        raise SettingError(f"{name} has {len(matches)} columns headed {column!r}")
    if matches:
        return matches[0]
    if column.isdecimal() and 0 < int(column) <= len(headings):
        return int(column) - 1
    listed = ", ".join(repr(heading[:40]) for heading in headings[:40])
    raise SettingError(f"{name} has no column {column!r}, only {listed}")


def _folded(heading: str) -> str:
    return heading.strip().casefold()


def _store(
    database: duckdb.DuckDBPyConnection,
    table: duckdb.DuckDBPyRelation,
    name: str,
    positions: dict[str, int],
) -> int:
    """Keep the cells without their outer spaces, with NULL for nothing. Gives the rows' count."""
    cells = (f"nullif(trim(c{n}::VARCHAR), '') AS c{n}" for n in set(positions.values()))
    table.select(", ".join(cells)).create("cells")
    if (rows := len(database.table("cells"))) > MOST_ROWS:
        raise SettingError(f"{name} has {rows:,} rows, where {MOST_ROWS:,} is the most")
    return rows
