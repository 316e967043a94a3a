"""What another policy would have converted, from a log whose conversions are still coming in."""

import reprlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError, check_real
from jaxbandit.logs import columns
from jaxbandit.logs.live.agent import Live
from jaxbandit.logs.off_policy.estimators import NEVER, Trial, estimates
from jaxbandit.logs.reading.conversion_log import ConversionLog
from jaxbandit.logs.times import MISSING, as_duration, as_time, read_duration, read_times

MOST_CELLS = 200_000_000  # rows x arms, for a policy that differs between rows


def evaluate(
    log: pd.DataFrame | ConversionLog | Live,
    policy: Any,
    *,
    within: Any = None,
    as_of: Any = None,
    features: Sequence[str] = (),
    level: float = 0.95,
    start: str | None = "start",
    converted: str = "converted",
    arm: str = "arm",
    propensity: str = "propensity",
) -> pd.DataFrame:
    """A policy's rate of conversion `within` a horizon, by IPS, self-normalised and doubly robust.

    `policy` is an arm, a mapping from arms to shares, a series with each row's arm, or a frame with
    each row's probabilities and a column for each arm. `features` are columns for the doubly robust
    estimate's model. Nothing after `as_of` is used. With `start=None` the log has no delays, and
    `converted` is 0 or 1.
    """
    level = check_real("level", level, above=0, below=1)
    if isinstance(log, ConversionLog) and propensity not in log.features:
        raise SettingError(f"the log lacks its propensities: read it with features={propensity!r}")
    if isinstance(log, ConversionLog) and log.as_of is not None:
        as_of = log.clock.as_time(log.as_of) if as_of is None else as_of
        if within is None:
            within = log.within if log.clock.unit is None else f"{log.within * log.clock.unit}s"
    log = log.log() if isinstance(log, Live) else columns.as_frame(log)
    live = log.attrs.get("live", {})
    if live.get("rewards", "conversions") != "conversions":
        raise SettingError(f"only conversions can be evaluated, and this log has {live['rewards']}")
    chances = columns.read_propensities(columns.column_of(log, propensity))
    starts, ends, dated = _read_spans(log, start, converted)
    now = _now(as_of, starts, ends, dated, live.get("lag", 0))
    age, delay = now - starts, np.where((ends != MISSING) & (ends <= now), ends - starts, NEVER)

    used = age >= 0
    if live:  # the log that a store started from may have had no propensities
        used &= ~np.isnan(chances)
    if missing := np.count_nonzero(used & np.isnan(chances)):
        raise SettingError(f"{propensity!r} is missing in {missing:,} of {len(log):,} rows")
    if used.sum() < 2:
        raise SettingError(
            f"the log has {used.sum()} decisions to go by, and at least 2 are needed"
        )
    order = np.flatnonzero(used)[np.argsort(-age[used], kind="stable")]
    arms, names = columns.read_arm_column(columns.column_of(log, arm).iloc[order])
    names_of_features = [features] if isinstance(features, str) else list(features)
    trial = Trial(
        age=age[order],
        delay=delay[order],
        arm=arms,
        propensity=chances[order],
        policy=_read_policy(policy, log.index, order, names),
        features=columns.feature_columns(log, names_of_features, (len(log),))[order],
    )
    horizon = 0 if start is None else _horizon(within, trial, live.get("window"), dated, names)
    result = pd.DataFrame(estimates(trial, horizon, level)).set_index("estimator")
    if start is None:
        return result
    return result.assign(within=as_duration(horizon, dated), as_of=as_time(now, dated))


