"""The loop of the agents of bounded size: sum by cohort, refit now and then, follow a member."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core import draws, lanes
from jaxbandit.core.choice import choose_best
from jaxbandit.core.linalg import dot
from jaxbandit.core.records import Context, Decision, Feedback, Info, Spec
from jaxbandit.core.roster import Roster, look_up_by_id
from jaxbandit.core.settings import SettingError, in_32_bits
from jaxbandit.models.cohorts import Cohorts

UNTRIED = 1e30  # the index of an arm that has yet to be played
_FEW_TERMS = 12
_COHORTS = 48
_FEWEST_REQUESTS, _MOST_A_TERM = 8, 64  # between refits
_NEWS = 1 / 32  # of the decisions remembered, which may come in between refits


class Members(NamedTuple):
    """Draws from a posterior. Each scores an arm by own . (1, shared) + common . features."""

    own: Array  # [members, 1 + shared_dim, columns], as `columns_for` counts them
    common: Array  # [members, arm_dim]
    standards: Array  # [2, dim] a feature first loses the one, and is multiplied by the other
    floor: Array  # the share of requests that get any arm at random

    @staticmethod
    def of_arms(scores: Array) -> "Members":
        """From [members, columns] scores that depend on no features."""
        return Members(
            scores[:, None], scores[:, :0], jnp.zeros((2, 0), jnp.float32), jnp.float32(0)
        )


class State(NamedTuple):
    cohorts: Cohorts
    members: Members
    belief: Any  # what one refit hands to the next
    rounds: Array


class CohortAgent:
    """An agent gives `_start`, `_refit` and the setting `refit_every`."""

    refit_every: int | None
    _mark: Any = None  # what `Cohorts.record` sums of each delay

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
        member = (lot * len(members.own)).astype(jnp.int32)
        score = partial(_scores, state.cohorts.roster, members.standards, context)
        # Without the barrier, XLA works the scores out again for each of their five uses.
        scores = jax.lax.optimization_barrier(score(members.own[member], members.common[member]))
        mask = context.mask & (~jnp.isnan(scores) | ~(context.mask & ~jnp.isnan(scores)).any())
        arm = choose_best(tie_key, jnp.where(whim < members.floor, 0, scores), mask).arm

        shares = choose_best(key, jax.vmap(score)(members.own, members.common), mask).probabilities
        assert shares is not None
        evenly = mask.astype(jnp.float32) / jnp.maximum(mask.sum(dtype=jnp.float32), 1)
        return Decision(arm, (1 - members.floor) * shares + members.floor * evenly)

    def update(self, key: Array, state: State, feedback: Feedback) -> tuple[State, Info]:
        feedback = jax.tree.map(in_32_bits, feedback)
        cohorts, info = state.cohorts.record(feedback, self._mark)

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
        stretch = _NEWS * state.cohorts.sums.weight.sum() // (shortest * batch)
        stretch = jnp.clip(stretch, 1, longest // shortest).astype(jnp.int32)
        # By powers of two, so that the replicas under a vmap refit in the same rounds.
        return state.rounds % (shortest << (31 - jax.lax.clz(stretch))) == 0


def _scores(
    roster: Roster | None, standards: Array, context: Context, own: Array, common: Array
) -> Array:
    """One member's score for each arm."""
    scores, (centre, factor) = jnp.zeros(context.mask.shape, jnp.float32), standards
    if len(own):
        shared = slice(len(own) - 1)
        x = jnp.pad(
            (context.shared[shared] - centre[shared]) * factor[shared], (1, 0), constant_values=1
        )
        values = _combined(x, own)
        if roster is None:
            # An id that the spec ruled out is played, and so is counted as having found no room.
            scores += look_up_by_id(context.arm_id, values, jnp.float32(UNTRIED))
        else:
            scores += roster.look_up(context.arm_id, *jnp.split(values, [len(roster.ids)]))
    if len(common):
        of_arm = slice(-len(common), None)
        scores += _combined(common * factor[of_arm], context.features.T - centre[of_arm, None])
    return scores


def _combined(weights: Array, rows: Array) -> Array:
    """`weights @ rows`. A few terms are spelled out, since that fuses under vmap."""
    if len(weights) > _FEW_TERMS:
        return dot(weights, rows)
    return sum((weights[i] * rows[i] for i in range(len(weights))), jnp.float32(0))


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
