"""Reads a labelled table."""

import glob
import re
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from jaxbandit.core.settings import SettingError

_MOST_CATEGORIES = 200
_LONGEST_TITLE = 20  # lines
_MISSING = ["", "?", "na", "n/a", "#n/a", "nan", "null"]
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
_NEARLY_A_NUMBER = re.compile(r"[-+]?(\d[\d,.]*|inf)")


def read_table(path: str | Path, label: str | int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Read the features and labels of a CSV file. Letter case and outer spaces are ignored.

    `label` is a column's heading or, in a file without headings, its number from 1. Numbers are
    scaled to [0, 1], with the mean for a missing one. Text becomes a flag for each value.
    """
    heading = label.strip().lower() if isinstance(label, str) else None
    columns = _read(Path(path).expanduser(), heading)
    if len(columns) < 2:
        raise SettingError(
            f"{path} needs a label and a feature at least, and the same number of cells in each row"
        )
    name = heading or f"column {label}"
    if name not in columns:
        raise SettingError(f"{path} has no column {label!r}, only {', '.join(map(repr, columns))}")
    filled = np.any([column != "" for column in columns.values()], axis=0)
    labels = columns.pop(name)[filled]
    if not heading and (labels == labels[:1]).sum() == 1:
        raise SettingError(
            f"{path}: only the first row has the label {labels[0][:40]!r}. If that row holds "
            "headings, give the label's column by name"
        )
    if (missing := np.isin(labels, _MISSING).sum()) or not len(labels):
        raise SettingError(f"{path}: {missing:,} of {len(labels):,} rows have no label")
    if not heading and (np.char.find(labels, ";") >= 0).all():
        raise SettingError(f"{path} has both commas and semicolons: write numbers like 1234.5")
    parts = [_encoded(f"{path}: {name!r}", column[filled]) for name, column in columns.items()]
    return np.hstack(parts, dtype=np.float32), labels


def _read(path: Path, heading: str | None) -> dict[str, np.ndarray]:
    """Each column's cells as text, from the line that has the heading."""
    import duckdb  # slow to import

    try:
        with path.open(encoding="utf-8-sig") as file:
            top = [re.split(r"[,;\t|]", line.lower()) for line in islice(file, _LONGEST_TITLE)]
        titles = (n for n, cells in enumerate(top) if heading in [c.strip('" \n') for c in cells])
        with duckdb.connect() as database:
            # Left to guess these, DuckDB drops rows that it takes for a title or for comments.
            options: dict[str, Any] = {
                "skiprows": next(titles, 0),
                "comment": "",
                "hive_partitioning": False,
            }
            name = glob.escape(str(path.resolve()))
            table = database.read_csv(
                name, header=bool(heading), all_varchar=True, **options
            ).fetchnumpy()
    except OSError as error:
        raise SettingError(f"cannot read {path}: {error.strerror}") from error
    except (UnicodeDecodeError, duckdb.Error) as error:
        raise SettingError(
            f"cannot read {path}, which must be UTF-8 text with the same number of cells in each "
            f"row: {str(error).splitlines()[0]}"
        ) from error
    names = [name.strip().lower() if heading else f"column {n}" for n, name in enumerate(table, 1)]
    cells = (np.char.lower(np.char.strip(np.ma.filled(c, "").astype(str))) for c in table.values())
    return dict(zip(names, cells, strict=True))


def _encoded(name: str, cells: np.ndarray) -> np.ndarray:
    """One column of numbers, or a flag for each text."""
    present = ~np.isin(cells, _MISSING)
    values = np.unique(cells[present]).tolist()
    texts = [value for value in values if not _NUMBER.fullmatch(value)]
    if not texts:
        numbers = np.ma.masked_array(np.where(present, cells, "0").astype(float), ~present)
        scaled = (numbers - numbers.min()) / (np.ma.ptp(numbers) or 1)
        return scaled.filled(scaled.mean())[:, None]
    if 2 * sum(bool(_NEARLY_A_NUMBER.fullmatch(value)) for value in values) > len(values):
        raise SettingError(f"{name} has {texts[0][:40]!r} among numbers: write them like 1234.5")
    if len(values) > _MOST_CATEGORIES:
        raise SettingError(
            f"{name} has {len(values):,} different texts, such as {texts[0][:40]!r}, where "
            f"{_MOST_CATEGORIES} is the most: remove it, or turn it into numbers"
        )
    return cells[:, None] == np.array(values)
