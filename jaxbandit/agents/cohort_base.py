"""The loop of the agents of bounded size: sum by cohort, refit now and then, follow a member."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.linear_members import Members
from jaxbandit.core import draws, lanes
from jaxbandit.core.choice import choose_best, shares_of
from jaxbandit.core.records import Context, Decision, Feedback, Info, Spec
from jaxbandit.core.roster import Roster
from jaxbandit.core.settings import SettingError, in_32_bits
from jaxbandit.models.cohorts.sums import Cohorts

_COHORTS = 48
_FEWEST_REQUESTS, _MOST_A_TERM = 8, 64  # between refits
_NEWS = 1 / 32  # of the decisions remembered, which may come in between refits


class State(NamedTuple):
    cohorts: Cohorts
    members: Members
    belief: Any  # what one refit hands to the next
    rounds: Array


class CohortAgent:
    """An agent gives `_start`, `_refit` and the setting `refit_every`."""

    refit_every: int | None

    def _start(self, spec: Spec) -> tuple[Cohorts, Members, Any]:
        """The parts of the first state. Only the members' shapes matter."""
        raise NotImplementedError

    def _refit(self, key: Array, state: State, clock: Array) -> State:
        raise NotImplementedError

    def _checked(self, context: Context, state: State) -> Context:
        return context.checked()

    def _wait(self) -> int:
        """Cohorts are kept narrowest at this age."""
        return 0

    def init(self, key: Array, spec: Spec) -> State:
        if spec.rewards == "values":
            raise SettingError(f"{type(self).__name__} needs conversions, not real-valued rewards")
        return State(*self._start(spec), rounds=jnp.int32(0))

    def select(self, key: Array, state: State, context: Context) -> Decision:
        context = self._checked(context, state)
        members, (member_key, tie_key) = state.members, draws.split(key)
        lot, whim = draws.uniform(member_key, 2)
        scores = members.scores(
            (lot * len(members.own)).astype(jnp.int32), state.cohorts.roster, context
        )
        # Without the barrier, XLA works the scores out again for each of their five uses.
        scores = jax.lax.optimization_barrier(scores)
        mask = context.mask & (~jnp.isnan(scores) | ~(context.mask & ~jnp.isnan(scores)).any())
        arm = choose_best(tie_key, jnp.where(whim < members.floor, 0, scores), mask).arm

        shares = shares_of(members.all_scores(state.cohorts.roster, context), mask)
        evenly = mask.astype(jnp.float32) / jnp.maximum(mask.sum(dtype=jnp.float32), 1)
        return Decision(arm, (1 - members.floor) * shares + members.floor * evenly)

    def update(self, key: Array, state: State, feedback: Feedback) -> tuple[State, Info]:
        feedback = jax.tree.map(in_32_bits, feedback)
        cohorts, info = state.cohorts.record(feedback)

        def refit(old: State) -> State:
            new = self._refit(key, old, feedback.clock)
            return new._replace(cohorts=new.cohorts.rolled(feedback.clock - self._wait()))

        due = self._due(state, len(feedback.played.id))
        state = state._replace(cohorts=cohorts, rounds=state.rounds + 1)
        state = refit(state) if due is None else lanes.when(due, refit, state)
        failed = ~(jnp.isfinite(state.members.own[0].sum() + state.members.common[0].sum()))
        return state, info._replace(failed=failed)

    def _due(self, state: State, batch: int) -> Array | None:
        """Whether to refit, or None for always. The more is remembered, the less a round adds."""
        terms = 1 + len(state.cohorts.origin)
        shortest = self.refit_every or -(-_FEWEST_REQUESTS // batch)
        longest = self.refit_every or max(_MOST_A_TERM * terms // batch, shortest)
        if longest == 1:
            return None
        stretch = _NEWS * state.cohorts.sums.weight.sum() / (shortest * batch)
        stretch = jnp.clip(stretch, 1, longest // shortest).astype(jnp.int32)
        # By powers of two, so that the replicas under a vmap refit in the same rounds.
        return state.rounds % (shortest << (31 - jax.lax.clz(stretch))) == 0


def empty_cohorts(spec: Spec, dim: int, by_arm: bool = True) -> Cohorts:
    """With an entry for each id or, if that is fewer, for twice the arms in use."""
    room = 2 * (spec.live_arms or spec.arm_ids or spec.arms)
    if not by_arm:
        return Cohorts.empty(_COHORTS, 1, dim, spec.window)
    if spec.arm_ids is not None and spec.arm_ids <= room:
        return Cohorts.empty(_COHORTS, max(spec.arm_ids, 2), dim, spec.window)  # 1 would pool
    return Cohorts.empty(_COHORTS, room, dim, spec.window)._replace(roster=Roster.empty(room))


def columns_for(spec: Spec, cohorts: Cohorts) -> int:
    """A member scores each entry and, where arms come and go, a new arm in each slot."""
    return cohorts.plays.shape[1] + (0 if cohorts.roster is None else spec.arms)


def members_for(spec: Spec, members: int | None) -> int:
    """A batch is split in steps of one member, so large ones need more."""
    return members or min(max(spec.batch, 32), 256)


def arms_only(spec: Spec, members: int) -> tuple[Cohorts, Members]:
    """The start of an agent that tells arms apart by their ids, and ignores all features."""
    cohorts = empty_cohorts(spec, dim=0)
    scores = jnp.zeros((members, columns_for(spec, cohorts)), jnp.float32)
    return cohorts, Members.of_arms(scores)


def per_arm(state: State, by_entry: Array) -> Array:
    """Add zeros along the last axis, for the arms that have no entry yet."""
    new = state.members.own.shape[2] - by_entry.shape[-1]
    return jnp.pad(by_entry, [(0, 0)] * (by_entry.ndim - 1) + [(0, new)])
