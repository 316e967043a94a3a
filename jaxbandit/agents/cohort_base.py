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
from jaxbandit.core.settings import SettingError
from jaxbandit.models.cohorts import Cohorts

UNTRIED = 1e30  # the index of an arm that has yet to be played
_FEW_TERMS = 12
_COHORTS = 48
_REQUESTS_A_REFIT = 8


class Members(NamedTuple):
    """Draws from a posterior. Each scores an arm by own . (1, shared) + common . features."""

    own: Array  # [members, 1 + shared_dim, entries + arm slots]; an arm with no entry uses its slot
    common: Array  # [members, arm_dim]
    floor: Array  # the share of requests that get any arm at random

    @staticmethod
    def of_arms(scores: Array) -> "Members":
        """From [members, entries + arm slots] scores that depend on no features."""
        return Members(scores[:, None], scores[:, :0], jnp.float32(0))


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

    def _wait(self) -> int:
        """Cohorts are kept narrowest at this age."""
        return 0

    def init(self, key: Array, spec: Spec) -> State:
        if spec.rewards == "values":
            raise SettingError(f"{type(self).__name__} needs conversions, not real-valued rewards")
        return State(*self._start(spec), rounds=jnp.int32(0))

    def select(self, key: Array, state: State, context: Context) -> Decision:
        members, (member_key, tie_key) = state.members, draws.split(key)
        lot, whim = draws.uniform(member_key, 2)
        member = (lot * len(members.own)).astype(jnp.int32)
        score = partial(_scores, state.cohorts, context)
        # Without the barrier, XLA works the scores out again for each of their five uses.
        scores = jax.lax.optimization_barrier(score(members.own[member], members.common[member]))
        mask = context.mask & (~jnp.isnan(scores) | ~(context.mask & ~jnp.isnan(scores)).any())
        arm = choose_best(tie_key, jnp.where(whim < members.floor, 0, scores), mask).arm

        shares = choose_best(key, jax.vmap(score)(members.own, members.common), mask).probabilities
        assert shares is not None
        evenly = mask.astype(jnp.float32) / jnp.maximum(mask.sum(dtype=jnp.float32), 1)
        return Decision(arm, (1 - members.floor) * shares + members.floor * evenly)

    def update(self, key: Array, state: State, feedback: Feedback) -> tuple[State, Info]:
        cohorts, info = state.cohorts.record(feedback, self._mark)

        def refit(old: State) -> State:
            new = self._refit(key, old, feedback.clock)
            return new._replace(cohorts=new.cohorts.rolled(feedback.clock - self._wait()))

        # A refit costs about what recording dim^2 / 500 requests does.
        requests = max(_REQUESTS_A_REFIT, len(cohorts.origin) ** 2 // 500)
        period = self.refit_every or -(-requests // len(feedback.played.id))
        state = state._replace(cohorts=cohorts, rounds=(state.rounds + 1) % period)
        state = refit(state) if period == 1 else lanes.when(state.rounds == 1, refit, state)
        failed = ~(jnp.isfinite(state.members.own[0].sum() + state.members.common[0].sum()))
        return state, info._replace(failed=failed)


def _scores(cohorts: Cohorts, context: Context, own: Array, common: Array) -> Array:
    """One member's score for each arm."""
    scores, origin = jnp.zeros(context.mask.shape, jnp.float32), cohorts.origin
    if cohorts.roster is not None:
        shared, entries = len(own) - 1, len(cohorts.roster.ids)
        values = own[0] + _combined(context.shared[:shared] - origin[:shared], own[1:])
        scores += cohorts.roster.look_up(context.arm_id, values[:entries], values[entries:])
    if len(common):
        scores += _combined(common, context.features.T - origin[-len(common) :, None])
    return scores


def _combined(weights: Array, rows: Array) -> Array:
    """`weights @ rows`. A few terms are spelled out, since that fuses under vmap."""
    if len(weights) > _FEW_TERMS:
        return dot(weights, rows)
    return sum((weights[i] * rows[i] for i in range(len(weights))), jnp.float32(0))


def empty_cohorts(spec: Spec, dim: int, by_arm: bool = True) -> Cohorts:
    """With room for the arms in use, and as many again that are retired or away for a while."""
    entries = 2 * (spec.live_arms or spec.arms)
    if spec.live_arms is None and spec.arm_ids is not None:
        entries = spec.arm_ids
    return Cohorts.empty(_COHORTS, entries if by_arm else None, dim, spec.window)


def members_for(spec: Spec, members: int | None) -> int:
    """A batch is split in steps of one member, so large ones need more."""
    return members or min(max(spec.batch, 32), 256)


def arms_only(spec: Spec, members: int) -> tuple[Cohorts, Members]:
    """The start of an agent that tells arms apart by their ids, and ignores all features."""
    cohorts = empty_cohorts(spec, dim=0)
    scores = jnp.zeros((members, cohorts.plays.shape[1] + spec.arms), jnp.float32)
    return cohorts, Members.of_arms(scores)


def per_arm(state: State, by_entry: Array) -> Array:
    """Add zeros along the last axis, for the arms that have no entry yet."""
    new = state.members.own.shape[2] - by_entry.shape[-1]
    return jnp.pad(by_entry, [(0, 0)] * (by_entry.ndim - 1) + [(0, new)])
