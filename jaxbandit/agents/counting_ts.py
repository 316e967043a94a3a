"""Common practice: count a pending decision as a no, at once or after a wait."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.cohort_base import State
from jaxbandit.agents.common import least
from jaxbandit.agents.rate_ts import RateTS, sizes_of
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Spec
from jaxbandit.core.settings import one_of, whole
from jaxbandit.models.cohorts.rates import Exposure, Rates


@pytree
class NaiveTS(RateTS):
    """Thompson sampling that counts every pending decision as a no."""

    def _fit(self, state: State, clock: Array) -> tuple[Exposure, Rates, None]:
        return _as_complete(state, jnp.ones_like(state.cohorts.sums.weight))


@pytree
class WaitTS(RateTS):
    """Thompson sampling that counts a decision only once it has waited a set time."""

    ticks: int = whole(7, at_least=0)
    """The wait."""
    late: str = one_of("ignore", "count")
    """What to do with a conversion that takes longer."""

    def init(self, key: Array, spec: Spec) -> State:
        window = least(spec.window, self.ticks if self.late == "ignore" else None)
        return super().init(key, replace(spec, window=window))

    def _wait(self) -> int:
        return self.ticks

    def _fit(self, state: State, clock: Array) -> tuple[Exposure, Rates, None]:
        return _as_complete(state, state.cohorts.timeline.ages(clock)[0] >= self.ticks)


def _as_complete(state: State, counts: Array) -> tuple[Exposure, Rates, None]:
    """Fit the cohorts that count, as if all of their conversions were in."""
    exposure, own = Exposure.complete(counts.astype(jnp.float32)), sizes_of(state)[0]
    return exposure, Rates.fit(state.cohorts, exposure, own, state.belief.factors), None
