"""Every decision so far and what has come of it, for agents that refit on all their data."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Feedback, Info, Spec
from jaxbandit.core.settings import SettingError, static
from jaxbandit.core.vectors import put

_ABSENT = -1


@pytree
class History:
    """Slot i holds the decision whose id is i, so the oldest comes first."""

    columns: Array  # [dim, capacity]: sums over decisions then run along memory
    time: Array  # negative in an empty slot
    delay: Array  # negative until the decision converts
    arm_id: Array | None
    window: int | None = static()
    arms: int | None = static()

    @staticmethod
    def empty(spec: Spec, window: int | None, arms: int | None = None) -> "History":
        """It ignores conversions later than `window`. Given `arms`, it keeps ids below that."""
        absent = jnp.full(spec.capacity, _ABSENT, jnp.int32)
        columns = jnp.zeros((spec.dim, spec.capacity), jnp.float32)
        return History(
            columns, absent, absent, jnp.zeros_like(absent) if arms else None, window, arms
        )

    def record(self, feedback: Feedback) -> tuple["History", Info]:
        """Add a round. Decisions that do not fit or are not finite are counted, not stored."""
        played, arrived, capacity = feedback.played, feedback.arrived, len(self.time)
        converts = arrived.valid & (arrived.id >= 0) & (feedback.value > 0)
        if self.window is not None:
            converts &= feedback.delay <= self.window
        fits = played.id < capacity
        if self.arms:
            fits &= (played.arm_id >= 0) & (played.arm_id < self.arms)
        new = jnp.where(played.usable & fits, played.id, capacity)
        old = jnp.where(converts, arrived.id, capacity)
        history = replace(
            self,
            columns=put(self.columns, new, played.rows.T, axis=-1),
            time=put(self.time, new, played.time),
            delay=put(self.delay, old, feedback.delay),
            arm_id=None if self.arm_id is None else put(self.arm_id, new, played.arm_id),
        )
        return history, Info(
            non_finite=(played.valid & ~played.usable).sum(),
            overflowed=(played.valid & ~fits).sum(),
        )

    def ages(self, clock: Array) -> Array:
        """For each slot, the longest delay that could have been seen by `clock`."""
        age = clock - self.time - 1
        return age if self.window is None else jnp.minimum(age, self.window)

    def outcomes(self, clock: Array) -> tuple[Array, Array, Array]:
        """For each slot: its delay or else its age, whether it converted, and whether it counts."""
        age = self.ages(clock)
        # A conversion from beyond the clock waits, or it would count ahead of its cohort.
        converted = (self.delay >= 0) & (self.delay <= age)
        return jnp.where(converted, self.delay, age), converted, (self.time >= 0) & (age >= 0)

    def grown(self, capacity: int) -> "History":
        """The same history with more room. Call it outside jit."""
        extra = capacity - len(self.time)
        if extra < 0:
            raise SettingError(f"a history of {len(self.time)} slots cannot shrink to {capacity}")
        return replace(
            self,
            columns=jnp.pad(self.columns, ((0, 0), (0, extra))),
            time=jnp.pad(self.time, (0, extra), constant_values=_ABSENT),
            delay=jnp.pad(self.delay, (0, extra), constant_values=_ABSENT),
            arm_id=None if self.arm_id is None else jnp.pad(self.arm_id, (0, extra)),
        )
