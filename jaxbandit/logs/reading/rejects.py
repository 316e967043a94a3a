"""Keeps count of the rows that cannot be right."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError
from jaxbandit.logs.reading.sheet import Sheet

_A_FEW = 5  # rows, which are tolerated unless the log is tiny


class Fault(NamedTuple):
    reason: str
    tolerated: float  # the share of rows above which the fault is the file's, not theirs
    advice: str = ""


_SPELLING = "Write times like 2026-05-31 18:00, or name the text that means none with `missing`"
NO_START = Fault("no readable start", 0.05, _SPELLING)
UNREADABLE = Fault("unreadable conversion time", 0.02, _SPELLING)
NO_DURATION = Fault("no readable duration", 0.02, "Write durations as plain numbers")
NO_FLAG = Fault("event flag neither yes nor no", 0.02, "Write 1 or 0, true or false, yes or no")
CONTRADICTION = Fault("event flag and conversion time disagree", 0.02, "Leave out `event`")
BEFORE_START = Fault(
    "converted before its start",
    0.25,
    "Check that the columns are the right way round and in one time zone, or name the value that "
    "means no conversion with `missing`",
)
NO_ID = Fault("no id", 0.05, "Every decision needs an id for its conversion to find it")
NO_COUNT = Fault("no readable weight", 0.02, "Write weights as whole numbers of 0 or more")
_MANY_DECISIONS = "If an id is a person with several decisions, give `attribute='last'` or 'first'"
REPEATED_ID = Fault("repeated id, counted once", 0.9, _MANY_DECISIONS)
OTHER_GROUP = Fault("repeated id, counted in its first group", 0.25, _MANY_DECISIONS)
JOINED_AGAIN = Fault("repeated for another order, counted once", 1)
REPEATED_CONVERSION = Fault("repeated conversion, counted once", 1)
NO_DECISION = Fault(
    "only its conversion, which is before all of its id's starts",
    0.25,
    "Check that both times are in one zone. If so, give `unmatched=1`",
)
BEFORE_THE_LOG = Fault("conversion from before the first decision", 1)
UNKNOWN_ID = Fault(
    "conversion for an unknown id",
    0.25,
    "Both files must spell their ids alike, and a spreadsheet cuts long ones to 15 digits. If "
    "these conversions do belong to no decision, give `unmatched=1`",
)


class Rejects:
    """The faulty rows of one sheet. Each is reported once, for its first fault."""

    def __init__(self, sheet: Sheet, shown: list[str], id_column: str | None) -> None:
        self.sheet, self._shown, self._id_column = sheet, shown, id_column
        self.kept = np.ones(len(sheet.labels), bool)
        self._found: list[pd.DataFrame] = []

    def add(self, fault: Fault, wrong: np.ndarray, among: np.ndarray | None = None) -> None:
        """Leave out these rows or, if they are too many of those `among`, refuse the file."""
        rows = np.flatnonzero(wrong & self.kept)
        if not len(rows):
            return
        total = self.kept.sum() if among is None else (among & self.kept).sum()
        if len(rows) > max(np.clip(total / 10, 1, _A_FEW), fault.tolerated * total):
            raise SettingError(
                f"{self.sheet.name}: {len(rows):,} rows have the same fault, too many to leave "
                f"out: {fault.reason}. The first is row {self.sheet.labels[rows[0]]} "
                f"({self._cells(rows[:1])[0]}). {fault.advice}"
            )
        self.kept[rows] = False
        ids = self.sheet.text(self._id_column, rows) if self._id_column else ""
        where = {"file": self.sheet.name, "row": list(self.sheet.labels[rows]), "id": ids}
        self._found.append(
            pd.DataFrame({**where, "reason": fault.reason, "cells": self._cells(rows)})
        )

    def _cells(self, rows: np.ndarray) -> list[str]:
        columns = [[f"{c} {cell[:40]!r}" for cell in self.sheet.text(c, rows)] for c in self._shown]
        return list(map(", ".join, zip(*columns, strict=True)))

    @staticmethod
    def table(*all_rejects: "Rejects") -> pd.DataFrame:
        found = [frame for rejects in all_rejects for frame in rejects._found]
        none = pd.DataFrame(columns=["file", "row", "id", "reason", "cells"])
        return pd.concat(found, ignore_index=True) if found else none
