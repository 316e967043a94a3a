"""The linear world of Vernade et al. (2020) and Gigli & Stella (2024)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core import draws
from jaxbandit.core.linalg import dot
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Feedback, Spec, Truth
from jaxbandit.core.settings import one_of, whole
from jaxbandit.envs import common
from jaxbandit.envs.mailbox import Mailbox


class State(NamedTuple):
    theta: Array
    mailbox: Mailbox


@pytree
class Linear(common.FreshArms):
    """Each request has new arms x, uniform and then normalised, that convert at rate x . theta."""

    dim: int = whole(5)
    """Features of each arm."""
    arms: int = whole(10)
    """Arms in each request."""
    theta: str = one_of("fixed", "random")
    """Equal components, or a new positive unit vector for each replica."""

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
