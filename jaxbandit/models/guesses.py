"""Where a fit starts."""

import jax.numpy as jnp
from jax import Array

from jaxbandit.models.likelihood import converts_later
from jaxbandit.models.log import Log


def rough_guess(log: Log, closed_tail: bool) -> Array:
    """A first `converts` from a heavy-tailed law around the typical delay."""
    if not closed_tail:
        return jnp.ones_like(log.weight)
    rate = jnp.minimum(1.5 * log.events.sum() / log.weight.sum(), 0.9)
    survival = 1 / (1 + jnp.square(log.time / typical_time(log)))
    return jnp.where(log.converted, 1, converts_later(rate, survival))


def typical_time(log: Log) -> Array:
    """The geometric mean of the delays, a unit that makes a fit the same in any unit of time."""
    time = log.time if log.resolution is None else log.time + log.resolution / 2
    events = jnp.where(time > 0, log.events, 0)
    weight = jnp.where(events.any(), events, jnp.where(time > 0, log.weight, 0))
    return jnp.exp(jnp.nan_to_num((weight * jnp.log(time + (time == 0))).sum() / weight.sum()))
