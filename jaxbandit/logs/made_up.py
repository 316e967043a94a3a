"""A made-up campaign as a data frame, whose true rates are known."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError, check_real, check_whole
from jaxbandit.logs.reading.files import MOST_ROWS
from jaxbandit.logs.times import DAY

ARMS = {"search": (0.05, 1.0), "social": (0.03, 4.0), "email": (0.07, 20.0)}
_DEVICES = {"phone": 0.75, "desktop": 1.25}  # each has half the rows, at this times the rate
_FIRST_DAY, _SHAPE = pd.Timestamp("2026-01-01"), 0.8


def make_log(
    arms: Mapping[str, tuple[float, float]] = ARMS,
    *,
    rows: int = 60_000,
    days: float = 60,
    window: float = 30,
    seed: int = 0,
) -> pd.DataFrame:
    """The export of a campaign that began on 2026-01-01, taken `days` later.

    Each arm has a rate and a scale of its delays, in days. Those are Weibull, and conditioned on
    the `window`, so the rate is the one within it. The columns are `id`, `arm`, `device`, `clicked`
    and `bought`, which is missing where no conversion has come by the export.
    """
    if not isinstance(arms, Mapping) or {np.shape(arm) for arm in arms.values()} != {(2,)}:
        raise SettingError("arms must give each name its rate and delay: {'email': (0.05, 3)}")
    rates, scales = np.transpose(list(arms.values()))
    check_real("each arm's rate", rates, at_least=0, at_most=1 / max(_DEVICES.values()))
    check_real("each arm's delay", scales, above=0)
    rows = check_whole("rows", rows, at_most=MOST_ROWS)
    days = check_real("days", days, above=0, at_most=36_500)
    window = check_real("window", window, above=0, at_most=36_500)

    rng = np.random.default_rng(check_whole("seed", seed, at_least=0))
    arm, device = rng.integers(len(arms), size=rows), rng.integers(len(_DEVICES), size=rows)
    clicked = np.sort(rng.uniform(0, days, rows))
    in_window = -np.expm1(-((window / scales[arm]) ** _SHAPE))
    bought = clicked + scales[arm] * (-np.log1p(-rng.random(rows) * in_window)) ** (1 / _SHAPE)
    converts = rng.random(rows) < rates[arm] * np.array(list(_DEVICES.values()))[device]
    return pd.DataFrame(
        {
            "id": np.arange(1, rows + 1),
            "arm": pd.Categorical.from_codes(arm, pd.Index(arms)),
            "device": pd.Categorical.from_codes(device, pd.Index(_DEVICES)),
            "clicked": _dated(clicked),
            "bought": _dated(np.where(converts & (bought <= days), bought, np.nan)),
        }
    )


def _dated(days: np.ndarray) -> np.ndarray:
    return np.datetime64(_FIRST_DAY, "s") + np.floor(days * DAY).astype("timedelta64[s]")
