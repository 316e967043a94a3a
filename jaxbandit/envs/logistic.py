"""A world of low rates, in which delays can depend on the context."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core import draws
from jaxbandit.core.linalg import dot
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Feedback, Spec, Truth
from jaxbandit.core.settings import real, whole
from jaxbandit.envs import common
from jaxbandit.envs.delays import NEVER
from jaxbandit.envs.mailbox import Mailbox

_TABLE = 4096


class State(NamedTuple):
    theta: Array
    slowness: Array  # x . slowness is the log of the factor on x's delays
    delays: Array  # [_TABLE] draws from the law, ascending, each at the middle of its tick
    mailbox: Mailbox


@pytree
class Logistic(common.FreshArms):
    """Each request has new arms x, standard normal, whose logit is logit(rate) + x . theta.

    Delays that depend on x are drawn from a table of the law's own draws, so that the chance of
    converting within the window, which regret counts, is known exactly for any law.
    """

    dim: int = whole(5)
    """Features of each arm."""
    arms: int = whole(10)
    """Arms in each request."""
    rate: float = real(0.05, above=0, below=1)
    """The rate at x = 0."""
    effect: float = real(1.0, at_least=0)
    """The length of theta, whose direction is new for each replica."""
    delay_effect: float = real(0.0, at_least=0, at_most=10)
    """Delays are multiplied by e to x . v, where v is another random vector, of this length."""

    def init(self, key: Array, spec: Spec) -> State:
        direction_key, table_key = draws.split(key)
        directions = draws.normal(direction_key, 2, self.dim)
        theta, slowness = directions / jnp.linalg.norm(directions, axis=1, keepdims=True)
        table = jnp.sort(self.delay.sample(table_key, _TABLE))
        delays = jnp.where(table < NEVER, table + jnp.float32(0.5), jnp.inf)
        return State(self.effect * theta, self.delay_effect * slowness, delays, Mailbox.empty(spec))

    def observe(self, key: Array, state: State) -> Context:
        feature_key, absence_key = draws.split(key)
        shape = state.mailbox.spec.batch, self.arms
        features = draws.normal(feature_key, self.dim, *shape)
        return common.requests(features, draws.uniform(absence_key, *shape), self.available)

    def step(
        self, key: Array, state: State, contexts: Context, arms: Array
    ) -> tuple[State, Feedback, Truth]:
        reward_key, delay_key = draws.split(key)
        base = jax.scipy.special.logit(jnp.float32(self.rate))
        means = rates = jax.nn.sigmoid(base + dot(contexts.features, state.theta))
        reward = common.draw_conversions(reward_key, rates, arms)

        varies, factor = self.delay_effect > 0, jnp.exp(dot(contexts.features, state.slowness))
        drawn = state.delays[draws.integers(delay_key, len(arms)) % _TABLE]
        stretched = jnp.fmin(drawn * common.of_chosen(factor, arms), NEVER).astype(jnp.int32)
        delay = jnp.where(varies, stretched, self.delay.sample(delay_key, len(arms)))
        if self.window is not None:
            in_time = jnp.searchsorted(state.delays, (self.window + 1) / factor)
            means = rates * jnp.where(varies, in_time.astype(jnp.float32) / _TABLE, 1)

        mailbox, feedback = state.mailbox.exchange(contexts, arms, reward, delay)
        truth = Truth(common.regret_of(means, contexts, arms), reward, delay)
        return state._replace(mailbox=mailbox), feedback, truth
