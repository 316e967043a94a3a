"""Reads a file of delays."""

import csv
import math
import re
from pathlib import Path

import numpy as np

from jaxbandit.core.settings import SettingError

_HEADER = re.compile(r'(?:^|([,;\t])) *"?delays?"? *(?:([,;\t])|$)', re.IGNORECASE)
_MISSING = re.compile(r"na|n/a|null|none|#.*", re.IGNORECASE)


def read_delays(path: str | Path) -> np.ndarray:
    """Read delays in ticks from UTF-8 text: the column headed `delay`, or the only column.

    Empty lines are skipped, and so is a title.
    """
    try:
        lines = Path(path).expanduser().read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise SettingError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SettingError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from error

    delays = []
    for number, cell in _cells(lines):
        delay = _number(cell)
        if delay is None or not 0 <= delay < math.inf:
            raise SettingError(
                f"{path}, line {number}: {cell[:40]!r} is no delay. Write numbers of 0 or more "
                "like 1234.5, in one column or under the heading 'delay'"
            )
        delays.append(delay)
    if not delays:
        raise SettingError(f"{path} holds no delays: it needs a column of numbers headed 'delay'")
    return np.array(delays)


def _cells(lines: list[str]) -> list[tuple[int, str]]:
    """Each data line's number, and the text that should be its delay."""
    filled = [(n, line) for n, line in enumerate(lines, 1) if line.strip(' \t,;"')]
    for index, (_, line) in enumerate(filled):
        if header := _HEADER.search(line):
            separator = header[1] or header[2] or ","
            names, *rows = (
                next(csv.reader([text], delimiter=separator)) for _, text in filled[index:]
            )
            before = line[: header.start()] + (header[1] or "") + "delay"
            column = len(next(csv.reader([before], delimiter=separator))) - 1
            return [
                (n, row[column] if len(row) == len(names) else text)
                for (n, text), row in zip(filled[index + 1 :], rows, strict=True)
            ]
    cells = [(n, line.strip(' \t,;"')) for n, line in filled]
    return cells[next((i for i, (_, c) in enumerate(cells) if not _is_heading(c)), len(cells)) :]


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


def _is_heading(line: str) -> bool:
    return _number(line) is None and any(map(str.isalpha, line)) and not _MISSING.fullmatch(line)
