"""The bootstrap as weights: a row that is drawn k times gets weight k."""

import math
from itertools import accumulate

import jax.numpy as jnp
from jax import Array

from jaxbandit.core import draws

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
