"""Each group's chance to convert by each age, with an interval at the horizon.

As far as a group's rows have aged, that is its own Kaplan-Meier curve, which assumes nothing about
its delays. Only beyond that does it borrow a shape from the others.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, gammaincinv

from jaxbandit.logs.fitting.counts import Counts
from jaxbandit.models.fitting import FEW

_ENOUGH_ROWS, _ENOUGH_SHARE = 100, 0.02  # of those too young; either carries a curve on


class Rates(NamedTuple):
    curves: np.ndarray  # [groups, knots]
    own: np.ndarray  # [groups, knots]: whether the curve there rests on the group's own rows
    low: np.ndarray  # [groups + 1]: for each group, and then for the whole log
    high: np.ndarray

    @staticmethod
    def of(counts: Counts, level: float) -> "Rates":
        at_risk, seen, tail = counts.at_risk, counts.kaplan_meier(), (1 - level) / 2
        too_young = np.cumsum(counts.waiting, axis=1) - counts.waiting
        own = at_risk >= np.minimum(_ENOUGH_ROWS, _ENOUGH_SHARE * too_young)
        own |= np.maximum.accumulate((counts.converted == at_risk) & (at_risk > 0) & own, axis=1)
        reach = np.where(own, counts.knots, 0).max(axis=1, keepdims=True)
        recent = own & (counts.knots >= reach / 2)

        known = np.maximum.accumulate(np.where(own, seen, 0), axis=1)
        borrowed, doubt = _borrowed(counts, seen, own, recent, tail)
        # No fewer than have converted, even if some did so where too few rows have been.
        so_far = np.cumsum(counts.converted, axis=1) / counts.rows[:, None]
        curves = np.where(too_young > 0, np.clip(known + borrowed, so_far, 1), so_far)

        share = counts.rows / counts.rows.sum()
        rate, variance, step = _greenwood(counts, known[:, -1], own)
        low, high = _beta_interval(
            np.append(rate, share @ rate),
            np.append(variance, share**2 @ variance),
            np.append(step, (share * step).max()),
            tail,
        )
        # What a group's rows are too young to show lies between nothing and a pace that holds up.
        unseen = (1 - rate) * -np.expm1(
            -_pace(counts, recent, tail) * (counts.knots[-1] - reach[:, 0])
        )
        unseen = np.maximum.reduce([unseen, doubt * borrowed[:, -1], curves[:, -1] - rate])
        unseen = np.where(own[:, -1], 0, np.minimum(unseen, 1 - rate))
        return Rates(curves, own, low, np.minimum(high + np.append(unseen, share @ unseen), 1))

    @property
    def extrapolated(self) -> np.ndarray:
        return ~self.own[:, -1]

    def converts_later(self, group: np.ndarray, cell: np.ndarray) -> np.ndarray:
        """The chance that a row which has got through its cell converts by the horizon."""
        return _ratio(self.curves[:, -1:] - self.curves, 1 - self.curves)[group, cell]


def _greenwood(
    counts: Counts, rate: np.ndarray, own: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rate, its variance, and what one more conversion among the oldest rows would add."""
    survivors = counts.at_risk - counts.converted
    terms = _ratio(counts.converted * own, counts.at_risk * survivors)
    oldest = np.where(own, survivors, np.inf).min(axis=1)
    step = np.where(oldest > 0, _ratio((1 - rate) ** 2, oldest + 1 - rate), 1 / counts.rows)
    return rate, (1 - rate) ** 2 * terms.sum(axis=1), step


def _beta_interval(
    rate: np.ndarray, variance: np.ndarray, step: np.ndarray, tail: float
) -> tuple[np.ndarray, np.ndarray]:
    """Close to Clopper and Pearson's interval, for the count that has this mean and variance.

    The upper end allows for one more conversion where it would weigh most, so it stays wide where
    few rows have reached the horizon, and where none has converted.
    """
    size = np.where(variance > 0, _ratio(rate * (1 - rate), variance), 1 / step)
    low = betaincinv(rate * size, (1 - rate) * size + 1, tail)
    raised = np.minimum(rate + step, 1)
    size = raised * (1 - raised) / (variance + step**2)
    high = betaincinv(raised * size, (1 - raised) * size, 1 - tail)
    return np.where(rate > 0, low, 0), np.where(raised < 1, np.maximum(high, raised), 1)


def _borrowed(
    counts: Counts, seen: np.ndarray, own: np.ndarray, recent: np.ndarray, tail: float
) -> tuple[np.ndarray, np.ndarray]:
    """What each curve gains past its own part, and the factor by which chance could raise that.

    The shape is that of the groups that reach the horizon. It is scaled to the group's conversions
    at its oldest ages, so a group that has gone quiet gains little.
    """
    before = np.pad(1 - seen[:, :-1], [(0, 0), (1, 0)], constant_values=1)
    followed = _ratio(counts.at_risk, before)  # the rows that are old enough, converted or not
    mature = own[:, -1]
    lenders = mature if counts.converted[mature].sum() >= FEW else np.ones_like(mature)
    events, rows = ((x * own)[lenders].sum(axis=0) for x in (counts.converted, followed))
    shape = _continued(events, rows, counts.knots)

    def observed_and_expected(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (counts.converted * cells).sum(axis=1) + 1, (followed * cells) @ shape

    observed, expected = observed_and_expected(own)
    overall = observed / (expected + 1)
    observed, expected = observed_and_expected(recent)
    scale = observed / (expected + 1 / overall)
    doubt = gammaincinv(observed, 1 - tail) / observed
    return scale[:, None] * np.cumsum(shape * ~own, axis=1), doubt


def _continued(events: np.ndarray, rows: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The share that converts in each cell. Past the oldest rows, it goes on falling as it did."""
    shape, reach = _ratio(events, rows), knots[rows > 0].max()
    thirds = np.ceil(3 * knots / reach) if reach else np.zeros_like(knots)
    middle, last = (shape[thirds == third].sum() for third in (2, 3))
    if not last:
        return shape
    one_conversion = 1 / rows[rows > 0].max()
    fall = min(last / (middle + one_conversion), 0.9)
    beyond = last * fall / (1 - fall) * (1 - fall ** np.maximum(3 * knots / reach - 3, 0))
    return shape + np.diff(beyond, prepend=0)


def _pace(counts: Counts, recent: np.ndarray, tail: float) -> np.ndarray:
    """An upper bound on each group's hazard at its oldest ages."""
    exposure = (counts.at_risk * recent) @ np.diff(counts.knots, prepend=0)
    events = gammaincinv((counts.converted * recent).sum(axis=1) + 1, 1 - tail)
    return events / np.maximum(exposure, 1e-9 * counts.knots[-1])


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """With 0 wherever there is nothing to divide by."""
    return np.divide(above, below, out=np.zeros(np.shape(above)), where=below > 0)
