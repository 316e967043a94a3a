"""Cox's proportional hazards as a delay model."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core.ascent import Stretch
from jaxbandit.core.pytree import pytree
from jaxbandit.models.laws import capped_exp
from jaxbandit.models.log import Log
from jaxbandit.models.pair import Fitter
from jaxbandit.models.regression import FAINT, Family, Regression
from jaxbandit.models.risk_sets import RiskSets


@pytree
class Cox(Regression):
    """A baseline of any shape, times e to a row's score.

    The baseline and ties are Breslow's. A log in whole ticks gets the exact likelihood of its
    ticks instead, since Breslow's understates a tick in which many convert.
    """

    def arrange(self, log: Log) -> Log:
        return RiskSets.arrange(log, by_group=False)

    def bind(self, log: Log, closed_tail: bool) -> tuple[Fitter, Array]:
        sets = RiskSets.of(log, False, closed_tail)
        converts = sets.guess(closed_tail)

        def either(in_ticks: Callable[[], Array], exact: Array) -> Array:
            return exact if log.resolution is None else jnp.where(log.in_ticks, in_ticks(), exact)

        def log_terms(base: Array, scores: Array) -> Array:
            return either(lambda: sets.tick_terms(base, scores), sets.breslow_terms(base, scores))

        def stretch(base: Array, scores: Array, converts: Array, _: Array) -> Stretch:
            def expected() -> Array:  # in ticks nothing resets the jumps, so they may be far off
                at_risk = sets.at_risk(log.weight * converts * capped_exp(scores))
                return jnp.maximum(sets.events, -jnp.expm1(-sets.jumps(base)) * at_risk)

            scale = lax.rsqrt(either(expected, sets.events) + FAINT)
            return lambda step: step * scale

        def polish(base: Array, scores: Array, converts: Array) -> Array:
            return either(lambda: base, sets.breslow(converts, scores))

        family = Family(
            start=polish(sets.product_limit(converts), jnp.float32(0), converts),
            level=(sets.events > 0).astype(jnp.float32),
            predict=sets.survival,
            log_terms=log_terms,
            complete=jnp.multiply,
            stretch=stretch,
            penalty=lambda base: 0.0,
            finish=sets.curve,
            polish=polish,
        )
        return self._fitter(log, family), converts
