"""What each feature does to the odds of converting within the horizon."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from jaxbandit.core.settings import RunError, SettingError
from jaxbandit.logs import programs
from jaxbandit.logs.conversion_log import ConversionLog
from jaxbandit.logs.counts import Counts
from jaxbandit.logs.rates import Rates
from jaxbandit.models.fitting import FEW

MOST_VALUES, MOST_CELLS = 30, 300_000_000  # of one category; of distinct rows x columns
_BLOCK = 2**18  # rows at a time in float64


class Term(NamedTuple):
    """One column of the regression."""

    feature: str
    value: str  # of a category, or the step of a number
    against: str
    column: np.ndarray


def fit_effects(
    log: ConversionLog, counts: Counts, rates: Rates, level: float
) -> tuple[pd.DataFrame, np.ndarray]:
    """The table of odds ratios, and what each row's features add to its log odds.

    The log ends at the horizon, so the logistic model's p(x) is the chance to convert by then.
    """
    converted = log.rows["converted"].to_numpy()
    group = _delay_groups(counts, rates)[log.rows["group"].cat.codes]
    features = log.features.reset_index(drop=True).apply(_common_values)
    keys = [group, counts.cell, converted, *(features[name] for name in features)]
    kind = features.groupby(keys, observed=True, dropna=False, sort=False).ngroup().to_numpy()
    _, first, weight = np.unique(kind, return_index=True, return_counts=True)

    terms: list[Term] = []
    for name, column in features.iloc[first].items():
        terms += _terms(str(name), column, weight)
        if len(terms) * len(first) > MOST_CELLS:
            raise SettingError(
                f"{len(first):,} different rows with {len(terms):,} or more columns of features "
                f"exceed {MOST_CELLS:,} cells: fit fewer features, or a sample of the rows"
            )
    x = np.stack([term.column for term in terms], axis=1, dtype=np.float32)
    cell, converted, group = counts.cell[first], converted[first], group[first]
    fit = programs.regression(programs.Weighted(x, cell, converted, weight, group))
    if not fit.converged:
        raise RunError("the fit of the features did not settle: look for extreme values among them")
    slopes = fit.slopes
    score = x @ slopes.astype(np.float32)
    rate, survival = expit(score + fit.intercept), fit.survival[group, cell]
    converts = np.where(
        converted, 1, rate * survival / np.maximum(1 - rate + rate * survival, 1e-12)
    )
    margin = ndtri((1 + level) / 2) * _standard_errors(x, weight, rate, converts)
    with np.errstate(over="ignore"):
        low, ratio, high = np.exp([slopes - margin, slopes, slopes + margin])
    table = pd.DataFrame([term[:3] for term in terms], columns=list(Term._fields[:3]))
    return table.assign(odds_ratio=ratio, low=low, high=high), score[kind]


def shifted(chance: np.ndarray, score: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Add each row's score to its log odds, and keep each group's total as it was."""
    odds, total = logit(chance) + score, np.bincount(group, chance)
    for _ in range(100):
        chance = expit(odds)
        slope = np.bincount(group, chance * (1 - chance)) + 1e-12
        step = np.clip((total - np.bincount(group, chance)) / slope, -1, 1)
        if np.abs(step).max(initial=0) < 1e-9:
            break
        odds += step[group]
    return chance


def _delay_groups(counts: Counts, rates: Rates) -> np.ndarray:
    """A group keeps its own delay law if it can show one. The others join the best known."""
    conversions = counts.converted.sum(axis=1)
    own = ~rates.extrapolated & (conversions >= FEW)
    best = np.lexsort((conversions, rates.own.sum(axis=1), own))[-1]
    return np.unique(np.where(own, np.arange(len(own)), best), return_inverse=True)[1]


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
    return column.cat.set_categories(list(rows.index[:MOST_VALUES]))


def _terms(name: str, column: pd.Series, weight: np.ndarray) -> Iterator[Term]:
    absent = column.isna().to_numpy()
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


def _standard_errors(
    x: np.ndarray, weight: np.ndarray, rate: np.ndarray, converts: np.ndarray
) -> np.ndarray:
    """From the observed information: that of a complete log, less what the pending rows hide."""
    curvature = weight * (rate * (1 - rate) - converts * (1 - converts))
    centre = np.append(0, weight.astype(np.float32) @ x / weight.sum())
    information = np.zeros((len(centre), len(centre)))
    for rows in (slice(first, first + _BLOCK) for first in range(0, len(x), _BLOCK)):
        block = np.pad(x[rows], [(0, 0), (1, 0)], constant_values=1) - centre
        information += (
            block.T * (curvature[rows] + programs.PENALTY * weight[rows] / weight.sum()) @ block
        )
    # Features that copy each other leave a direction without information, and a boundless interval.
    sizes, directions = np.linalg.eigh(information)
    return np.sqrt(directions**2 @ (1 / np.maximum(sizes, 1e-9)))[1:]
