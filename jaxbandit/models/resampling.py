"""The bootstrap as weights: a row that is drawn k times gets weight k."""

import math
from itertools import accumulate

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core import draws

SCHEMES = ("poisson", "multinomial", "bayesian")
_MOST_COPIES = 8  # one row in a million would be drawn more often
_POISSON_CDF = accumulate(math.exp(-1) / math.factorial(k) for k in range(_MOST_COPIES))
_CUTS = [round(probability * 2**31) for probability in _POISSON_CDF]


def poisson_weights(key: Array, rows: int) -> Array:
    """Independent Poisson(1) counts, which resample `rows` rows with replacement.

    They come from the distribution's table, since `jax.random.poisson` would cost several times
    the fit that follows it.
    """
    draw = draws.integers(key, rows)
    # The sign bit of a difference counts without a comparison, which LLVM may turn into a branch.
    return jnp.float32(-sum((cut - 1 - draw) >> 31 for cut in _CUTS))


def exponential_weights(key: Array, rows: int) -> Array:
    """Independent Exp(1) weights, which are those of the Bayesian bootstrap up to their sum."""
    return -jnp.log(draws.uniform(key, rows))


def resample_rows(key: Array, present: Array, scheme: str) -> Array:
    """New weights for the rows that are present, each of which counts once."""
    rows = len(present)
    if scheme == "multinomial":
        rank = jnp.cumsum(present, dtype=jnp.int32)
        drawn = jax.random.randint(key, (rows,), 1, rank[-1] + 1, jnp.int32)
        weight = jnp.zeros(rows + 1, jnp.float32).at[drawn].add(present.astype(jnp.float32))[rank]
    else:
        weight = (poisson_weights if scheme == "poisson" else exponential_weights)(key, rows)
    return jnp.where(present, weight, 0)


def resample_counts(key: Array, count: Array, scheme: str) -> Array:
    """New weights for rows that each stand for `count` rows."""
    if scheme == "poisson":
        weight = jax.random.poisson(key, count)
    elif scheme == "multinomial":
        weight = jax.random.multinomial(key, jnp.round(count.sum()), count / count.sum())
    else:
        weight = jax.random.gamma(key, count)
    return jnp.where(count > 0, weight, 0).astype(jnp.float32)
