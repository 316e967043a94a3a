"""Reads a labelled table."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxbandit.core.settings import SettingError

if TYPE_CHECKING:
    from jaxbandit.logs.reading.sheet import Sheet

_MOST_CATEGORIES = 200


def read_table(path: str | Path, label: str | int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Read the features and labels of a table. Letter case and outer spaces are ignored.

    `label` is a column's heading or, in a file without headings, its number from 1. Numbers are
    scaled to [0, 1], with the mean for a missing one. Text becomes a flag for each value.
    """
    from jaxbandit.logs.reading.files import Wanted  # DuckDB and pandas are slow to import
    from jaxbandit.logs.reading.sheet import Sheet

    sheet = Sheet(path, Wanted([str(label)], others_too=True))
    label_column, *columns = sheet.positions
    if not columns:
        raise SettingError(f"{path} needs a label and a feature at least")
    labels = _lowered(sheet, label_column)
    if isinstance(label, int) and (labels == labels[:1]).sum() == 1:
        raise SettingError(
            f"{path}: only the first row has the label {labels[0][:40]!r}. If that row holds "
            "headings, give the label's column by name"
        )
    if (missing := (~sheet.filled(label_column)).sum()) or not len(labels):
        raise SettingError(f"{path}: {missing:,} of {len(labels):,} rows have no label")
    return np.hstack([_encoded(sheet, column) for column in columns], dtype=np.float32), labels


def _lowered(sheet: "Sheet", column: str) -> np.ndarray:
    return np.char.lower(sheet.text(column).astype(str))


def _encoded(sheet: "Sheet", column: str) -> np.ndarray:
    """One column of numbers, or a flag for each text."""
    if (values := sheet.mostly_numbers(column, "Write numbers like 1234.5")) is not None:
        numbers = np.ma.masked_invalid(values)
        scaled = (numbers - numbers.min()) / (np.ma.ptp(numbers) or 1)
        return scaled.filled(scaled.mean())[:, None]
    cells = _lowered(sheet, column)
    texts = np.unique(cells[sheet.filled(column)])
    if len(texts) > _MOST_CATEGORIES:
        raise SettingError(
            f"{sheet.name}: {column} has {len(texts):,} different texts, such as "
            f"{str(texts[0])[:40]!r}, where {_MOST_CATEGORIES} is the most: remove it, or turn it "
            "into numbers"
        )
    return cells[:, None] == texts