def _read_spans(
    log: pd.DataFrame, start: str | None, converted: str
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Each row's two times, and whether they are dates."""
    outcome = columns.column_of(log, converted)
    if start is None:
        if not outcome.isin([0, 1, False, True]).all():
            raise SettingError(f"without a start, {converted!r} must be 0 or 1")
        return np.zeros(len(log), np.int64), np.where(outcome.to_numpy(bool), 0, MISSING), False

    starts, dated = read_times(start, columns.column_of(log, start))
    if missing := np.count_nonzero(starts == MISSING):
        raise SettingError(f"{start!r} is missing in {missing:,} of {len(log):,} rows")
    ends = read_times(converted, outcome)
    seen, advice = ends.micros != MISSING, "For a log of 0 and 1 without delays, pass start=None."
    if ends.dated != dated and seen.any():
        raise SettingError(f"{start!r} and {converted!r} must both be dates or numbers. {advice}")
    if len(early := log.index[seen & (ends.micros < starts)]):
        raise SettingError(
            f"{len(early):,} rows convert before their start: {reprlib.repr(list(early[:7]))}. "
            + advice * bool(outcome.isin([0, 1]).all())
        )
    return starts, ends.micros, dated


def _now(as_of: Any, starts: np.ndarray, ends: np.ndarray, dated: bool, lag: int) -> int:
    """By default the log's latest time, less the lag. A date in the future would age every row."""
    if as_of is None:
        past = ends[ends <= time.time_ns() // 1000] if dated else ends
        return int(np.append(starts, past).max(initial=MISSING + lag)) - lag
    given = read_times("as_of", as_of)
    if np.ndim(as_of) or given.dated != dated or given.micros[0] == MISSING:
        raise SettingError(f"as_of must be one {'date' if dated else 'number'}, not {as_of!r}")
    return int(given.micros[0])


def _read_policy(policy: Any, index: pd.Index, order: np.ndarray, names: list[str]) -> np.ndarray:
    """[rows, arms] probabilities, or [1, arms] if all rows have the same."""
    by_row = isinstance(policy, pd.DataFrame) or (
        isinstance(policy, pd.Series) and policy.index.equals(index)
    )
    if by_row:
        if not policy.index.equals(index):
            raise SettingError("a policy's frame must have the same index as the log")
        if len(order) * len(names) > MOST_CELLS:
            raise SettingError(f"a policy by row takes up to {MOST_CELLS:,} rows x arms")
        rows = policy.iloc[order]
        table = rows if isinstance(rows, pd.DataFrame) else pd.get_dummies(rows)
    else:
        shares = dict(policy) if isinstance(policy, Mapping | pd.Series) else {str(policy): 1}
        table = pd.DataFrame([shares])

    table = table.rename(columns=str)
    if table.columns.has_duplicates:
        raise SettingError("the policy names an arm twice")
    columns.read_features("the policy's probabilities", table)
    totals = table.to_numpy(float).sum(axis=1)
    if (table < 0).any(axis=None) or (np.abs(totals - 1) > 1e-3).any():
        raise SettingError(
            "the policy's probabilities must be 0 or more, and add up to 1 in each row"
        )
    if absent := list(table.columns[table.any()].difference(names)):
        raise SettingError(
            f"the policy plays {reprlib.repr(absent)}, which the log never did. "
            f"It has {reprlib.repr(names)}."
        )
    return table.reindex(columns=names, fill_value=0).to_numpy(float) / totals[:, None]


def _horizon(within: Any, trial: Trial, window: int | None, dated: bool, names: list[str]) -> int:
    """By default the window or the longest delay, but no more than the policy's rows have aged."""
    plays = np.flatnonzero(trial.policy.any(axis=0))
    oldest = trial.age[(trial.policy[:, plays] > 0).argmax(axis=0)]
    if within is None:
        seen = trial.delay[trial.delay != NEVER]
        longest = window if window is not None else seen.max() if len(seen) else NEVER
        return int(min(longest, trial.age.mean(), oldest.min()))
    horizon, has_unit = read_duration("within", within)
    if horizon and has_unit != dated:
        wanted = "a duration like '7d'" if dated else "a number"
        raise SettingError(f"within must be {wanted}, to go with the log's times")
    if window is not None and horizon > window:
        raise SettingError(f"within must be at most the window, {as_duration(window, dated)}")
    if horizon > oldest.min():
        raise SettingError(
            f"within must be at most {as_duration(int(oldest.min()), dated)}: no older row is one "
            f"where the policy would play {names[plays[oldest.argmin()]]!r}"
        )
    return horizon
