"""Thompson sampling on the regression in `models/cohort_rates.py`, whatever counts as evidence."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.cohort_base import (
    CohortAgent,
    State,
    columns_for,
    empty_cohorts,
    members_for,
)
from jaxbandit.agents.linear_members import Members
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Spec
from jaxbandit.core.settings import SettingError, one_of, real, whole
from jaxbandit.models.cohort_rates import Rates
from jaxbandit.models.cohorts import Cohorts
from jaxbandit.models.delay_bins import Maturity
from jaxbandit.models.rate_prior import Prior
from jaxbandit.models.rate_terms import Terms

_BOLD = 32  # one member in so many strays twice as far, which rescues an arm from a bad start
_PLENTY = 10_000  # decisions for each feature


class Belief(NamedTuple):
    factors: Array  # on the prior's variances, as learned so far
    clock: Array  # at the last refit


@pytree
class RateTS(CohortAgent):
    """The settings, prior and draws that ConversionTS, NaiveTS and WaitTS share."""

    _: KW_ONLY
    exploration: float = real(0.75, at_least=0)
    """Draws are spread this many times as wide as the posterior."""
    floor: float = real(0.03, at_least=0)
    """After n decisions, a share floor / sqrt(n) of the requests gets any arm at random."""
    half_life: float | None = real(None, above=0)
    """A decision's weight halves every so many ticks."""
    by_arm: str = one_of("named", "yes", "no")
    """Give each arm effects of its own. By default, if arms have ids or no features."""
    members: int | None = whole(None)
    """Draws at each refit. By default one for each request of a batch, from 32 to 256."""
    refit_every: int | None = whole(None)
    """Rounds between refits. By default they start 8 requests apart, and grow sparser."""

    def _evidence(self, cohorts: Cohorts, clock: Array) -> tuple[Cohorts, Maturity]:
        """The sums to fit, and how complete each cohort's are."""
        raise NotImplementedError

    def _outdated(self, cohorts: Cohorts, maturity: Maturity, rates: Rates) -> Array | float:
        """The share of each cohort's weight to give up."""
        return 0.0

    def _checked(self, context: Context, state: State) -> Context:
        context, arm_dim = context.checked(), state.members.common.shape[1]
        given = len(context.shared), context.features.shape[1]
        if given != (expected := (len(state.cohorts.origin) - arm_dim, arm_dim)):
            raise SettingError(f"the spec's shared_dim and arm_dim are {expected}, not {given}")
        return context

    def _start(self, spec: Spec) -> tuple[Cohorts, Members, Belief]:
        named = spec.arm_dim == 0 or spec.arm_ids is not None or spec.live_arms is not None
        by_arm = named if self.by_arm == "named" else self.by_arm == "yes"
        cohorts, count = empty_cohorts(spec, spec.dim, by_arm), members_for(spec, self.members)
        arms = columns_for(spec, cohorts) if by_arm else 0
        own = jnp.zeros((count, 1 + spec.shared_dim if by_arm else 0, arms), jnp.float32)
        common, standards = (
            jnp.zeros(s, jnp.float32) for s in [(count, spec.arm_dim), (2, spec.dim)]
        )
        members = Members(own, common, standards, jnp.float32(0))
        return cohorts, members, Belief(Prior.first_factors(), jnp.int32(0))

    def _refit(self, key: Array, state: State, clock: Array) -> State:
        (count, own, arms), arm_dim = state.members.own.shape, state.members.common.shape[1]
        terms = Terms(len(state.cohorts.origin) - arm_dim, arm_dim, by_arm=own > 0)
        cohorts, maturity = self._evidence(state.cohorts, clock)
        rates = Rates.fit(terms, cohorts, maturity, state.belief.factors)
        decisions = cohorts.sums.decisions.sum()
        # Varied features explore by themselves, so their draws start narrower.
        ramp = jnp.clip(jnp.sqrt(decisions / (_PLENTY * max(arm_dim, 1))), 1 / 3, 1)
        width = self.exploration * jnp.where(jnp.arange(count) % _BOLD == _BOLD - 1, 2.0, 1.0)
        new_arms = max(arms - cohorts.plays.shape[1], 0)
        of_arms, common = rates.draw(key, ramp * self.exploration, width, new_arms)
        floor = jnp.minimum(self.floor / jnp.sqrt(1 + decisions), 1)
        standards = jnp.stack([cohorts.origin + rates.centre[1:], 1 / rates.scale[1:]])
        members = Members(of_arms[:arms].T, common.T, standards, floor)

        kept = jnp.ones_like(maturity.share) - self._outdated(cohorts, maturity, rates)
        if self.half_life is not None:
            kept *= 0.5 ** (jnp.float32(clock - state.belief.clock) / self.half_life)
        belief = Belief(
            rates.prior.learned(terms, state.belief.factors, rates.now), jnp.int32(clock)
        )
        return State(state.cohorts.faded(kept), members, belief, state.rounds)
