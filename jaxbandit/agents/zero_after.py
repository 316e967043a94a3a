"""A wrapper that turns silence into a reward of 0."""

from dataclasses import field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.pseudo_labels import KernelMinAvg
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Decision, Feedback, Info, Plays, Spec
from jaxbandit.core.settings import SettingError, static, whole
from jaxbandit.core.vectors import put


class _Ring(NamedTuple):
    plays: Plays  # decision i is in slot i % size, and valid until its reward comes
    oldest: Array  # the first id that may still be waiting
    seen: Array  # the ids so far


@pytree
class State:
    agent: Any
    ring: _Ring
    ticks: int = static()


@pytree
class ZeroAfter:
    """Tell an agent that a decision's reward is 0 once it has gone unrewarded for a set wait."""

    ticks: int | None = whole(None, at_least=0)
    """The longest delay that counts. By default, the window."""
    agent: Any = field(default_factory=KernelMinAvg)
    """Any agent."""

    def __post_init__(self) -> None:
        if isinstance(self.agent, type) or not hasattr(self.agent, "select"):
            raise SettingError(f"ZeroAfter: agent must be an agent, not {self.agent!r}")

    def init(self, key: Array, spec: Spec) -> State:
        ticks = spec.window if self.ticks is None else self.ticks
        if ticks is None:
            raise SettingError("ZeroAfter needs the ticks to wait, since there is no window")
        # Twice the room that a steady clock needs, for when it lags.
        size = min(2 * (ticks + 1), spec.horizon or 2 * (ticks + 1)) * spec.batch
        whole_numbers = jnp.zeros(size, jnp.int32)
        rows = (jnp.zeros((size, dim), jnp.float32) for dim in (spec.shared_dim, spec.arm_dim))
        plays = Plays(jnp.zeros(size, bool), whole_numbers, whole_numbers, whole_numbers, *rows)
        rewards = "binary" if spec.rewards == "conversions" else spec.rewards
        inner = self.agent.init(key, replace(spec, rewards=rewards, window=ticks))
        return State(inner, _Ring(plays, jnp.int32(0), jnp.int32(0)), ticks)

    def select(self, key: Array, state: State, context: Context) -> Decision:
        return self.agent.select(key, state.agent, context)

    def update(self, key: Array, state: State, feedback: Feedback) -> tuple[State, Info]:
        (plays, oldest, seen), ticks = state.ring, state.ticks
        played, arrived, size = feedback.played, feedback.arrived, len(state.ring.plays.id)
        fits = played.valid & (played.id < oldest + size)
        clean = jax.tree.map(jnp.nan_to_num, played._replace(valid=played.usable))
        slots = jnp.where(fits, played.id % size, size)
        plays = jax.tree.map(lambda ring, new: put(ring, slots, new), plays, clean)
        seen = jnp.maximum(seen, jnp.where(played.valid, played.id + 1, 0).max())

        in_time = arrived.valid & (feedback.delay <= ticks)
        answered = jnp.where(
            in_time & (plays.id[arrived.id % size] == arrived.id), arrived.id % size, size
        )
        plays = plays._replace(valid=put(plays.valid, answered, False))

        # Up to two batches run out of time a round. The one after them tells how far that got.
        ids = oldest + jnp.arange(2 * len(played.id) + 1, dtype=jnp.int32)
        heads = jax.tree.map(lambda ring: ring[ids % size], plays)
        due = (ids < seen) & (heads.time + ticks < feedback.clock)
        clock = jnp.where(due[-1], heads.time[-1] + ticks, feedback.clock)
        due = due.at[-1].set(False)
        silent = heads._replace(valid=due & heads.valid & (heads.id == ids))

        every = jax.tree.map(lambda *a: jnp.concatenate(a), arrived._replace(valid=in_time), silent)
        value, delay = (
            jnp.pad(feedback.value, (0, len(ids))),
            jnp.pad(feedback.delay, (0, len(ids)), constant_values=ticks),
        )
        every, value, delay = jax.tree.map(
            lambda a: jnp.where(every.valid.reshape(-1, *[1] * (a.ndim - 1)), a, jnp.zeros_like(a)),
            (every, value, delay),
        )
        inner, info = self.agent.update(
            key, state.agent, Feedback(played, every, value, delay, clock)
        )
        ring = _Ring(plays, oldest + due.sum(dtype=jnp.int32), seen)
        overflowed = info.overflowed + (played.valid & ~fits).sum(dtype=jnp.int32)
        return State(inner, ring, ticks), info._replace(overflowed=overflowed)
