"""ConversionTS, the agent to use. docs/conversion-ts.md has its equations."""

from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.beliefs import Beliefs
from jaxbandit.agents.cohort_base import State
from jaxbandit.agents.rate_ts import RateTS, sizes_of
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Feedback, Info
from jaxbandit.core.settings import SettingError, check_real, real
from jaxbandit.models.cohorts.change import JUMP, Change
from jaxbandit.models.cohorts.fit import Fit
from jaxbandit.models.cohorts.prior import ARM_VARIANCE
from jaxbandit.models.cohorts.rates import Exposure, Rates


@pytree
class ConversionTS(RateTS):
    """Thompson sampling that learns rates, delays and the days' effects, at a flat cost.

    It compares arms side by side within the same days, corrects each for its own delays, and
    forgets only when they change against each other. `beliefs` shows what it has learned.

    Settings:
        exploration: draws are this many times as wide as the posterior.
        floor: after n decisions, a share floor / sqrt(n) of the requests gets any arm at random.
        alarm: a change must stand out by this many standard errors. 1000 turns forgetting off.
        half_life: a decision's weight also halves every so many ticks.
        by_arm: whether each arm id has effects of its own: "named", "yes" or "no".
        members: draws at each refit. A request follows one, so propensities are exact.
        refit_every: rounds between refits, which by default grow sparser.
    """

    _: KW_ONLY
    alarm: float = real(4.0, above=0)
    """Forget the decisions from before a change of this many standard errors."""

    def update(self, key: Array, state: State, feedback: Feedback) -> tuple[State, Info]:
        new, info = super().update(key, state, feedback)
        return new, info._replace(forgot=new.belief.watch.changes - state.belief.watch.changes)

    def beliefs(self, state: State, level: float = 0.95) -> Beliefs:
        """Each arm's rate and delays, the days' effects, and when it last forgot."""
        if not isinstance(state, State) or jnp.ndim(state.rounds):
            raise SettingError("beliefs takes one state, such as run.state. For several, use vmap")
        return _beliefs(self, state, check_real("level", level, above=0, below=1))

    def _model(self, state: State, clock: Array) -> tuple[Fit, Change]:
        cohorts, (factors, coefficients, _, watch) = state.cohorts, state.belief
        fit = Fit.of(cohorts, clock, watch.kept_from, coefficients, factors, *sizes_of(state))
        jump = JUMP * ARM_VARIANCE * factors[1]
        return fit, Change.assess(cohorts, fit, watch, jump, self.alarm, clock)

    def _fit(self, state: State, clock: Array) -> tuple[Exposure, Rates, Change | None]:
        fit, change = self._model(state, clock)
        return fit.exposure, fit.rates, change


@jax.jit
def _beliefs(agent: ConversionTS, state: State, level: float) -> Beliefs:
    clock = state.belief.clock
    fit, change = agent._model(state, clock)
    return Beliefs.of(state.cohorts, fit, change._replace(watch=state.belief.watch), clock, level)
