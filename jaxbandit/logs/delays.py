"""Reads a file of delays."""

import math
from itertools import dropwhile
from pathlib import Path

import numpy as np

from jaxbandit.core.settings import SettingError

_PADDING = " \t,;\"'"  # what spreadsheets put around a lone column
_MISSING = {"na", "n/a", "#n/a", "null", "none"}


def read_delays(path: str | Path) -> np.ndarray:
    """Read a UTF-8 file that has one delay a line, in ticks.

    Empty lines are skipped, and so are a title and a header above the first number.
    """
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SettingError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SettingError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from error

    cells = ((number, line.strip(_PADDING)) for number, line in enumerate(text.splitlines(), 1))
    delays = []
    for number, cell in dropwhile(lambda line: _is_heading(line[1]), cells):
        if not cell:
            continue
        delay = _number(cell)
        if delay is None or not 0 <= delay < math.inf:
            raise SettingError(
                f"{path}, line {number}: {cell[:40]!r} is no delay. Each line must hold one "
                "number of 0 or more, in one column, written like 1234.5"
            )
        delays.append(delay)
    if not delays:
        raise SettingError(f"{path} holds no delays: it needs a single column of numbers")
    return np.array(delays)


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


def _is_heading(cell: str) -> bool:
    is_text = _number(cell) is None and any(map(str.isalpha, cell))
    return not cell or (is_text and cell.lower() not in _MISSING)
