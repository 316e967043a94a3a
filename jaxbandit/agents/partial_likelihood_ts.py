"""Thompson sampling on Cox's partial likelihood in calendar time (Wu & Wager 2022)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.agents.cohort_base import CohortAgent, State, arms_only, members_for, per_arm
from jaxbandit.agents.linear_members import Members
from jaxbandit.core import draws
from jaxbandit.core.linalg import dot, inverse_root
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Spec
from jaxbandit.core.settings import check_whole, real, whole
from jaxbandit.models.cohorts.sums import Cohorts

_NEWTON_STEPS = 3
_MOST_ARMS = 1000  # the Hessian is dense


class Periods(NamedTuple):
    """A period is the time between refits. They merge as the cohorts do."""

    counts: Array  # [periods, 2, arms] decisions at risk, and conversions
    mode: Array  # [arms] log hazards
    first: Array  # [arms] as the roster had it, to tell when an entry has changed hands


@pytree
class PartialLikelihoodTS(CohortAgent):
    """Draw each arm's log hazard from the normal approximation to the partial likelihood.

    Unlike in the paper, a decision leaves the risk set once it has outlasted the window.
    """

    ridge: float = real(4.0, above=0)
    """The prior precision of a log hazard."""
    exploration: float = real(1.0, at_least=0)
    """Draws are spread this many times as wide as the posterior."""
    members: int | None = whole(None)
    """Draws at each refit. By default one for each request of a batch, from 32 to 256."""
    refit_every: int | None = whole(None)
    """Rounds between refits. By default they start 8 requests apart, and grow sparser."""

    def _start(self, spec: Spec) -> tuple[Cohorts, Members, Periods]:
        check_whole("PartialLikelihoodTS: the number of arms", spec.arms, at_most=_MOST_ARMS)
        cohorts, members = arms_only(spec, members_for(spec, self.members))
        counts = jnp.zeros((len(cohorts.plays), 2, members.own.shape[2]), jnp.float32)
        return cohorts, members, Periods(counts, counts[0, 0], jnp.int32(counts[0, 0]))

    def _refit(self, key: Array, state: State, clock: Array) -> State:
        counts, mode, first = self._with_latest_period(state, clock)
        at_risk, events = counts[:, 0], counts[:, 1]

        def newton(_: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            hazards = at_risk * jnp.exp(now[0])[None]
            shares = hazards / jnp.maximum(hazards.sum(axis=1, keepdims=True), 1e-30)
            expected = shares * events.sum(axis=1, keepdims=True)
            hessian = jnp.diag(expected.sum(axis=0) + self.ridge) - dot(expected.T, shares)
            root, gradient = inverse_root(hessian), (events - expected).sum(0) - self.ridge * now[0]
            step = dot(dot(root, gradient), root)
            return now[0] + step / jnp.maximum(jnp.abs(step).max(), 1), root

        mode, root = lax.fori_loop(0, _NEWTON_STEPS, newton, (mode, jnp.diag(mode)))
        noise = dot(draws.normal(key, len(state.members.own), len(mode)), root)
        return state._replace(
            members=Members.of_arms(mode[None] + self.exploration * noise),
            belief=Periods(state.cohorts.timeline.rolled(counts, clock)[1], mode, first),
        )

    def _with_latest_period(self, state: State, clock: Array) -> Periods:
        cohorts, old = state.cohorts, state.belief
        first = old.first if cohorts.roster is None else per_arm(state, cohorts.roster.first)
        stays = first == old.first
        counts, mode = jnp.where(stays[None, None], old.counts, 0), jnp.where(stays, old.mode, 0)
        events = per_arm(state, cohorts.conversions.sum(axis=0)) - counts[:, 1].sum(axis=0)
        young = (cohorts.timeline.ages(clock)[0] < cohorts.edges[-1]).astype(jnp.float32)
        pending = per_arm(state, dot(young, cohorts.plays - cohorts.conversions))
        latest = jnp.maximum(jnp.stack([pending + events, events]), 0)
        return Periods(jnp.concatenate([counts[:-1], latest[None]]), mode, first)
