"""The weighted Kaplan-Meier delay model."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import one_of
from jaxbandit.models.covariates import Design
from jaxbandit.models.curves import StepCurve
from jaxbandit.models.log import Log
from jaxbandit.models.pair import Fitter
from jaxbandit.models.regression import FAINT
from jaxbandit.models.risk_sets import RiskSets


@pytree
class KaplanMeier:
    """A delay law of any shape. A row censored at an event's time is still at risk."""

    by: str = one_of("nothing", "group")
    """One law for all rows, or one for each group."""

    def arrange(self, log: Log) -> Log:
        return RiskSets.arrange(log, by_group=self.by == "group")

    def bind(self, log: Log, closed_tail: bool) -> tuple[Fitter, Array]:
        sets = RiskSets.of(log, self.by == "group", closed_tail)
        converts, no_score = sets.guess(closed_tail), Design.of(log, "nothing").score(jnp.zeros(0))
        fitter = Fitter(
            start=sets.product_limit(converts),
            predict=sets.survival,
            refit=lambda _, converts: sets.product_limit(converts),
            finish=lambda log_jumps: sets.curve(log_jumps, no_score),
            log_terms=sets.tick_terms,
            stretch=lambda *_: lambda step: step * lax.rsqrt(sets.events + FAINT),
        )
        return fitter, converts


def kaplan_meier(time: ArrayLike, event: ArrayLike, weight: ArrayLike | None = None) -> StepCurve:
    """The plain weighted Kaplan-Meier curve, in which every row converts in the end."""
    model, log = KaplanMeier(), Log.of(None, time, event, weight, resolution=0)
    return _product_limit(model, model.arrange(log.padded()))


@jax.jit
def _product_limit(model: KaplanMeier, log: Log) -> StepCurve:
    fitter, _ = model.bind(log, closed_tail=False)
    return fitter.finish(fitter.start)
