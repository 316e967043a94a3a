"""What another policy would have converted, from a log whose conversions are still coming in."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError, check_real
from jaxbandit.logs import columns
from jaxbandit.logs.off_policy.estimators import Trial, estimates
from jaxbandit.logs.reading import reader
from jaxbandit.logs.reading.conversion_log import ConversionLog, rounding
from jaxbandit.logs.reading.files import Source

MOST_CELLS = 200_000_000  # rows x arms, for a policy that differs between rows
_MOST_VALUES = 30  # of a text feature


def evaluate(
    log: ConversionLog | Source,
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
    **how: Any,
) -> pd.DataFrame:
    """A policy's rate of conversion `within` a horizon, by IPS, self-normalised and doubly robust.

    `log` is anything that `read` takes, with its other arguments, or a log that it has read.
    `policy` is an arm, a mapping from arms to shares, a series with each row's arm, or a frame with
    each row's probabilities and a column for each arm. `features` are columns for the doubly robust
    estimate's model. With `start=None` the log has no delays, and `converted` is 0 or 1.
    """
    level, features = check_real("level", level, above=0, below=1), reader.listed(features)
    index = log.index if isinstance(log, pd.DataFrame) else None
    if isinstance(log, ConversionLog):
        log = _revised(reader.as_log(log, **how), as_of, within)
        if propensity not in log.features:
            raise SettingError(
                f"the log lacks its propensities: read it with carry=[{propensity!r}]"
            )
    else:
        source = log if index is None else log.reset_index(drop=True)
        outcome = reader.default_columns(how, start=start, converted=converted)
        outcome = {"event": converted} if start is None else outcome
        named: dict[str, Any] = {"by": arm, "features": features, "carry": [propensity]}
        log = reader.read(source, as_of=as_of, within=within, **named | outcome | how)
    log = log.of_conversions().expanded()

    chances = columns.read_propensities(columns.column_of(log.features, propensity))
    # The log that a store started from may have had no propensities.
    used = ~np.isnan(chances) | (log.origin is None)
    if missing := np.count_nonzero(used & np.isnan(chances)):
        raise SettingError(f"{propensity!r} is missing in {missing:,} of {len(used):,} rows")
    if used.sum() < 2:
        raise SettingError(
            f"the log has {used.sum()} decisions to go by, and at least 2 are needed"
        )
    age = np.zeros(len(used)) if start is None else log.ages() + rounding(log.as_of or 0)
    order = np.flatnonzero(used)[np.argsort(-age[used], kind="stable")]
    rows = log.rows.iloc[order]
    arms, names = columns.read_arm_column(rows["group"])
    trial = Trial(
        age=age[order],
        delay=np.where(rows["converted"], rows["time"], np.inf),
        arm=arms,
        propensity=chances[order],
        policy=_read_policy(policy, index, rows.index, names),
        features=_design(log, features)[order],
    )
    horizon = 0 if start is None else _horizon(log, within is not None, trial, names)
    result = pd.DataFrame(estimates(trial, horizon, level)).set_index("estimator")
    result["left_out"] = len(log.rejected)
    if start is None:
        return result
    span = pd.Timedelta(seconds=horizon * log.clock.unit) if log.clock.unit else horizon
    return result.assign(within=span, as_of=log.clock.as_time(np.float64(log.as_of)))


def _revised(log: ConversionLog, as_of: Any, within: Any) -> ConversionLog:
    """A log that has been read, at an earlier time or with another horizon."""
    if as_of is not None and log.as_of is not None:
        log = log.at(min(log.clock.moment("`as_of`", as_of), log.as_of))
    return log if within is None else log.limited_to(log.clock.duration("`within`", within))


def _design(log: ConversionLog, features: list[str]) -> np.ndarray:
    """Numbers as they are, and a flag for each of a category's commonest values."""
    parts = [np.zeros((len(log.rows), 0), np.float32)]
    for name in features:
        column = columns.column_of(log.features, name)
        if column.dtype.kind == "f":
            parts.append(columns.read_features(f"feature {name!r}", column)[:, None])
        else:
            common = column.value_counts().index[:_MOST_VALUES]
            parts.append(column.cat.codes.to_numpy()[:, None] == common.codes)
    return np.hstack(parts, dtype=np.float32)


def _read_policy(
    policy: Any, index: pd.Index | None, used: pd.Index, names: list[str]
) -> np.ndarray:
    """[rows, arms] probabilities, or [1, arms] if all rows have the same.

    The rows that are `used` are places in a data frame's `index`, or else the log's own labels.
    """
    labelled = isinstance(policy, pd.DataFrame | pd.Series)
    if index is None:
        fits = labelled and policy.index.is_unique and used.isin(policy.index).all()
    else:
        fits = labelled and policy.index.equals(index)
    if fits or isinstance(policy, pd.DataFrame):
        if not fits:
            raise SettingError("a policy's frame must have the same index as the log")
        if len(used) * len(names) > MOST_CELLS:
            raise SettingError(f"a policy by row takes up to {MOST_CELLS:,} rows x arms")
        rows = policy.loc[used] if index is None else policy.iloc[used]
        table = rows if isinstance(rows, pd.DataFrame) else pd.get_dummies(rows)
    else:
        shares = dict(policy) if isinstance(policy, Mapping | pd.Series) else {str(policy): 1}
        table = pd.DataFrame([shares])

    table = table.rename(columns=lambda arm: str(arm).strip())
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


def _horizon(log: ConversionLog, given: bool, trial: Trial, names: list[str]) -> float:
    """The log's, but no more than the policy's rows have aged."""
    plays = np.flatnonzero(trial.policy.any(axis=0))
    oldest = trial.age[(trial.policy[:, plays] > 0).argmax(axis=0)]
    if given and log.within > oldest.min():
        raise SettingError(
            f"`within` must be at most {log.clock.spell_duration(oldest.min())}: no older row is "
            f"one where the policy would play {names[plays[oldest.argmin()]]!r}"
        )
    return float(min(log.within, oldest.min()))
