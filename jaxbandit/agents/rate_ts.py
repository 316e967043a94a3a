"""Thompson sampling on the regression in `models/cohorts/rates.py`, whatever counts as evidence."""

from dataclasses import KW_ONLY
from typing import ClassVar, NamedTuple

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
from jaxbandit.core import draws
from jaxbandit.core.linalg import dot
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Spec
from jaxbandit.core.settings import SettingError, one_of, real, whole
from jaxbandit.models.cohorts.change import Change, Watch
from jaxbandit.models.cohorts.prior import Prior
from jaxbandit.models.cohorts.rates import Exposure, Rates
from jaxbandit.models.cohorts.sums import Cohorts

# Varied features explore by themselves, so draws of shared slopes start narrower.
FIRST_WIDTH = 1 / 3
PLENTY = 10_000  # decisions for each feature, by which they have their full width


class Belief(NamedTuple):
    """What the last refit hands to the next."""

    factors: Array  # on the prior's variances, as learned so far
    coefficients: Array  # [entries, 1 + dim] each arm's rate
    clock: Array
    watch: Watch


@pytree
class RateTS(CohortAgent):
    """The settings, prior and draws that ConversionTS, NaiveTS and WaitTS share."""

    revised: ClassVar[dict] = {"exploration": 0.75}  # see `Checkpoint`
    _: KW_ONLY
    exploration: float = real(0.6, at_least=0)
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

    def _fit(self, state: State, clock: Array) -> tuple[Exposure, Rates, Change | None]:
        """What counts as evidence, the posterior given that, and any change to allow for."""
        raise NotImplementedError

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
        coefficients = jnp.zeros(cohorts.sums.hits.shape[1:], jnp.float32)
        belief = Belief(Prior.first_factors(), coefficients, jnp.int32(0), Watch.start())
        return cohorts, members, belief

    def _refit(self, key: Array, state: State, clock: Array) -> State:
        cohorts, belief = state.cohorts, state.belief
        exposure, rates, change = self._fit(state, clock)
        decisions = dot(exposure.counts, cohorts.sums.decisions)
        members = self._members(key, state, rates, change, decisions)

        if change is not None:
            cohorts = cohorts.evened(exposure.in_the_end[:, 0], clock)
        kept = jnp.float32(1)
        if self.half_life is not None:
            kept = 0.5 ** (jnp.float32(clock - belief.clock) / self.half_life)
        factors = rates.prior.learned(belief.factors, rates.posterior)
        watch = belief.watch if change is None else change.watch
        belief = Belief(factors, rates.coefficients, jnp.int32(clock), watch)
        return State(cohorts.faded(kept), members, belief, state.rounds)

    def _members(
        self, key: Array, state: State, rates: Rates, change: Change | None, decisions: Array
    ) -> Members:
        (count, own, columns), arm_dim = state.members.own.shape, sizes_of(state)[1]
        (rate_key, change_key), new = draws.split(key), max(columns - len(rates.level), 0)
        ramp = jnp.clip(jnp.sqrt(decisions / (PLENTY * max(arm_dim, 1))), FIRST_WIDTH, 1)
        of_arms, shared = rates.draw(
            rate_key, count, self.exploration, ramp * self.exploration, new
        )
        if own and change is not None:
            of_arms *= change.draw(change_key, count, self.exploration, new)[:, None]
        return Members(
            own=of_arms[:columns].T,
            common=shared[len(shared) - arm_dim :].T,
            standards=jnp.stack([state.cohorts.origin + rates.centre[1:], 1 / rates.scale[1:]]),
            floor=jnp.minimum(self.floor / jnp.sqrt(1 + decisions), 1),
        )


def sizes_of(state: State) -> tuple[int, int]:
    """The number of coefficients that are an arm's own, and of the arms' features."""
    return state.members.own.shape[1], state.members.common.shape[1]
