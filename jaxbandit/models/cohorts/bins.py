"""Bins of delay that widen with the delay, and how much of each a cohort has lived through."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.core.settings import LARGEST_WHOLE

_BITS = 2  # 2 ** this many bins for each doubling of the delay, and single ticks below 8


def bin_edges(window: int | None) -> np.ndarray:
    """Bin j holds the delays from edge j to just under edge j + 1."""
    end, steps = LARGEST_WHOLE if window is None else window + 1, np.arange(2**_BITS)
    edges = np.append(steps, [(2**_BITS + steps) << shift for shift in range(30)])
    return np.append(edges[edges < end], end).astype(np.int32)


def bin_of(delay: Array) -> Array:
    """The bin is the delay as a tiny float: its exponent, then its leading bits."""
    shift = 31 - _BITS - lax.clz(delay.astype(jnp.int32) | 2**_BITS)
    return (shift << _BITS) + (delay >> shift)


def lived_through(edges: Array, youngest: Array, oldest: Array) -> Array:
    """[cohorts, bins]: the mean part of each bin lived through, for ages spread evenly."""
    low, high = edges[None, :-1].astype(jnp.float32), edges[None, 1:].astype(jnp.float32)
    first, last = youngest[:, None] + 1, oldest[:, None] + 1
    enters, leaves = jnp.clip(low, first, last), jnp.clip(high, first, last)
    inside = jnp.clip(((enters + leaves) / 2 - low) / (high - low), 0, 1)
    of_many_ages = (last - leaves + (leaves - enters) * inside) / jnp.maximum(last - first, 1)
    return jnp.where(last > first, of_many_ages, inside)
