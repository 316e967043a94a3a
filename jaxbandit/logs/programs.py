"""The two model fits behind a report, on weighted counts and with as little compiling as can be.

Their times are the numbers of the cells in `Counts`, since Kaplan-Meier and Cox need only an order.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit import models
from jaxbandit.models.kaplan_meier import plain_curve

CELLS = 256
PENALTY = 1.0  # keeps the effect of a value without conversions finite
_FEW_ROWS, _FEW_GROUPS = 8192, 32  # all logs that are smaller share one compiled program
_QUICK_ROWS = 50_000  # up to here, optimising a program takes longer than it saves


class Weighted(NamedTuple):
    """Distinct rows, and how often each occurs."""

    features: np.ndarray | None
    cell: np.ndarray
    converted: np.ndarray
    weight: np.ndarray
    group: np.ndarray | None = None


class Regression(NamedTuple):
    intercept: Any
    slopes: Any  # of the log odds
    speeds: Any  # slopes of the log hazard
    survival: Any  # [cells], where all features are 0
    converged: Any


def kaplan_meier(rows: Weighted) -> np.ndarray:
    """Each group's share converted by each cell."""
    return 1 - _run(_plain_curves, rows)


def regression(rows: Weighted) -> Regression:
    """A logistic rate, and a delay of any shape whose pace depends on the features too."""
    return _run(_regression, rows)


def _plain_curves(log: models.Log) -> jax.Array:
    return plain_curve(log, by="group")(np.arange(CELLS), group=np.arange(log.groups)[:, None])


def _regression(log: models.Log) -> Regression:
    fit = models.fit(
        log, models.Logistic(penalty=PENALTY), models.Cox(penalty=PENALTY), models.EM()
    )
    survival = fit.delay(np.arange(CELLS), np.zeros(fit.dim, np.float32))
    rate, delay = fit.conversion, fit.delay
    return Regression(
        rate.intercept, rate.coefficients, delay.coefficients, survival, fit.converged
    )


def _run(function: Callable, rows: Weighted) -> Any:
    groups = None if rows.group is None else max(_FEW_GROUPS, int(rows.group.max()) + 1)
    log = models.Log.of(*rows[:4], group=rows.group, groups=groups, resolution=1)
    if (spare := _FEW_ROWS - len(rows.cell)) > 0:
        log = log.per_row(lambda a: np.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, spare)]))
    result = (
        _unoptimised(function)(log.padded()) if len(rows.cell) <= _QUICK_ROWS else function(log)
    )
    return jax.tree.map(lambda array: np.asarray(array, float), result)


@cache
def _unoptimised(function: Callable) -> Callable:
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})
