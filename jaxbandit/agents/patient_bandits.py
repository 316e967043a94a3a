"""PatientBandits of Gael Manegueu et al. (2020), for delays with a tail of known weight."""

import math

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.cohort_base import CohortAgent, State, arms_only, per_arm
from jaxbandit.agents.linear_members import UNTRIED, Members
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Spec
from jaxbandit.core.settings import real, whole
from jaxbandit.models.cohorts.sums import Cohorts


@pytree
class PatientBandits(CohortAgent):
    """Play the largest C / N + sqrt(2 ln(2 K T^3) / N) + 2 / N ^ min(alpha, 1/2)."""

    alpha: float = real(0.5, above=0)
    """P(delay > t) is taken to be at most t ^ -alpha."""
    exploration: float = real(1.0, at_least=0)
    """A factor on both bonuses, 1 in the paper. Low rates call for far less."""
    refit_every: int | None = whole(1)
    """Rounds between refits."""

    def _start(self, spec: Spec) -> tuple[Cohorts, Members, Array]:
        return *arms_only(spec, members=1), jnp.float32(math.log(2 * spec.arms * spec.capacity**3))

    def _refit(self, key: Array, state: State, clock: Array) -> State:
        played = per_arm(state, state.cohorts.plays).sum(axis=0)
        seen = per_arm(state, state.cohorts.conversions).sum(axis=0)
        bonus = jnp.sqrt(2 * state.belief / played) + 2 * played ** -jnp.minimum(self.alpha, 0.5)
        index = jnp.where(played > 0, seen / played + self.exploration * bonus, UNTRIED)
        return state._replace(members=Members.of_arms(index[None]))
