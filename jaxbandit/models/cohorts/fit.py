"""ConversionTS's whole model, fitted in three steps: the delays, the days, and the rates.

E conversions[cohort c, arm k] = day[c] * F_k(age of c) * sum of x . theta_k over its decisions
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.models.cohorts.days import Days
from jaxbandit.models.cohorts.delays import Delays
from jaxbandit.models.cohorts.rates import Exposure, Rates
from jaxbandit.models.cohorts.sums import Cohorts

_LEAST = 0.05  # of the mean rate, since a linear one can be negative


class Fit(NamedTuple):
    delays: Delays
    days: Days
    exposure: Exposure
    rates: Rates
    arm_dim: int

    @staticmethod
    def of(
        cohorts: Cohorts,
        clock: Array,
        kept_from: Array,
        coefficients: Array,
        factors: Array,
        own: int,
        arm_dim: int,
    ) -> "Fit":
        """From the `coefficients` and the prior's `factors` that the fit before this one gave.

        Cohorts that began before `kept_from` still tell of delays, but not of rates.
        """
        delays = Delays.fit(
            cohorts.edges, cohorts.lived(clock), cohorts.conversions, cohorts.delays
        )
        counts = (cohorts.timeline.earliest >= kept_from).astype(jnp.float32)
        expected = expected_by(cohorts, coefficients, counts, delays.matured)
        days = Days.fit(counts[:, None] * cohorts.conversions, expected)
        exposure = Exposure(counts, days.effect[:, None] * delays.matured, days.effect[:, None])
        if own:  # errors that all arms share change no choice
            exposure = exposure._replace(
                error=delays.unresolved, delay_doubt=delays.doubt, day_doubt=days.doubt
            )
        return Fit(delays, days, exposure, Rates.fit(cohorts, exposure, own, factors), arm_dim)


def expected_by(cohorts: Cohorts, coefficients: Array, counts: Array, matured: Array) -> Array:
    """[cohorts, arms]: the conversions so far that these rates predict, on usual days."""
    in_the_end = (cohorts.sums.gram[:, :, 0] * coefficients[None]).sum(axis=2)
    least = 1e-6 + _LEAST * jnp.abs(in_the_end.sum()) / (cohorts.plays.sum() + 1)
    return counts[:, None] * matured * jnp.maximum(in_the_end, least * cohorts.plays)
