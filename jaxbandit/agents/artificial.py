"""Artificial histories. They are a bootstrap's prior, which makes it explore before it has data."""

import jax.numpy as jnp
from jax import Array

from jaxbandit.core import draws
from jaxbandit.core.linalg import dot
from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import whole
from jaxbandit.models import Log
from jaxbandit.models.resampling import exponential_weights


@pytree
class PaperPrior:
    """Gigli & Stella's, for positive features of norm 1 and high rates."""

    rows: int = whole(10)
    max_delay: int = whole(500)
    """Times are uniform below this."""

    def draw(self, key: Array, real: Log) -> Log:
        """Each row has its own x and theta, and converts with chance x . theta."""
        uniform = draws.uniform(key, 2 * len(real.columns) + 2, self.rows)
        x, theta = (
            v / jnp.linalg.norm(v, axis=0, keepdims=True) for v in jnp.split(uniform[2:], 2)
        )
        time = (uniform[1] * self.max_delay).astype(jnp.int32)
        converted = uniform[0] < (x * theta).sum(axis=0)
        group = None
        if real.group is not None:
            group = draws.integers(draws.split(key)[0], self.rows) % real.groups
        weight = jnp.ones(self.rows, jnp.float32)
        return Log(x, time, converted, weight, group, real.resolution, real.groups)


def scaled_rows(dim: int, arms: int) -> int:
    """The rows that `scaled_prior` gives."""
    return 2 * (2 * dim + arms)


def scaled_prior(key: Array, real: Log, age: Array, strength: float) -> Log:
    """A history that says that nothing matters, in the real one's units and at its rate.

    Each arm, and each end of each feature, gets `strength` conversions and as many pending rows as
    those would have beside them, both with random weights. For one arm alone that is a beta prior.
    """
    age_key, delay_key, weight_key, group_key = draws.split(key, 4)
    mean = dot(real.columns, real.weight) / jnp.maximum(real.weight.sum(), 1)
    offsets = [jnp.diag(side * _reach(side, real, mean)) for side in (-1, 1)]
    group = None
    if real.group is not None:
        offsets.append(jnp.zeros((len(mean), real.groups), jnp.float32))
        others = draws.integers(group_key, 2 * len(mean)) % real.groups
        group = jnp.tile(jnp.append(others, jnp.arange(real.groups, dtype=jnp.int32)), 2)
    points = mean[:, None] + jnp.concatenate(offsets, axis=1)
    count = points.shape[1]

    # Ages and delays are borrowed from real rows, so that the delay model stays as it was.
    ages = jnp.maximum(age[_pick(age_key, real.weight, count)], 0)
    guesses = (draws.uniform(delay_key, count) * ages).astype(jnp.int32)
    delays = jnp.where(real.events.any(), real.time[_pick(delay_key, real.events, count)], guesses)
    rate = (real.events.sum() + 1) / (real.weight.sum() + 2)
    converted = jnp.arange(2 * count) < count
    weight = strength * exponential_weights(weight_key, 2 * count)
    weight /= jnp.where(converted, 1 - rate, rate)
    time = jnp.concatenate([delays, ages])
    return Log(jnp.tile(points, 2), time, converted, weight, group, real.resolution, real.groups)


def _reach(side: int, real: Log, mean: Array) -> Array:
    """How far each feature goes to one side: all the way for a flag, 1.25 sd for a normal."""
    beyond = jnp.maximum(side * (real.columns - mean[:, None]), 0)
    reach = dot(beyond * beyond, real.weight) / dot(beyond, real.weight)
    # Only a feature that has never varied shows no scale.
    return jnp.where(reach > 1e-5 * jnp.abs(mean), reach, jnp.where(mean == 0, 1, jnp.abs(mean)))


def _pick(key: Array, weight: Array, count: int) -> Array:
    """Random rows, each in proportion to its weight."""
    total = jnp.cumsum(weight)
    return jnp.searchsorted(total, draws.uniform(key, count) * total[-1])
