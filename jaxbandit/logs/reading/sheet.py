"""The one reader of files: a table whose columns read as categories, numbers or flags."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError
from jaxbandit.logs.reading.files import Source, Wanted, connect, kind_of, load

MISSING = ("", "?", "-", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "none", "\\n")
_YES, _NO = ("1", "1.0", "true", "t", "yes", "y"), ("0", "0.0", "false", "f", "no", "n")
_SPACES = " \u00a0\u202f'"  # all of which may stand between thousands


@dataclass(frozen=True)
class Spelling:
    """What a file may not show for itself."""

    encoding: str | None = None
    date_order: str | None = None
    decimal: str | None = None
    missing: Sequence[str] = ()  # more ways to write that a cell has no value

    def __post_init__(self) -> None:
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise SettingError(f"`date_order` must be dmy, mdy or ymd, not {self.date_order!r}")
        if self.decimal not in (None, ".", ","):
            raise SettingError(f"`decimal` must be '.' or ',', not {self.decimal!r}")


class Column(NamedTuple):
    values: np.ndarray  # NaN where a cell is missing or unreadable
    filled: np.ndarray

    @property
    def unreadable(self) -> np.ndarray:
        return self.filled & np.isnan(self.values)


class Sheet:
    """Some columns of a file or a data frame. No name or cell ever becomes part of a query."""

    def __init__(self, source: Source, wanted: Wanted, spelling: Spelling | None = None) -> None:
        self.spelling = spelling or Spelling()
        self._database, self._table = connect(), "cells"
        self.name, self.headings, self.positions, self.labels, self._separator = load(
            self._database, source, wanted, self.spelling.encoding
        )

    def kind(self, column: str) -> type:
        """`date` or `float` if the source itself says so, and otherwise `str`."""
        [stored] = self._database.table(self._table).select(f"c{self.positions[column]}").types
        return kind_of(stored)

    def query(self, column: str, what: str, rest: str = "", **parameters: Any) -> dict[str, Any]:
        """Select from the column's `value`, its text `cell` and the `row`'s place, in any order."""
        query = f"SELECT {what} FROM ({self._cells(column)}) AS cells {rest}"
        return self._database.execute(query, parameters).fetchnumpy()

    def derived(self, column: str, steps: dict[str, str], **columns: str) -> "Sheet":
        """A sheet whose columns are SQL expressions in `cell` and in the named steps."""
        query, sheet = self._cells(column), copy.copy(self)
        for name, step in steps.items():
            query = f"SELECT *, {step} AS {name} FROM ({query})"
        chosen = ", ".join(f"{what} AS c{n}" for n, what in enumerate(columns.values()))
        self._database.execute(f"CREATE OR REPLACE TABLE parts AS SELECT {chosen} FROM ({query})")
        sheet._table, sheet.positions = "parts", {name: n for n, name in enumerate(columns)}
        return sheet

    def select(self, column: str, what: str, rest: str = "", **parameters: Any) -> np.ndarray:
        """An SQL expression in `cell`, row by row. NULL becomes NaN or empty text."""
        rows, values = self.query(column, f"row, {what} AS x", rest, **parameters).values()
        values = np.ma.filled(values, np.nan if values.dtype.kind == "f" else "")
        # DuckDB answers even a long IN with a join, which may reorder the rows.
        return values if (rows[:-1] < rows[1:]).all() else values[np.argsort(rows, kind="stable")]

    def values(self, column: str) -> np.ndarray:
        return self.select(column, "value::DOUBLE")

    def text(self, column: str, rows: np.ndarray | None = None) -> np.ndarray:
        """The cells as they are written, of all rows or of those at these ascending positions."""
        if rows is None:
            return self.select(column, "cell")
        self._database.register("chosen", pd.DataFrame({"row": rows}))
        return self.select(column, "cell", "SEMI JOIN chosen USING (row)")

    def categories(self, column: str) -> pd.Categorical:
        """The same as `text`, in a fraction of the memory."""
        names = np.sort(self.query(column, "DISTINCT coalesce(cell, '') AS name")["name"])
        codes = pd.DataFrame({"name": names, "code": np.arange(len(names), dtype=np.int32)})
        self._database.register("codes", codes)
        joined = self.select(column, "code", "JOIN codes ON name = coalesce(cell, '')")
        return pd.Categorical.from_codes(joined, pd.Index(names))

    def filled(self, column: str) -> np.ndarray:
        if self.kind(column) is not str and not self.spelling.missing:
            number = "AND NOT isnan(value::DOUBLE)" if self.kind(column) is float else ""
            return self.select(column, f"value IS NOT NULL {number}")
        missing = [*MISSING, *(text.strip().lower() for text in self.spelling.missing)]
        return self.select(
            column, "NOT list_contains($missing, lower(coalesce(cell, '')))", missing=missing
        )

    def numbers(self, column: str) -> Column:
        """Finite numbers, with a decimal point or comma, and with or without grouped thousands."""
        filled, decimal = self.filled(column), self.spelling.decimal
        if self.kind(column) is float:
            return self._floats(column, "value", filled)
        plain = self._floats(column, "try_cast(cell AS DOUBLE)", filled)
        # Only where semicolons separate can 1.234 be a thousand and more.
        if decimal != "," and self._separator != ";" and not plain.unreadable.any():
            return plain
        readings = [self._numbers(column, mark, filled) for mark in decimal or ".,"]
        best, *other = sorted(readings, key=lambda reading: reading.unreadable.sum())
        if other and other[0].unreadable.sum() == best.unreadable.sum():
            self.refuse(
                column,
                np.abs(best.values - other[0].values) > 0,
                "reads both ways. Write numbers like 1234.5 or, for a log, give its `decimal` mark",
            )
        return best

    def mostly_numbers(
        self, column: str, advice: str, rows: np.ndarray | slice = slice(None)
    ) -> np.ndarray | None:
        """The numbers in these rows, or None for a column of text. A mixture is refused."""
        numbers, stray = self.numbers(column), np.zeros(len(self.labels), bool)
        stray[rows] = numbers.unreadable[rows]
        if 2 * stray.sum() >= numbers.filled[rows].sum():
            return None
        self.refuse(column, stray, f"is among numbers, but is none. {advice}")
        return numbers.values[rows]

    def flags(self, column: str) -> Column:
        """1 for yes and 0 for no."""
        flag = f"CASE WHEN lower(cell) IN {_YES} THEN 1 WHEN lower(cell) IN {_NO} THEN 0 END"
        return self._floats(column, flag, self.filled(column))

    def refuse(self, column: str, wrong: np.ndarray, problem: str) -> None:
        """Raise an error that names the first of these rows, if there is one."""
        if len(rows := np.flatnonzero(wrong)):
            cell, heading = self.text(column, rows[:1])[0], self.headings[self.positions[column]]
            raise SettingError(
                f"{self.name}, row {self.labels[rows[0]]}: {cell[:40]!r} in column "
                f"{heading[:40]!r} {problem}"
            )

    def _cells(self, column: str) -> str:
        value = f"c{self.positions[column]}"
        return f"SELECT {value} AS value, {value}::VARCHAR AS cell, rowid AS row FROM {self._table}"

    def _numbers(self, column: str, decimal: str, filled: np.ndarray) -> Column:
        grouping = _SPACES + ".,".replace(decimal, "")
        whole = rf"(\d*|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)"
        return self._floats(
            column,
            "CASE WHEN regexp_full_match(cell, $form) "
            "THEN try_cast(translate(cell, $marks, '.') AS DOUBLE) END",
            filled,
            form=rf"[-+]?{whole}([{decimal}]\d*)?([eE][-+]?\d+)?",
            marks=decimal + grouping,
        )

    def _floats(self, column: str, what: str, filled: np.ndarray, **parameters: Any) -> Column:
        values = self.select(column, f"({what})::DOUBLE", **parameters)
        return Column(np.where(filled & np.isfinite(values), values, np.nan), filled)
