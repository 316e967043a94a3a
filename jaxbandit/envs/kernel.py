"""A world of smooth, non-linear, noisy rewards that all arrive."""

from dataclasses import replace
from typing import NamedTuple

from jax import Array, lax

from jaxbandit.core import draws
from jaxbandit.core.linalg import dot
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Feedback, Spec, Truth
from jaxbandit.core.settings import real, whole
from jaxbandit.envs import common
from jaxbandit.envs.mailbox import Mailbox
from jaxbandit.models import RBF

_CENTRES = 64


class State(NamedTuple):
    centres: Array
    weights: Array
    mailbox: Mailbox


@pytree
class Kernel(common.FreshArms):
    """Each request has new uniform arms, which earn a random RBF function of norm 1 plus noise."""

    dim: int = whole(3)
    """Features of each arm, between 0 and 1."""
    arms: int = whole(10)
    """Arms in each request."""
    length_scale: float = real(0.5, above=0)
    """Of the function's kernel."""
    noise: float = real(0.1, at_least=0)
    """The standard deviation of a reward."""

    def spec(self, horizon: int, batch: int) -> Spec:
        return replace(super().spec(horizon, batch), rewards="values")

    def init(self, key: Array, spec: Spec) -> State:
        centre_key, weight_key = draws.split(key)
        centres, weights = (
            draws.uniform(centre_key, _CENTRES, self.dim),
            draws.normal(weight_key, _CENTRES),
        )
        squared_norm = dot(weights, dot(RBF(self.length_scale)(centres, centres), weights))
        return State(centres, weights * lax.rsqrt(squared_norm), Mailbox.empty(spec))

    def observe(self, key: Array, state: State) -> Context:
        uniform = draws.uniform(key, 1 + self.dim, state.mailbox.spec.batch, self.arms)
        return common.requests(uniform[1:], uniform[0], self.available)

    def step(
        self, key: Array, state: State, contexts: Context, arms: Array
    ) -> tuple[State, Feedback, Truth]:
        noise_key, delay_key = draws.split(key)
        near = RBF(self.length_scale)(contexts.features.reshape(-1, self.dim), state.centres)
        means = dot(near, state.weights).reshape(contexts.mask.shape)
        reward = common.of_chosen(means, arms) + self.noise * draws.normal(noise_key, len(arms))
        delay = self.delay.sample(delay_key, len(arms))
        mailbox, feedback = state.mailbox.exchange(contexts, arms, reward, delay)
        truth = Truth(common.regret_of(means, contexts, arms), reward, delay)
        return state._replace(mailbox=mailbox), feedback, truth
