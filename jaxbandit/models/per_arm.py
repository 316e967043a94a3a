"""Conversion models without features: one rate for each arm or segment, or certainty."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core.ascent import Stretch
from jaxbandit.core.pytree import pytree
from jaxbandit.core.segments import look_up
from jaxbandit.models.covariates import of_group, required_group
from jaxbandit.models.log import Log
from jaxbandit.models.pair import Fitter
from jaxbandit.models.regression import FAINT


@pytree
class ArmRates:
    """p for each group."""

    rates: Array

    def __call__(self, features: Array | None = None, group: Array | None = None) -> Array:
        return of_group(self.rates, group)


@pytree
class PerArm:
    """One rate for each of the log's groups. A group without rows gets the pooled rate."""

    by: ClassVar[str] = "group"
    closes_tail: ClassVar[bool] = True

    def bind(self, log: Log, converts: Array) -> Fitter:
        group = required_group(log)
        pooled = log.smoothed_rate(converts)
        # A faint prior at the pooled rate keeps every logit finite.
        prior_yes, prior_no = FAINT * pooled, FAINT * jnp.maximum(1 - pooled, FAINT)

        def counts(converts: Array) -> tuple[Array, Array]:
            yes, no = log.by_group(log.weight * converts), log.by_group(log.weight * (1 - converts))
            return yes + prior_yes, no + prior_no

        def refit(_: Array | None, converts: Array) -> Array:
            return jnp.log(jnp.divide(*counts(converts)))

        def stretch(logits: Array, converts: Array) -> Stretch:
            yes, no = counts(converts)
            return lambda step: step * lax.rsqrt(yes * no / (yes + no) + FAINT)

        def penalty(logits: Array) -> Array:
            return (prior_yes * jax.nn.softplus(-logits) + prior_no * jax.nn.softplus(logits)).sum()

        return Fitter(
            start=refit(None, converts),
            predict=lambda logits: look_up(jax.nn.sigmoid(logits), group),
            refit=refit,
            finish=lambda logits: ArmRates(jax.nn.sigmoid(logits)),
            log_terms=lambda logits: look_up(logits, group),
            stretch=stretch,
            penalty=penalty,
        )


@pytree
class Always:
    """Every row converts in the end, which leaves plain survival analysis."""

    by: ClassVar[str] = "nothing"
    closes_tail: ClassVar[bool] = False

    def bind(self, log: Log, converts: Array) -> Fitter:
        return Fitter(None, lambda _: jnp.float32(1), lambda *_: None, lambda _: self)

    def __call__(self, features: Array | None = None, group: Array | None = None) -> Array:
        return jnp.float32(1)
