"""The linear conversion model."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.ascent import Stretch
from jaxbandit.core.linalg import combine, dot, gram_solver, inverse_root, moments, whitening
from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import SettingError, static
from jaxbandit.models.covariates import Design, Score
from jaxbandit.models.log import Log
from jaxbandit.models.pair import Fitter

_EDGE = 1e-6  # the likelihood needs p strictly between 0 and 1


@pytree
class LinearRate:
    """p(x) = intercept + x . coefficients, clipped to [0, 1]."""

    level: Array  # where the score is 0
    score: Score

    @staticmethod
    def through_origin(coefficients: Array) -> "LinearRate":
        score = Score(coefficients, jnp.zeros_like(coefficients), None, "features")
        return LinearRate(jnp.float32(0), score)

    def __call__(self, features: Array | None = None, group: Array | None = None) -> Array:
        return jnp.clip(self.level + self.score(features, group), 0, 1)

    @property
    def intercept(self) -> Array:
        return self.level - self.score.offset

    @property
    def coefficients(self) -> Array:
        return self.score.coefficients


@pytree
class Linear:
    """Weighted least squares, started from the labels seen so far."""

    intercept: bool = static(True)
    """Gigli & Stella's model has none."""
    by: ClassVar[str] = "features"
    closes_tail: ClassVar[bool] = False

    def bind(self, log: Log, converts: Array) -> Fitter:
        columns, finish = self._whitened(log)
        gram = moments(columns, log.weight)[1]
        total = log.weight.sum()
        solve = gram_solver(gram / total, rescale=False)

        def stretch(theta: Array, converts: Array) -> Stretch:
            rate = log.smoothed_rate(converts)
            root = inverse_root(gram + jnp.eye(len(gram), dtype=gram.dtype))
            return lambda step: dot(step, root) * jnp.sqrt(rate * jnp.maximum(1 - rate, 0.1))

        def logit(theta: Array) -> Array:
            return jax.scipy.special.logit(jnp.clip(combine(theta, columns), _EDGE, 1 - _EDGE))

        fitter = least_squares(columns, log.weight / total, solve, 0.0, finish)
        start = fitter.refit(None, log.converted)
        return fitter._replace(start=start, log_terms=logit, stretch=stretch)

    def _whitened(self, log: Log) -> tuple[Array, Callable[[Array], LinearRate]]:
        """Decorrelated columns, which float32 needs for a feature like a year."""
        if self.intercept:
            design = Design.of(log, "features")
            columns = jnp.pad(design.columns, ((1, 0), (0, 0)), constant_values=1)
            return columns, lambda theta: LinearRate(theta[0], design.score(theta[1:]))
        if not len(log.columns):
            raise SettingError("Linear(intercept=False) needs features, and this log has none")
        basis = whitening(moments(log.columns, log.weight / log.weight.sum())[1])
        return dot(basis, log.columns), lambda theta: LinearRate.through_origin(dot(theta, basis))


def least_squares(
    columns: Array,
    weight: Array,
    solve: Callable[[Array], Array],
    seen: Array | float,
    finish: Callable[[Array], LinearRate],
) -> Fitter:
    """Regress `converts` on the columns. `seen` is the weighted sum of converted rows left out.

    A row's weights as a 1 and as a 0 add up to its own, so the Gram matrix in `solve` is fixed.
    """
    return Fitter(
        start=None,
        predict=lambda theta: linear_rate(theta, columns),
        refit=lambda _, converts: solve(seen + dot(columns, weight * converts)),
        finish=finish,
        ascends=False,
    )


def linear_rate(theta: Array, columns: Array) -> Array:
    return jnp.clip(dot(theta, columns), 0, 1)
