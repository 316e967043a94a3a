"""OTFLinTS of Vernade et al. (2020), "Linear Bandits with Stochastic Delayed Feedback"."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.common import Recent, default_m, require_arm_features
from jaxbandit.core import draws
from jaxbandit.core.choice import choose_best
from jaxbandit.core.linalg import dot
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Decision, Feedback, Info, Spec
from jaxbandit.core.settings import real, whole
from jaxbandit.models.ridge import Ridge


class State(NamedTuple):
    ridge: Ridge
    recent: Recent


@pytree
class OTFLinTS:
    """Gaussian Thompson sampling, widened for the rewards that may still arrive.

    As in the authors' code, theta is drawn from N(inv(V) B, c inv(V)). Here c = sigma + Q, and Q
    sums x'inv(cV)x over the last m rounds' plays, each taken just after the play entered V.
    """

    m: int | None = whole(None)
    """Ignore rewards later than this. By default the window, or 500 without one."""
    sigma: float = real(0.5, above=0)
    """The least value of c. V starts at sigma squared times the identity."""

    def init(self, key: Array, spec: Spec) -> State:
        require_arm_features(self, spec)
        recent = Recent.empty(self.m or default_m(spec.window))
        return State(Ridge.empty(spec.dim, self.sigma**2), recent)

    def select(self, key: Array, state: State, context: Context) -> Decision:
        noise_key, tie_key = draws.split(key)
        noise = draws.normal(noise_key, context.rows.shape[1])
        scores = dot(context.rows, state.ridge.theta(jnp.sqrt(self._inflation(state)) * noise))
        # The chance that an arm wins under a Gaussian has no closed form.
        return Decision(choose_best(tie_key, scores, context.mask).arm)

    def update(self, key: Array, state: State, feedback: Feedback) -> tuple[State, Info]:
        ridge, info = state.ridge.record(feedback, window=len(state.recent.values))
        latest = ridge.variance(feedback.played.usable_rows).sum() / self._inflation(state)
        return State(ridge, state.recent.push(latest)), info

    def _inflation(self, state: State) -> Array:
        return self.sigma + state.recent.total
