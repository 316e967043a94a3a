"""Made-up logs and a finite-armed world, whose truth the tests know."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit, logit

import jaxbandit as jb
from jaxbandit.core import draws
from jaxbandit.envs import common

ROWS = 3000
RATE_EFFECTS, DELAY_EFFECTS = np.array([0.7, 0, -0.3]), np.array([0, 0.5, 0])


def clicks(seed, rate=0.3, rows=ROWS):
    """Features, times, flags and groups. Delays are Weibull of scale 15 and shape 0.8 at x = 0."""
    rng = np.random.default_rng(seed)
    x, group = rng.normal(size=(rows, 3)), rng.integers(0, 4, rows)
    delay = 15 * rng.weibull(0.8, rows) * np.exp(x @ DELAY_EFFECTS)
    age = rng.uniform(0, 100, rows)
    converted = (rng.random(rows) < expit(logit(rate) + x @ RATE_EFFECTS)) & (delay <= age)
    return x, np.where(converted, delay, age), converted, group


def true_within(horizon, x, rate=0.3):
    done = -np.expm1(-((horizon / 15 / np.exp(x @ DELAY_EFFECTS)) ** 0.8))
    return expit(logit(rate) + x @ RATE_EFFECTS) * done


@jb.pytree
class Arms:
    """Fixed arms, each with its own rate, mean delay and, if any, features."""

    rates: np.ndarray
    mean_delays: np.ndarray
    features: np.ndarray | None = None
    window: int | None = jb.static(None)

    def spec(self, horizon, batch):
        dim = 0 if self.features is None else self.features.shape[1]
        return jb.Spec(len(self.rates), dim, 0, batch, horizon * batch, horizon, self.window)

    def init(self, key, spec):
        return jb.envs.Mailbox.empty(spec)

    def observe(self, key, mailbox):
        spec = mailbox.spec
        features = jnp.zeros((spec.arms, 0)) if self.features is None else self.features
        one = jb.Context(jnp.zeros(0), features, jnp.ones(spec.arms, bool), jnp.arange(spec.arms))
        return jax.tree.map(lambda a: jnp.broadcast_to(a, (spec.batch, *a.shape)), one)

    def step(self, key, mailbox, contexts, arms):
        reward_key, delay_key = draws.split(key)
        rates = means = jnp.broadcast_to(self.rates, contexts.mask.shape)
        if self.window is not None:
            means = rates * -jnp.expm1(-(self.window + 1) / self.mean_delays)[None]
        reward = common.draw_conversions(reward_key, rates, arms)
        luck = -jnp.log(draws.uniform(delay_key, len(arms)))
        delay = (luck * jnp.asarray(self.mean_delays)[arms]).astype(jnp.int32)
        mailbox, feedback = mailbox.exchange(contexts, arms, reward, delay)
        return mailbox, feedback, jb.Truth(common.regret_of(means, contexts, arms), reward, delay)
