"""D-TS of Wang et al. (2022), Thompson sampling corrected by an exponential delay for each arm."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.agents.cohort_base import CohortAgent, State, arms_only, members_for, per_arm
from jaxbandit.agents.linear_members import Members
from jaxbandit.core import draws
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Spec
from jaxbandit.core.settings import whole
from jaxbandit.models import converts_later
from jaxbandit.models.cohorts.sums import Cohorts

_CYCLES = 10


@pytree
class DTS(CohortAgent):
    """Draw from Beta(1 + C, 1 + M - C), where M sums F(age) over an arm's decisions.

    Unlike in the paper, decisions of about the same age share one, and an arm without a conversion
    borrows the pooled delay.
    """

    label: ClassVar[str] = "d-ts"
    members: int | None = whole(None)
    """Draws at each refit. By default one for each request of a batch, from 32 to 256."""
    refit_every: int | None = whole(None)
    """Rounds between refits. By default they start 8 requests apart, and grow sparser."""

    def _start(self, spec: Spec) -> tuple[Cohorts, Members, Array]:
        cohorts, members = arms_only(spec, members_for(spec, self.members))
        cohorts = cohorts._replace(sums=cohorts.sums._replace(waited=jnp.zeros_like(cohorts.plays)))
        return cohorts, members, jnp.zeros((2, members.own.shape[2]), jnp.float32)

    def _refit(self, key: Array, state: State, clock: Array) -> State:
        cohorts = state.cohorts
        plays, converted = per_arm(state, cohorts.plays), per_arm(state, cohorts.conversions)
        assert cohorts.sums.waited is not None
        waited, seen = per_arm(state, cohorts.sums.waited).sum(axis=0), converted.sum(axis=0)
        age = cohorts.timeline.mean_ages(clock)[:, None] + 1

        def cycle(_: Array, fit: Array) -> Array:
            rate, hazard = fit
            later = converts_later(rate[None], jnp.exp(-hazard[None] * age))
            exposure = waited + ((plays - converted) * later * age).sum(axis=0) + 1e-6
            hazard = jnp.where(seen > 0, seen / exposure, seen.sum() / exposure.sum())
            return jnp.stack([jnp.minimum(seen / (matured(hazard) + 1e-6), 1 - 1e-6), hazard])

        def matured(hazard: Array) -> Array:
            return -(plays * jnp.expm1(-hazard[None] * age)).sum(axis=0)

        fit = lax.fori_loop(0, _CYCLES, cycle, state.belief)
        failures = jnp.maximum(1 + matured(fit[1]) - seen, 1)
        shape = state.members.own[:, 0].shape
        rates = draws.beta(key, *(jnp.broadcast_to(count, shape) for count in (1 + seen, failures)))
        return state._replace(members=Members.of_arms(rates), belief=fit)
