"""The model behind a report's effects: a logistic rate, and a Cox delay on the cells' numbers."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit import models
from jaxbandit.logs.compiling import quickly
from jaxbandit.logs.fitting.counts import CELLS

PENALTY = 1.0  # keeps the effect of a value without conversions finite
_FEW_ROWS = 8192  # all logs that are smaller share one compiled program
_QUICK_ROWS = 50_000  # up to here, optimising a program takes longer than it saves


class Weighted(NamedTuple):
    """Distinct rows, and how often each occurs."""

    features: np.ndarray
    cell: np.ndarray
    converted: np.ndarray
    weight: np.ndarray


class Regression(NamedTuple):
    intercept: Any
    slopes: Any  # of the log odds
    speeds: Any  # slopes of the log hazard
    survival: Any  # [cells], where all features are 0
    converged: Any

    @staticmethod
    def of(rows: Weighted) -> "Regression":
        log = models.Log.of(*rows, resolution=1)
        if (spare := _FEW_ROWS - len(rows.cell)) > 0:
            log = log.per_row(lambda a: np.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, spare)]))
        result = quickly(_fit)(log.padded()) if len(rows.cell) <= _QUICK_ROWS else _fit(log)
        return jax.tree.map(lambda array: np.asarray(array, float), result)


def _fit(log: models.Log) -> Regression:
    fit = models.fit(
        log, models.Logistic(penalty=PENALTY), models.Cox(penalty=PENALTY), models.EM()
    )
    survival = fit.delay(np.arange(CELLS), np.zeros(fit.dim, np.float32))
    rate, delay = fit.conversion, fit.delay
    return Regression(
        rate.intercept, rate.coefficients, delay.coefficients, survival, fit.converged
    )
