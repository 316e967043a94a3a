"""Loads chosen columns of a file or a data frame into DuckDB."""

import csv
import glob
import gzip
import io
import json
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pandas as pd
from python_calamine import CalamineError

from jaxbandit.core.settings import SettingError

Source = Any  # a path, or a frame of pandas, Polars or Arrow
MOST_ROWS, MOST_BYTES = 100_000_000, 20 * 10**9
_LONGEST_TITLE, _LINES_AT_ONCE = 50, 8192
_BLANK = re.compile(r'(?:""|[\s,;|])*')
_BLANK_INSIDE = re.compile(r'\n(?=[\s,;|"])(?:""|[^\S\n]|[,;|])*$', re.MULTILINE)
_NUMBERS = re.compile("U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE")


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
    optional: Sequence[str] = ()

    def positions(self, name: str, headings: Sequence[str]) -> dict[str, int]:
        present = [column for column in self.optional if column in headings]
        found = {c: _position(name, headings, c) for c in (*self.columns, *present)}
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
    database: duckdb.DuckDBPyConnection, source: Source, wanted: Wanted, encoding: str | None
) -> Loaded:
    """Fill the table `cells`."""
    if isinstance(source, pd.DataFrame):
        return _load_frame(database, source, wanted)
    if hasattr(source, "__arrow_c_stream__"):
        return _load_table(database, database.from_arrow(source), "the data frame", wanted)
    if not isinstance(source, str | Path):
        raise SettingError(f"give a path or a data frame, not a {type(source).__name__}")
    path = Path(source).expanduser()
    try:
        return _load_path(database, path, wanted, encoding)
    except LookupError as error:
        raise SettingError(f"{encoding!r} is no encoding: try cp1252 or utf-16") from error
    except UnicodeError as error:
        raise SettingError(
            f"{path} is not {(encoding or 'utf-8').upper()} text: save it as 'CSV UTF-8' or, for "
            "a log, give its `encoding`, such as cp1252"
        ) from error
    except (OSError, EOFError, zlib.error, csv.Error, duckdb.Error, CalamineError) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise SettingError(f"cannot read {path}: {cause}") from error


def kind_of(stored: Any) -> type:
    """Dates and numbers keep their type. All else is loaded as text."""
    if str(stored).startswith(("DATE", "TIMESTAMP")):
        return date
    return float if _NUMBERS.fullmatch(str(stored)) else str


def _load_path(
    database: duckdb.DuckDBPyConnection, path: Path, wanted: Wanted, encoding: str | None
) -> Loaded:
    pattern = f"{glob.escape(str(path))}/**/*.parquet" if path.is_dir() else str(path)
    found = [] if path.is_file() else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
    parts = [Path(part) for part in found] or [path]
    if sum(part.stat().st_size for part in parts) > MOST_BYTES:
        raise SettingError(f"{path} is larger than {MOST_BYTES // 10**9} GB, which is the most")
    names: Any = [glob.escape(str(part.resolve())) for part in parts]
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if found or suffix in (".parquet", ".pq"):
        table = database.read_parquet(names, union_by_name=True, hive_partitioning=bool(found))
        return _load_table(database, table, str(path), wanted)
    if suffix in (".jsonl", ".ndjson", ".json"):
        # As text, since DuckDB would guess the order of day and month.
        keys = database.read_json(names[0], sample_size=MOST_ROWS, hive_partitioning=False).columns
        table = database.read_json(names[0], columns=dict.fromkeys(keys, "VARCHAR"))
        return _load_table(database, table, str(path), wanted)
    if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        cells = pd.read_excel(path, header=None, dtype=object, na_filter=False, engine="calamine")
        lines = io.StringIO(cells.to_csv(header=False, index=False), newline=None)
        return _load_text(database, lines, path, wanted)
    if suffix in (".zip", ".bz2", ".xz", ".zst"):
        raise SettingError(f"{path}: unpack it first. Only gzip is read as it is")
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:
        encoding = encoding or json.detect_encoding(file.peek(4)[:4])
        return _load_text(database, io.TextIOWrapper(file, encoding), path, wanted)


def _load_frame(database: duckdb.DuckDBPyConnection, frame: pd.DataFrame, wanted: Wanted) -> Loaded:
    name, headings = "the data frame", list(map(str, frame.columns))
    positions = wanted.positions(name, headings)
    chosen = frame.iloc[:, list(set(positions.values()))].set_axis(
        [f"c{n}" for n in set(positions.values())], axis="columns"
    )
    # DuckDB would guess an object column's type from a sample.
    mixed = {column: "string" for column, kind in chosen.dtypes.items() if kind.kind in "Ob"}
    _store(database, database.from_df(chosen.astype(mixed)), name, positions)
    return Loaded(name, headings, positions, frame.index)


def _load_table(
    database: duckdb.DuckDBPyConnection, table: duckdb.DuckDBPyRelation, name: str, wanted: Wanted
) -> Loaded:
    positions = wanted.positions(name, table.columns)
    chosen = table.select(", ".join(f"#{n + 1} AS c{n}" for n in set(positions.values())))
    rows = _store(database, chosen, name, positions)
    return Loaded(name, table.columns, positions, np.arange(1, rows + 1))


def _load_text(
    database: duckdb.DuckDBPyConnection, lines: Iterator[str], path: Path, wanted: Wanted
) -> Loaded:
    """DuckDB gets a copy in UTF-8 with one kind of line end, and no title or blank line."""
    with tempfile.TemporaryDirectory() as folder:
        top = [line.removeprefix("\ufeff") for line in islice(lines, _LONGEST_TITLE)]
        first, separator, headings = _header(str(path), top, wanted)
        positions = wanted.positions(str(path), headings)
        skipped, number, last = list(range(first)), first, ""
        lines = chain(top[first:], lines)
        with (copy := Path(folder, "rows.csv")).open("w", encoding="utf-8") as rows:
            while block := list(islice(lines, _LINES_AT_ONCE)):
                start, number = number, number + len(block)
                if _BLANK_INSIDE.search("".join(["\n", *block])):
                    skipped += [n for n, line in enumerate(block, start) if _BLANK.fullmatch(line)]
                    block = [line for line in block if not _BLANK.fullmatch(line)]
                *block, last = last, *block
                rows.write("".join(block))
            rows.write(_as_a_row(last, separator, len(headings)))
        labels = np.delete(np.arange(1, number + 1), skipped)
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


def _as_a_row(last: str, separator: str, width: int) -> str:
    """A footer such as "(60 rows)" becomes a row of unreadable cells, to be left out and named."""
    cells = last.strip().split(separator)
    if len(cells) < width and re.search(r"(?i)\b(total|sum|rows?|records?|count)\b", cells[0]):
        return separator.join([cells[0].replace('"', "")] * width) + "\n"
    return last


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
    """Keep text without its outer spaces, with NULL for nothing. Gives the rows' count."""
    kinds = dict(zip(table.columns, map(kind_of, table.types), strict=True))
    cells = (
        f"nullif(trim({c}::VARCHAR), '') AS {c}" if kinds[c] is str else c
        for c in (f"c{n}" for n in set(positions.values()))
    )
    table.select(", ".join(cells)).create("cells")
    if (rows := len(database.table("cells"))) > MOST_ROWS:
        raise SettingError(f"{name} has {rows:,} rows, where {MOST_ROWS:,} is the most")
    return rows
