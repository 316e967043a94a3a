"""Reads a labelled table."""

import glob
from pathlib import Path

import numpy as np

from jaxbandit.core.settings import SettingError

_MOST_CATEGORIES = 200


def read_table(path: str | Path, label: str | int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Read the features and labels of a CSV file.

    `label` is a column's heading or, in a file without headings, its number from 1. Numbers are
    scaled to [0, 1], with the mean for a missing one. Text becomes a flag for each value.
    """
    columns = _read(Path(path).expanduser(), headed=isinstance(label, str))
    names = {name.strip().casefold(): name for name in columns}
    if isinstance(label, str) and label.strip().casefold() in names:
        name = names[label.strip().casefold()]
    elif isinstance(label, int) and 1 <= label <= len(columns):
        name = list(columns)[label - 1]
    else:
        known = ", ".join(map(repr, columns)) if isinstance(label, str) else f"1 to {len(columns)}"
        raise SettingError(f"{path} has no column {label!r}, only {known}")

    empty = np.logical_and.reduce([np.ma.getmaskarray(column) for column in columns.values()])
    labels = columns.pop(name)[~empty]
    if not columns or not len(labels):
        raise SettingError(f"{path} needs rows with a label and at least one feature")
    if missing := np.ma.count_masked(labels):
        raise SettingError(f"{path}: {missing:,} rows have no label")
    labels = np.ma.getdata(labels)
    if isinstance(label, int) and (labels == labels[0]).sum() == 1:
        raise SettingError(
            f"{path}: only the first row has the label {str(labels[0])[:40]!r}. If that row holds "
            "headings, give the label's column by name"
        )
    return np.hstack([_encoded(path, *item, ~empty) for item in columns.items()]), labels


def _read(path: Path, headed: bool) -> dict[str, np.ndarray]:
    import duckdb  # slow to import

    if not path.is_file():
        raise SettingError(f"cannot read {path}: there is no such file")
    try:
        with duckdb.connect() as database:
            missing = ["", "NA", "N/A", "NaN", "nan", "?"]
            name = glob.escape(str(path.resolve()))
            table = database.read_csv(
                name, header=headed, sample_size=-1, na_values=missing, hive_partitioning=False
            )
            return table.fetchnumpy()
    except duckdb.Error as error:
        raise SettingError(
            f"cannot read {path} as a table: {str(error).splitlines()[0]}"
        ) from error


def _encoded(path: str | Path, name: str, column: np.ndarray, rows: np.ndarray) -> np.ndarray:
    values, missing = np.ma.getdata(column)[rows], np.ma.getmaskarray(column)[rows]
    if values.dtype == object:
        categories = np.unique(values[~missing])
        if len(categories) > _MOST_CATEGORIES:
            raise SettingError(
                f"{path}: column {name!r} has {len(categories):,} different texts, such as "
                f"{str(categories[0])[:40]!r}, where {_MOST_CATEGORIES} is the most. Remove it "
                "if it is an id, or write its numbers like 1234.5"
            )
        return ((values[:, None] == categories) & ~missing[:, None]).astype(np.float32)
    numbers = np.ma.masked_array(values.astype(float), missing)
    scaled = (numbers - numbers.min()) / (np.ma.ptp(numbers) or 1)
    return scaled.filled(scaled.mean()).astype(np.float32)[:, None]
