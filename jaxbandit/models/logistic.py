"""The logistic conversion model."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core.ascent import Stretch
from jaxbandit.core.pytree import pytree
from jaxbandit.models.covariates import Score
from jaxbandit.models.log import Log
from jaxbandit.models.pair import Fitter
from jaxbandit.models.regression import FAINT, Family, Regression, faint


@pytree
class LogisticRate:
    """p(x) = sigmoid(intercept + x . coefficients), or with a network as the score."""

    logit: Array  # where the score is 0
    score: Score

    def __call__(self, features: Array | None = None, group: Array | None = None) -> Array:
        return jax.nn.sigmoid(self.logit + self.score(features, group))

    @property
    def intercept(self) -> Array:
        return self.logit - self.score.offset

    @property
    def coefficients(self) -> Array:
        return self.score.coefficients


@pytree
class Logistic(Regression):
    """Logistic regression with an intercept."""

    closes_tail: ClassVar[bool] = True

    def bind(self, log: Log, converts: Array) -> Fitter:
        share = log.smoothed_rate(converts)
        start = jax.scipy.special.logit(jnp.minimum(share, 0.95))

        def stretch(base: Array, scores: Array, converts: Array, curvature: Array) -> Stretch:
            return lambda step: step * lax.rsqrt(curvature.sum() + FAINT)

        family = Family(
            start=start,
            level=jnp.float32(1),
            predict=lambda base, scores: jax.nn.sigmoid(base + scores),
            log_terms=jnp.add,
            complete=lambda logit, converts: converts * logit - jax.nn.softplus(logit),
            stretch=stretch,
            penalty=lambda base: faint((base - start) ** 2),
            finish=LogisticRate,
        )
        return self._fitter(log, family)
