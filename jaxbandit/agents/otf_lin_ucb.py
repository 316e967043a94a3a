"""OTFLinUCB of Vernade et al. (2020), "Linear Bandits with Stochastic Delayed Feedback"."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.common import Recent, default_m, require_arm_features
from jaxbandit.core.choice import choose_best
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Decision, Feedback, Info, Spec
from jaxbandit.core.settings import one_of, real, whole
from jaxbandit.models.ridge import Ridge


class State(NamedTuple):
    ridge: Ridge
    recent: Recent  # released: each round's sum of variances; theorem: each round's rows
    plays: Array


@pytree
class OTFLinUCB:
    """Optimistic ridge regression, widened for the rewards that may still arrive.

    With L = 2 ln(1/delta) + d ln(1 + t / (d ridge)), the bonus of an arm x is
    - released: (sqrt(ridge + L) + Q) x'inv(V)x, where Q sums that variance over the last m
      rounds' plays, each taken before the play entered V;
    - theorem: (2 sqrt(ridge) + 2 sqrt(L) + P) sqrt(x'inv(V)x), where P sums that root over the
      last m rounds' plays, under today's V.
    """

    m: int | None = whole(None)
    """Ignore rewards later than this. By default the window, or 500 without one."""
    ridge: float = real(1.0, above=0)
    """The penalty on theta."""
    delta: float = real(0.1, above=0, below=1)
    """The chance that the confidence bound fails."""
    width: str = one_of("released", "theorem")
    """The bonus in the authors' code, or the far wider one in their theorem."""

    def init(self, key: Array, spec: Spec) -> State:
        require_arm_features(self, spec)
        shape = (spec.batch, spec.dim) if self.width == "theorem" else ()
        recent = Recent.empty(self.m or default_m(spec.window), shape)
        return State(Ridge.empty(spec.dim, self.ridge), recent, jnp.int32(0))

    def select(self, key: Array, state: State, context: Context) -> Decision:
        return choose_best(key, self.scores(state, context.rows), context.mask)

    def scores(self, state: State, rows: Array) -> Array:
        """The upper confidence bound of each row."""
        dim, variance = rows.shape[-1], state.ridge.variance(rows)
        level = -2 * jnp.log(self.delta) + dim * jnp.log1p(state.plays / (dim * self.ridge))
        if self.width == "theorem":
            pending = jnp.sqrt(state.ridge.variance(state.recent.values.reshape(-1, dim))).sum()
            bonus = (2 * (jnp.sqrt(self.ridge) + jnp.sqrt(level)) + pending) * jnp.sqrt(variance)
        else:
            bonus = (jnp.sqrt(self.ridge + level) + state.recent.total) * variance
        return state.ridge.mean(rows) + bonus

    def update(self, key: Array, state: State, feedback: Feedback) -> tuple[State, Info]:
        rows = feedback.played.usable_rows
        latest = rows if self.width == "theorem" else state.ridge.variance(rows).sum()
        ridge, info = state.ridge.record(feedback, window=len(state.recent.values))
        plays = state.plays + feedback.played.usable.sum(dtype=jnp.int32)
        return State(ridge, state.recent.push(latest), plays), info
