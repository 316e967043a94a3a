"""Text features. A store keeps each value's number, and its agent sees a flag for each."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError
from jaxbandit.logs.live.ledger import Ledger
from jaxbandit.logs.reading.attribution import plain_ids

MOST_FLAGS, MOST_VALUES = 64, 2**24  # of one feature; a number is kept as a float32
_FEWEST_FLAGS = 4


class Flags(NamedTuple):
    """The flags of each stored column, or 0 for a number. They double as new values come."""

    widths: tuple[int, ...]

    @staticmethod
    def of(ledger: Ledger, names: Sequence[str]) -> "Flags":
        sizes = ledger.text_features()
        widths = {
            name: min(max(1 << (size - 1).bit_length(), _FEWEST_FLAGS), MOST_FLAGS)
            for name, size in sizes.items()
        }
        return Flags(tuple(widths.get(name, 0) for name in names))

    @property
    def added(self) -> int:
        """The columns that the agent has beyond the stored ones."""
        return sum(width - 1 for width in self.widths if width)

    def expanded(self, rows: np.ndarray) -> np.ndarray:
        if not self.added:
            return rows
        parts = [
            rows[:, [n]] == np.arange(width) if width else rows[:, [n]]
            for n, width in enumerate(self.widths)
        ]
        return np.hstack([*parts, rows[:, len(self.widths) :]], dtype=np.float32)


def numbered(ledger: Ledger, names: Sequence[str], table: Any) -> Any:
    """A frame or one request's mapping, with numbers for its texts. New texts are recorded.

    The first decision shows which features are text.
    """
    if not names or not isinstance(table, pd.DataFrame | Mapping):
        return table
    known, numbers = ledger.text_features(), {}
    for name in names if not ledger.count() else known:
        if name not in table:
            continue
        column = table[name] if isinstance(table, pd.DataFrame) else pd.Series([table[name]])
        if len(column) and (name in known or _is_text(name, column)):
            codes, values = pd.factorize(column, use_na_sentinel=False)
            texts = ["" if pd.isna(value) else str(value).strip() for value in values]
            texts = plain_ids(np.array(texts, object))
            numbers[name] = np.array(ledger.numbers_of(name, texts))[codes]
            if numbers[name].max() >= MOST_VALUES:
                raise SettingError(f"feature {name!r} takes up to {MOST_VALUES:,} different texts")
    if isinstance(table, pd.DataFrame):
        return table.assign(**numbers) if numbers else table
    return {**table, **{name: codes[0] for name, codes in numbers.items()}}


def _is_text(name: str, column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return pd.api.types.is_string_dtype(column.cat.categories)
    if pd.api.types.infer_dtype(column) != "string":
        return False
    if pd.to_numeric(column.dropna().drop_duplicates(), errors="coerce").notna().all():
        raise SettingError(
            f"feature {name!r} is a number written as text. Pass it as a number or, if it is only "
            "a name, put a letter before it"
        )
    return True
