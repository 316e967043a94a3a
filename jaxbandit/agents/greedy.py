"""Greedy ridge regression."""

from jax import Array

from jaxbandit.agents.common import require_arm_features
from jaxbandit.core.choice import choose_best
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Decision, Feedback, Info, Spec
from jaxbandit.core.settings import real, whole
from jaxbandit.models.ridge import Ridge


@pytree
class Greedy:
    """Play the best arm under ridge regression, counting pending rewards as 0. Never explore."""

    m: int | None = whole(None)
    """Ignore rewards later than this. By default, use all that the environment shows."""
    ridge: float = real(1.0, above=0)
    """The penalty on theta."""

    def init(self, key: Array, spec: Spec) -> Ridge:
        require_arm_features(self, spec)
        return Ridge.empty(spec.dim, self.ridge)

    def select(self, key: Array, state: Ridge, context: Context) -> Decision:
        return choose_best(key, state.mean(context.rows), context.mask)

    def update(self, key: Array, state: Ridge, feedback: Feedback) -> tuple[Ridge, Info]:
        return state.record(feedback, window=self.m)
