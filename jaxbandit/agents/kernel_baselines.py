"""Three other ways for a kernel agent to treat the rewards that it awaits."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.kernel_base import KernelAgent, State, each_of
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Feedback, Info, Spec
from jaxbandit.core.settings import real, whole


@pytree
class KernelUCB(KernelAgent):
    """Kernel UCB on the returned rewards alone."""

    def _slots(self, spec: Spec) -> int:
        return 1

    def _guesses(self, key: Array, state: State) -> Array:
        return jnp.float32(0)

    def _record(self, state: State, feedback: Feedback, arrives: Array) -> tuple[State, Array]:
        def learn(i: Array, state: State) -> State:
            state = self._add(state, feedback.arrived.rows[i], jnp.int32(0))
            return self._reveal(state, jnp.int32(0), feedback.value[i])

        wanted = arrives.sum(dtype=jnp.int32)
        fitting = jnp.minimum(wanted, state.form.room)
        return each_of(arrives, fitting, learn, state), wanted - fitting


@pytree
class GPBUCB(KernelAgent):
    """Kernel UCB whose mean is from the returned rewards, and whose width is from all plays."""

    label: ClassVar[str] = "gp-bucb"
    tracks: ClassVar[str] = "covariance"

    def _guesses(self, key: Array, state: State) -> Array:
        # A label at its own mean moves no mean.
        assert state.awaited is not None
        return state.awaited.mean


@pytree
class GPUCBSDF(KernelAgent):
    """Kernel UCB that takes awaited rewards for the worst, and explores more to make up for it.

    From Verma et al. (2022). Its index is mean + (beta + bound x the recent plays' sigmas) x sigma,
    where beta is the other agents' (alpha + ridge) / sqrt(ridge).
    """

    minimum: float | None = real(None)
    """The function's least value. By default, the lowest reward so far."""
    bound: float = real(1.0, at_least=0)
    """On the size of a reward."""
    m: int | None = whole(None, at_most=10_000)
    """The recent plays. By default as many as the window has ticks, or 100."""
    label: ClassVar[str] = "gp-ucb-sdf"

    def init(self, key: Array, spec: Spec) -> State:
        m = self.m or min(spec.window or 100, 10_000)
        recent = jnp.zeros((m, spec.dim), jnp.float32), jnp.zeros(m, bool), jnp.float32(0)
        return super().init(key, spec)._replace(recent=recent)

    def update(self, key: Array, state: State, feedback: Feedback) -> tuple[State, Info]:
        state, info = super().update(key, state, feedback)
        rows, real_rows, _ = state.recent
        variance = state.form.predict(self.model, state.targets, rows)[1]
        doubt = jnp.where(real_rows, jnp.sqrt(variance), 0).sum()
        return state._replace(recent=(rows, real_rows, doubt)), info

    def _add(self, state: State, row: Array, id: Array) -> State:
        rows, real_rows, doubt = state.recent
        recent = jnp.append(rows[1:], row[None], axis=0), jnp.append(real_rows[1:], True), doubt
        return super()._add(state, row, id)._replace(recent=recent)

    def _guesses(self, key: Array, state: State) -> Array:
        return state.lowest if self.minimum is None else jnp.float32(self.minimum)

    def _reach(self, state: State) -> Array:
        return super()._reach(state) + self.bound * state.recent[2]
