"""The linear world of Vernade et al. (2020) and Gigli & Stella (2024)."""

from dataclasses import field
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core import draws
from jaxbandit.core.linalg import dot
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Feedback, Spec, Truth
from jaxbandit.core.settings import one_of, real, whole
from jaxbandit.envs import common
from jaxbandit.envs.delays import Criteo, Delay
from jaxbandit.envs.mailbox import Mailbox


class State(NamedTuple):
    theta: Array
    mailbox: Mailbox


@pytree
class Linear:
    """Each request has new arms x, uniform and then normalised, that convert at rate x . theta."""

    dim: int = whole(5)
    """Features of each arm."""
    arms: int = whole(10)
    """Arms in each request."""
    theta: str = one_of("fixed", "random")
    """Equal components, or a new positive unit vector for each replica."""
    available: float = real(1.0, above=0, at_most=1)
    """The chance that an arm is on offer. At least one always is."""
    delay: Delay = field(default_factory=Criteo)
    """The law of the delays."""
    window: int | None = whole(None, at_least=0)
    """Conversions later than this are never shown."""

    def __post_init__(self) -> None:
        common.check_delay(self)

    def spec(self, horizon: int, batch: int) -> Spec:
        return common.spec_of(self, horizon, batch)

    def init(self, key: Array, spec: Spec) -> State:
        theta = jnp.ones(self.dim, jnp.float32)
        if self.theta == "random":
            theta = jnp.abs(draws.normal(key, self.dim))
        return State(theta / jnp.linalg.norm(theta), Mailbox.empty(spec))

    def observe(self, key: Array, state: State) -> Context:
        batch = state.mailbox.spec.batch
        uniform = draws.uniform(key, 1 + self.dim, batch, self.arms)
        absence, raw = uniform[0], uniform[1:]
        features = raw / jnp.linalg.norm(raw, axis=0, keepdims=True)
        return common.requests(features, absence, self.available)

    def step(
        self, key: Array, state: State, contexts: Context, arms: Array
    ) -> tuple[State, Feedback, Truth]:
        reward_key, delay_key = draws.split(key)
        means = dot(contexts.features, state.theta)
        reward = common.draw_conversions(reward_key, means, arms)
        delay = self.delay.sample(delay_key, len(arms))
        mailbox, feedback = state.mailbox.exchange(contexts, arms, reward, delay)
        truth = Truth(common.regret_of(means, contexts, arms), reward, delay)
        return State(state.theta, mailbox), feedback, truth
