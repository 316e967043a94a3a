"""One draw from a bootstrap: its fit, and what an agent keeps of that to score arms."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.records import Context, Info
from jaxbandit.models import EM, Gradient, Linear, Log, condensed
from jaxbandit.models.fitting import Job, fit_arranged
from jaxbandit.models.pair import ConversionModel, DelayModel

_MOST_ITERATIONS = 200
_STANDARD_ERRORS = 0.05  # from the optimum; a resample moves it by about 1


class Member(NamedTuple):
    """A member that is all zeros scores every arm alike."""

    conversion: Any
    delay: Any  # None where all arms share F: the largest p is then the largest p F
    horizon: Array

    def scores(self, context: Context) -> Array:
        """p(x) F(horizon | x) for each arm, up to a common factor."""
        score = self.conversion(context.rows, context.arm_id)
        if self.delay is not None:
            score = score * (1 - self.delay(self.horizon, context.rows, context.arm_id))
        return jnp.broadcast_to(score, context.mask.shape)


def fit_member(
    log: Log,
    conversion: ConversionModel,
    delay: DelayModel,
    tolerance: float | None,
    *,
    horizon: Array,
    ticks: int | None,
    ordered_from: int,
) -> tuple[Member, Info]:
    """Fit a log whose times are below `ticks`, and whose rows from `ordered_from` are a history."""
    method = _method(log, conversion, tolerance)
    if ticks and isinstance(method, EM) and condensed.suits(conversion, delay, log, ticks):
        rate, iterations, converged = condensed.fit_rate(method, log, ticks, ordered_from)
        member = Member(rate, None, horizon)
    else:
        fit = fit_arranged(Job(conversion, delay, method, horizon), delay.arrange(log))
        curve = None if delay.by == "nothing" else fit.delay.only_at(horizon)
        member, iterations, converged = (
            Member(fit.conversion, curve, horizon),
            fit.iterations,
            fit.converged,
        )
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(member)]).all()
    # Labels that are all alike say nothing about the arms.
    all_converted = (log.converted | (log.weight == 0)).all()
    member = jax.tree.map(lambda leaf: jnp.where(finite & ~all_converted, leaf, 0), member)
    return member, Info(iterations, ~converged & finite, ~finite & ~all_converted)


def _method(log: Log, conversion: ConversionModel, tolerance: Any) -> EM | Gradient:
    if tolerance is None and not isinstance(conversion, Linear):
        slope: Any = _STANDARD_ERRORS / jnp.sqrt(1 + log.events.sum())
        return Gradient(tolerance=slope, max_iterations=_MOST_ITERATIONS)
    if tolerance is None:
        tolerance = 0.005 * log.events.sum() / jnp.maximum(log.weight.sum(), 1)
    return EM(tolerance, _MOST_ITERATIONS, check_every=4 if isinstance(conversion, Linear) else 1)
