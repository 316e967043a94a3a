"""What each feature does to the odds of converting within the horizon."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, exprel, ndtri

from jaxbandit.core.settings import RunError, SettingError
from jaxbandit.logs.fitting.counts import Counts
from jaxbandit.logs.fitting.regression import PENALTY, Regression, Weighted
from jaxbandit.logs.reading.conversion_log import ConversionLog

MOST_VALUES, MOST_CELLS = 30, 300_000_000  # of one category; of distinct rows x columns
_NEVER = 1e-9  # a chance
_BLOCK = 2**16  # rows at a time in float64


class Term(NamedTuple):
    """One column of the regression."""

    feature: str
    value: str  # of a category, or the step of a number
    against: str
    column: np.ndarray


def fit_effects(
    log: ConversionLog, counts: Counts, level: float
) -> tuple[pd.DataFrame, np.ndarray]:
    """The table of odds ratios, and each row's log odds of converting yet if it is pending.

    The log ends at the horizon, so the logistic model's p(x) is the chance to convert by then.
    """
    features = [_common_values(column) for _, column in log.features.reset_index(drop=True).items()]
    group = log.rows["group"].reset_index(drop=True)
    # Groups differ in rate and delay, and a feature should not take the credit for that.
    is_feature = any(
        column.equals(group) for _, column in log.features.reset_index(drop=True).items()
    )
    controls = [] if is_feature or len(group.cat.categories) == 1 else [_commonest(group)]
    converted = log.rows["converted"].to_numpy()
    keys = [counts.cell, converted, *features, *controls]
    kind = group.groupby(keys, observed=True, dropna=False, sort=False).ngroup().to_numpy()
    first, weight = np.unique(kind, return_index=True)[1], np.bincount(kind, log.weight)

    terms = [term for column in features for term in _terms(column.iloc[first], weight)]
    columns = [*terms, *(term for c in controls for term in _terms(c.iloc[first], weight))]
    if len(columns) * len(first) > MOST_CELLS:
        raise SettingError(
            f"{len(first):,} different rows with {len(columns):,} columns of features exceed "
            f"{MOST_CELLS:,} cells: fit fewer features, or a sample of the rows"
        )
    x = np.stack([term.column for term in columns], axis=1, dtype=np.float32)
    x -= weight.astype(np.float32) @ x / weight.sum()
    rows = Weighted(x, counts.cell[first], converted[first], weight)
    fit = Regression.of(rows)
    if not fit.converged:
        raise RunError("the fit of the features did not settle: look for extreme values among them")

    odds, errors = _odds_and_errors(rows, fit)
    slopes, margin = fit.slopes[: len(terms)], ndtri((1 + level) / 2) * errors[: len(terms)]
    with np.errstate(over="ignore"):
        low, ratio, high = np.exp([slopes - margin, slopes, slopes + margin])
    table = pd.DataFrame([term[:3] for term in terms], columns=list(Term._fields[:3]))
    return table.assign(odds_ratio=ratio, low=low, high=high), odds[kind]


def shared_out(
    totals: np.ndarray, odds: np.ndarray, group: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Chances from log odds, shifted in each group so that they add up to its total."""
    for _ in range(100):
        chance = expit(odds)
        found = np.bincount(group, weight * chance, len(totals))
        step = np.log(np.maximum(totals, 1e-12) / np.maximum(found, 1e-300)) * (found > 0)
        if np.abs(step).max() < 1e-9:
            break
        odds = odds + step[group]
    return chance


def _common_values(column: pd.Series) -> pd.Series:
    """A category with its rarest values merged into one missing value."""
    if column.dtype.kind == "f":
        return column
    rows = column.value_counts().loc[lambda rows: rows > 0]
    if len(rows) > MOST_VALUES and 2 * len(rows) > len(column):
        raise SettingError(
            f"the feature {column.name!r} has {len(rows):,} different texts in {len(column):,} "
            f"rows, such as {rows.index[0][:40]!r}. Leave out ids and dates, and write numbers "
            "without their unit"
        )
    return _commonest(column)


def _commonest(column: pd.Series) -> pd.Series:
    rows = column.value_counts()
    return column.cat.set_categories(list(rows.index[rows > 0][:MOST_VALUES]))


def _terms(column: pd.Series, weight: np.ndarray) -> Iterator[Term]:
    name, absent = str(column.name), column.isna().to_numpy()
    if column.dtype.kind == "f":
        values, against = column.to_numpy(), "the mean"
        mean = np.average(values[~absent], weights=weight[~absent]) if not absent.all() else 0
        apart = np.where(absent, 0, values - mean)
        spread = np.sqrt(weight @ apart**2 / max(1, weight[~absent].sum()))
        varies = column.max() > column.min()
        if varies:
            step = float(f"{spread:.1g}")
            yield Term(name, f"+{step:g}", "", (apart / step).astype(np.float32))
    else:
        against, *others = column.cat.categories
        varies = bool(others)
        yield from (Term(name, value, against, (column == value).to_numpy()) for value in others)
    if absent.any() and not absent.all():
        yield Term(name, "(missing)" if column.dtype.kind == "f" else "(other)", against, absent)
    elif not varies:
        raise SettingError(f"the feature {name!r} is the same in every row, so it has no effect")


def _odds_and_errors(rows: Weighted, fit: Regression) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log odds by equation 1, and the slopes' standard errors.

    Those come from the squares of the rows' gradients, in the rate's and the delay's slopes
    together, since among young rows a lower rate and a slower pace look alike.
    """
    x, converted = rows.features, rows.converted
    prior = fit.intercept + x @ fit.slopes.astype(np.float32)
    baseline = np.append(0, -np.log(np.maximum(fit.survival, _NEVER)))
    pace = np.exp(x @ fit.speeds.astype(np.float32))
    before, after = pace * baseline[rows.cell], pace * baseline[rows.cell + 1]
    odds = prior + np.where(fit.survival[rows.cell] > 0, -after, 4 * np.log(_NEVER))
    converts = np.where(converted, 1, expit(odds))
    in_rate = converts - expit(prior)
    in_pace = np.where(converted, 1 / exprel(after - before) - before, -converts * after)

    size = x.shape[1] + 1
    information = np.zeros((2 * size, 2 * size))
    for part in (slice(first, first + _BLOCK) for first in range(0, len(x), _BLOCK)):
        block, weight = np.pad(x[part], [(0, 0), (1, 0)], constant_values=1), rows.weight[part]
        gradients = np.hstack([block * in_rate[part, None], block * in_pace[part, None]])
        penalty = PENALTY * block.T * (weight / rows.weight.sum()) @ block
        information += gradients.T * weight @ gradients + np.kron(np.eye(2), penalty)
    # Features that copy each other leave a direction without information, and a boundless interval.
    sizes, directions = np.linalg.eigh(information)
    return odds, np.sqrt(directions**2 @ (1 / np.maximum(sizes, 1e-9)))[1:size]
