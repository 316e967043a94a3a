"""ConversionTS, the agent to use."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.rate_ts import RateTS
from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import real
from jaxbandit.models.change import strongest_change
from jaxbandit.models.cohort_rates import Rates
from jaxbandit.models.cohorts import Cohorts
from jaxbandit.models.delay_bins import Maturity

_FORGOTTEN = 0.9  # at each refit that still finds the change


@pytree
class ConversionTS(RateTS):
    """Thompson sampling that learns rates and delays together, at a flat cost per decision."""

    _: KW_ONLY
    alarm: float = real(4.0, above=0)
    """Forget the decisions from before a change of this many standard errors."""

    def _evidence(self, cohorts: Cohorts, clock: Array) -> tuple[Cohorts, Maturity]:
        return cohorts, cohorts.maturity(clock)

    def _outdated(self, cohorts: Cohorts, maturity: Maturity, rates: Rates) -> Array:
        expected = rates.expected(cohorts, maturity)
        start, z = strongest_change(cohorts.conversions, expected, maturity.doubt)
        return jnp.where((z > self.alarm) & (jnp.arange(len(expected)) < start), _FORGOTTEN, 0)
