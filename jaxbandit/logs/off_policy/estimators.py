"""Importance sampling under right censoring, in float64.

A conversion with delay d could only be seen in rows of age d or more. If those are a share G(d) of
the rows, it stands for 1 / G(d) conversions. That needs no model of the delays, which may depend on
the arm and the request in any way. The share is of the rows where the policy would play that arm,
so that a policy may change over the log.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from jaxbandit.models.fitting import FEW

_QUANTILES = 64
_FOLDS = 5
_PRIOR_CONVERSIONS = 5.0  # the pull of an arm's model to the pooled one, and of that to a constant
_SURE = 4.0  # standard errors


class Trial(NamedTuple):
    """A log, oldest row first, and a policy."""

    age: np.ndarray
    delay: np.ndarray  # infinite if pending
    arm: np.ndarray
    propensity: np.ndarray
    policy: np.ndarray  # [rows or 1, arms]
    features: np.ndarray  # [rows, dim]


def estimates(trial: Trial, horizon: float, level: float) -> list[dict[str, Any]]:
    """With weight w, outcome y = converted / G(delay), its exposure c, and a model m:

    IPS is mean(w y), the self-normalised form is sum(w y) / sum(w c), and the doubly robust one is
    mean(m under the policy + w (y - c m)). Without pending rows, y is 0 or 1 and c is 1.
    """
    rows, arms = len(trial.age), trial.policy.shape[1]
    policy = np.broadcast_to(trial.policy, (rows, arms))
    weight = policy[np.arange(rows), trial.arm] / trial.propensity
    converted = trial.delay <= horizon
    shares = _OldEnough(trial)
    outcome = np.zeros(rows)
    outcome[converted] = shares.inverse(trial.delay[converted], trial.arm[converted])

    # Any delay law keeps the estimates consistent. The policy's own gives the least variance.
    delays = _typical_delays(trial.delay[converted], (weight * outcome)[converted], horizon)
    reached = np.searchsorted(delays, trial.age, side="right")
    inverse = np.pad(shares.inverse(delays[:, None], np.arange(arms)), ((1, 0), (0, 0)))
    exposure, square = (
        np.cumsum(inverse**n, axis=0)[reached, trial.arm] / _QUANTILES for n in (1, 2)
    )
    played, under_policy = _model(trial, converted, reached / _QUANTILES)

    gains, stakes = weight * outcome, weight * exposure
    stake = stakes.mean() or 1.0
    robust = under_policy + gains - stakes * played
    ips, normalised = gains.mean(), gains.mean() / stake
    values_and_errors = {
        "ips": (ips, gains - ips * exposure),
        "snips": (normalised, (gains - normalised * stakes) / stake),
        "dr": (robust.mean(), robust),
    }
    one_more = (weight**2 * square).mean() / (rows * stake) or 1.0
    unseen = _unseen_share(weight)
    results = []
    for name, (value, errors) in values_and_errors.items():
        value = float(np.clip(value, 0, 1))
        low, high = _interval(value, errors.var(ddof=1) / rows, one_more, level)
        results.append(
            {
                "estimator": name,
                "rate": value,
                # The traffic that the log says nothing of may convert never, or always.
                "low": low * (1 - unseen),
                "high": min(high + unseen, 1.0),
                "observed_rate": (weight * converted).sum() / (weight.sum() or 1.0),
                "rows": rows,
                "effective_rows": weight.sum() ** 2 / ((weight**2).sum() or 1.0),
                "overlap": weight.mean(),
                "poorly_determined": bool(gains.sum() ** 2 < FEW * ((gains**2).sum() or 1.0)),
            }
        )
    return results


class _OldEnough:
    """G: of the policy's plays of an arm, the share in rows that have reached an age."""

    def __init__(self, trial: Trial) -> None:
        rows, arms = len(trial.age), trial.policy.shape[1]
        plays = np.cumsum(trial.policy if len(trial.policy) > 1 else np.ones((rows, 1)), axis=0)
        plays /= np.where(plays[-1] > 0, plays[-1], 1)
        self._shares, self._youth = np.broadcast_to(plays, (rows, arms)), -trial.age

    def inverse(self, delay: np.ndarray, arm: np.ndarray) -> np.ndarray:
        """1 / G, and 0 where the policy has no such plays."""
        shares = self._shares[np.searchsorted(self._youth, -delay, side="right") - 1, arm]
        return 1 / np.where(shares > 0, shares, np.inf)


def _typical_delays(delays: np.ndarray, weights: np.ndarray, horizon: float) -> np.ndarray:
    levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    if not weights.any():
        return levels * horizon
    return np.quantile(delays, levels, weights=weights, method="inverted_cdf")


def _model(trial: Trial, converted: np.ndarray, due: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's rate under its own arm and under the policy, from a fit to the other folds.

    It is least squares of `converted` on `due` x [1, features], for each arm.
    """
    rows = len(due)
    x = trial.features - trial.features.mean(axis=0, dtype=float)
    x = np.hstack([np.ones((rows, 1)), x / np.where(x.any(axis=0), x.std(axis=0), 1)])
    # At random, since a log may come in any pattern, and not by a seed that may have made the log.
    fold = np.random.default_rng(list(b"folds")).integers(_FOLDS, size=rows)
    ridge = _PRIOR_CONVERSIONS * (due.sum() + 1) / (converted.sum() + 1) * np.eye(x.shape[1])

    def fitted(members: np.ndarray, prior: np.ndarray, pull: np.ndarray) -> np.ndarray:
        """[folds, dim], each without its own fold."""
        parts = [members[fold[members] == number] for number in range(_FOLDS)]
        designs = [x[part] * due[part, None] for part in parts]
        gram = np.array([design.T @ design for design in designs])
        moment = np.array(
            [converted[part] @ design for part, design in zip(parts, designs, strict=True)]
        )
        target = moment.sum(axis=0) - moment + prior @ pull
        return np.linalg.solve(gram.sum(axis=0) - gram + pull, target[..., None])[..., 0]

    free_mean = ridge.copy()
    free_mean[0, 0] = 1
    pooled = fitted(np.arange(rows), np.zeros(x.shape[1]), free_mean)
    by_arm = np.split(np.argsort(trial.arm, kind="stable"), np.cumsum(np.bincount(trial.arm))[:-1])
    slopes = np.stack([fitted(members, pooled, ridge) for members in by_arm], axis=1)
    under_policy = np.empty(rows)
    for number in range(_FOLDS):
        own = fold == number
        mixed = (trial.policy[own] if len(trial.policy) > 1 else trial.policy) @ slopes[number]
        under_policy[own] = (x[own] * mixed).sum(axis=1)
    return (x * slopes[fold, trial.arm]).sum(axis=1), under_policy


def _unseen_share(weight: np.ndarray) -> float:
    """Weights average 1, unless the policy plays where the log could not."""
    shortfall = 1 - weight.mean()
    return shortfall if shortfall > 1e-4 + _SURE * weight.std() / np.sqrt(len(weight)) else 0.0


def _interval(value: float, variance: float, one_more: float, level: float) -> tuple[float, float]:
    """A beta law with half a conversion more and half a miss more, as in Jeffreys' interval.

    A normal one would be too low and too short when few conversions carry the weight.
    """
    mean = (value + one_more / 2) / (1 + one_more)
    spread = (variance + one_more**2 / 2) / (1 + one_more) ** 3
    size = mean * (1 - mean) / spread - 1
    if size <= 0:
        return 0.0, 1.0
    low, high = betaincinv(mean * size, (1 - mean) * size, [(1 - level) / 2, (1 + level) / 2])
    return min(low, value), max(high, value)
