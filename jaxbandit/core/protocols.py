"""What an agent and an environment must provide. Both are pytrees, and every method is pure."""

from typing import Any, Protocol

from jax import Array

from jaxbandit.core.records import Context, Decision, Feedback, Info, Spec, Truth


class Agent(Protocol):
    def init(self, key: Array, spec: Spec) -> Any:
        """The state before any decision."""

    def select(self, key: Array, state: Any, context: Context) -> Decision:
        """Answer one request. A batch is a vmap of this."""

    def update(self, key: Array, state: Any, feedback: Feedback) -> tuple[Any, Info]:
        """Record a round's decisions and arrivals, and refit."""


class Environment(Protocol):
    def spec(self, horizon: int, batch: int) -> Spec:
        """Describe a run of `horizon` rounds with `batch` requests each."""

    def init(self, key: Array, spec: Spec) -> Any:
        """Draw a world."""

    def observe(self, key: Array, state: Any) -> Context:
        """Draw this round's batch of requests."""

    def step(
        self, key: Array, state: Any, contexts: Context, arms: Array
    ) -> tuple[Any, Feedback, Truth]:
        """Play one arm for each request of a batch, and move on a tick."""
