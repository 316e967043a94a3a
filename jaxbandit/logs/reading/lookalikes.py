"""Refuses the tables that read well as logs, but whose rows or columns mean something else."""

from typing import Any

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError
from jaxbandit.models.fitting import FEW


def check_one_row_each(name: str, rows: pd.DataFrame, has_spare_column: bool) -> None:
    """That a row is one decision: not one order of several, nor a count of many."""
    start, converted = rows["start"].to_numpy(), rows["converted"].to_numpy()
    stamps, sizes = np.unique(start, return_counts=True)
    bought, orders = np.unique(start[converted], return_counts=True)
    waiting = sizes.copy()
    waiting[np.searchsorted(stamps, bought)] -= orders

    repeats, shared = (sizes[waiting == 0] - 1).sum(), sizes[sizes > 1]
    by_chance = ((shared - 1) * converted.mean() ** shared).sum()
    unconverted = sizes[waiting == sizes]
    as_the_rest = (waiting == 0).sum() * (unconverted - 1).sum() / max(len(unconverted), 1)
    are_fine = len(unconverted) >= max(FEW, (waiting == 0).sum() / 4)  # the stamps
    if are_fine and repeats > FEW + 3 * max(by_chance, as_the_rest) + 0.02 * orders.sum():
        raise SettingError(
            f"{name}: {repeats:,} converted rows repeat another's start, as if there were a row "
            "for each order. Name the column that tells decisions apart with `id`"
        )

    # Real days differ in how many of their rows have not converted.
    alike = np.bincount(waiting)[1:].max(initial=0)
    if has_spare_column and alike >= max(FEW, 0.9 * len(stamps)) and orders.sum() >= len(stamps):
        raise SettingError(
            f"{name} looks like a table of counts: each start has the same number of rows without "
            "a conversion. Name the column of counts with `weight`, or that of ids with `id`"
        )


def check_known_at_the_start(name: str, values: Any, converted: np.ndarray) -> None:
    """That a column is not blank until its row converts."""
    if min(converted.sum(), (~converted).sum()) < FEW:
        return
    if isinstance(values, pd.Categorical):
        blank = values.categories.str.lower().isin(("", "na", "n/a", "null"))[values.codes]
    else:  # a flag may predict that well, but an amount that is 0 until then has many values
        blank = np.isnan(values) | (values == 0) & (len(pd.unique(values[converted])) > 2)
    if blank[~converted].mean() > 0.99 and blank[converted].mean() < 0.5:
        raise SettingError(
            f"{name!r} is filled in only where a row has converted, so it gives the outcome away. "
            "Use columns that were known at the start"
        )
