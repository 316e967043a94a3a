"""The two model fits behind a report, on weighted counts and with as little compiling as can be.

Their times are the numbers of the cells in `Counts`, since Kaplan-Meier needs only an order.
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
    group: np.ndarray


class Regression(NamedTuple):
    intercept: Any
    slopes: Any
    survival: Any  # [groups, cells]
    converged: Any


def kaplan_meier(rows: Weighted) -> np.ndarray:
    """Each group's share converted by each cell."""
    return 1 - _run(_plain_curves, rows)


def regression(rows: Weighted) -> Regression:
    """A logistic rate, with a delay law of any shape for each group."""
    return _run(_regression, rows)


def _plain_curves(log: models.Log) -> jax.Array:
    return _survival(plain_curve(log, by="group"), log)


def _regression(log: models.Log) -> Regression:
    fit = models.fit(log, models.Logistic(penalty=PENALTY), models.KaplanMeier(by="group"))
    rate = fit.conversion
    return Regression(rate.intercept, rate.coefficients, _survival(fit.delay, log), fit.converged)


def _survival(curve: Any, log: models.Log) -> jax.Array:
    return curve(np.arange(CELLS), group=np.arange(log.groups)[:, None])


def _run(function: Callable, rows: Weighted) -> Any:
    groups = max(_FEW_GROUPS, int(rows.group.max()) + 1)
    log = models.Log.of(*rows[:4], group=rows.group, groups=groups, resolution=0)
    if (spare := _FEW_ROWS - len(rows.cell)) > 0:
        log = log.per_row(lambda a: np.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, spare)]))
    result = (
        _unoptimised(function)(log.padded()) if len(rows.cell) <= _QUICK_ROWS else function(log)
    )
    return jax.tree.map(lambda array: np.asarray(array, float), result)


@cache
def _unoptimised(function: Callable) -> Callable:
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})
