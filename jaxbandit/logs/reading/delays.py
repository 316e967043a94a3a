"""Reads a file of delays."""

from pathlib import Path

import numpy as np

from jaxbandit.core.settings import SettingError

_HEADINGS = ("delay", "delays")


def read_delays(path: str | Path) -> np.ndarray:
    """Read delays in ticks: the column headed `delay` or `delays`, or the only column."""
    from jaxbandit.logs.reading.files import Wanted  # DuckDB and pandas are slow to import
    from jaxbandit.logs.reading.sheet import Sheet

    sheet = Sheet(path, Wanted([], others_too=True, any_of=_HEADINGS))
    named = [c for c, n in sheet.positions.items() if sheet.headings[n].lower() in _HEADINGS]
    columns = named or [column for column in sheet.positions if any(sheet.text(column))]
    if len(columns) > 1:
        raise SettingError(
            f"{path} has several columns. Write numbers like 1234.5, in one column or under the "
            "heading 'delay'"
        )
    if columns:
        delays, filled = sheet.numbers(columns[0])
        # Text above the first number is a title or a heading.
        is_data = np.cumsum(~(filled & np.isnan(delays))) > 0 if not named else np.ones_like(filled)
        sheet.refuse(
            columns[0], is_data & ~(delays >= 0), "is no delay: write numbers of 0 or more"
        )
        if is_data.any():
            return delays[is_data]
    raise SettingError(f"{path} holds no delays: it needs a column of numbers headed 'delay'")
