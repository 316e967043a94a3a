"""What ConversionTS believes, in the units of its user."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from jaxbandit.models.cohorts.change import Change
from jaxbandit.models.cohorts.fit import Fit
from jaxbandit.models.cohorts.shrinkage import TINY
from jaxbandit.models.cohorts.sums import Cohorts


class Beliefs(NamedTuple):
    """Arrays of fixed size, with times in ticks. Rows that are not in use have an id or time of -1.

    A rate is within the window, on the average remembered day, and for the average request.
    """

    arm_id: Array  # [arms]; a single row, for all of them, if the agent does not heed their ids
    rate: Array  # [arms]
    low: Array
    high: Array
    delay: Array  # [bins]
    converted_by: Array  # [arms, bins] the share of an arm's conversions within that delay
    first_tick: Array  # [cohorts] of the decisions in each, oldest first
    last_tick: Array
    day_effect: Array  # [cohorts] the factor on all arms' rates; NaN where there is no cohort
    forgot_at: Array  # the clock when it last forgot, or -1
    forgot_before: Array  # the time of the change that it then found, or -1
    chance_of_change: Array  # that the arms have changed since

    @staticmethod
    def of(cohorts: Cohorts, fit: Fit, change: Change, clock: Array, level: float) -> "Beliefs":
        """The interval is normal in the log rate, and allows for the conversions past any age."""
        rates, timeline, watch = fit.rates, cohorts.timeline, change.watch
        index = jnp.arange(rates.features.shape[1])[None]
        x = jnp.where(index >= index.size - fit.arm_dim, rates.features, index == 0)
        variance = rates.posterior.variance_at(x) * rates.level
        mean = jnp.maximum((rates.theta * x).sum(axis=1), jnp.sqrt(variance) / 2)
        unseen = cohorts.lived(clock).max(axis=0) == 0
        tail = -jnp.log1p(-jnp.where(unseen[None], fit.delays.law, 0).sum(axis=1))
        spread = jnp.sqrt(variance / (mean * mean + TINY) + tail * tail)
        factor = jnp.exp(ndtri((1 + level) / 2) * spread)
        rate, low, high = (jnp.minimum(rates.unit * mean * f, 1) for f in (1, 1 / factor, factor))

        ids = jnp.arange(len(rate), dtype=jnp.int32)
        if cohorts.roster is not None:
            ids = jnp.where(cohorts.roster.first >= 0, cohorts.roster.ids, -1)
        kept = (fit.exposure.counts > 0) & (cohorts.sums.decisions > 0)
        return Beliefs(
            arm_id=ids if len(ids) > 1 else ids - 1,
            rate=rate,
            low=low,
            high=high,
            delay=cohorts.edges[1:] - 1,
            converted_by=jnp.minimum(fit.delays.law.cumsum(axis=1), 1),
            first_tick=jnp.where(kept, timeline.earliest, -1),
            last_tick=jnp.where(kept, timeline.latest, -1),
            day_effect=jnp.where(kept, fit.days.effect, jnp.nan),
            forgot_at=jnp.where(watch.changes > 0, watch.forgot_at, -1),
            forgot_before=jnp.where(watch.changes > 0, watch.kept_from, -1),
            chance_of_change=change.probability,
        )
