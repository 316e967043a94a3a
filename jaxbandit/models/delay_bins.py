"""A delay law on bins that widen with the delay, learned from counts by cohort."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.core.linalg import dot
from jaxbandit.core.settings import LARGEST_WHOLE

_BITS = 2  # 2 ** this many bins for each doubling of the delay, and single ticks below 8
_PRIOR_CONVERSIONS = 2.0  # spread evenly over log time
_STEADY = 20.0  # conversions that tie each cohort's rate to the overall one
_ITERATIONS = 6


def bin_edges(window: int | None) -> np.ndarray:
    """Bin j holds the delays from edge j to just under edge j + 1."""
    end, steps = LARGEST_WHOLE if window is None else window + 1, np.arange(2**_BITS)
    edges = np.append(steps, [(2**_BITS + steps) << shift for shift in range(30)])
    return np.append(edges[edges < end], end).astype(np.int32)


def bin_of(delay: Array) -> Array:
    """The bin is the delay as a tiny float: its exponent, then its leading bits."""
    shift = 31 - _BITS - lax.clz(delay.astype(jnp.int32) | 2**_BITS)
    return (shift << _BITS) + (delay >> shift)


def log_delays(edges: Array) -> Array:
    """The log of each bin's middle."""
    return jnp.log(edges[:-1].astype(jnp.float32) + edges[1:].astype(jnp.float32))


class Maturity(NamedTuple):
    """How much of the delay law each cohort has lived through. Lateness is log delay, rescaled."""

    moments: Array  # [3, cohorts] the integrals of 1, lateness and its square up to their ages
    in_the_end: Array  # [3] the same over all delays
    centre: Array  # the mean log delay
    scale: Array  # and about its standard deviation

    @staticmethod
    def complete(cohorts: int) -> "Maturity":
        """As if there were no delays."""
        moments, zero = jnp.eye(3, dtype=jnp.float32)[0], jnp.float32(0)
        return Maturity(jnp.tile(moments[:, None], cohorts), moments, zero, zero + jnp.inf)

    @property
    def share(self) -> Array:
        """F(age), for each cohort."""
        return self.moments[0]


def learn_maturity(
    edges: Array, ages: tuple[Array, Array], decisions: Array, conversions: Array
) -> Maturity:
    """From each cohort's ages and decisions, and its conversions in each bin.

    The counts are Poisson with mean decisions x the cohort's rate x the bin's share x the part of
    the bin lived through. Rates differ, since an agent improves and the world drifts.
    """
    lived = _lived(edges, *ages)
    by_bin, by_cohort = conversions.sum(axis=0), conversions.sum(axis=1)
    reached = (dot(decisions, lived) > 0) | (jnp.arange(len(by_bin)) == 0)
    prior = jnp.where(reached, jnp.diff(jnp.log1p(edges.astype(jnp.float32))), 0)
    prior /= prior.sum()

    def improve(_: Array, guess: tuple[Array, Array]) -> tuple[Array, Array]:
        law, factor = guess
        exposure = decisions * dot(lived, law)
        rate = (by_cohort.sum() + 0.5) / (dot(exposure, factor) + 1)
        law = (by_bin + _PRIOR_CONVERSIONS * prior) / (
            rate * dot(decisions * factor, lived) + _PRIOR_CONVERSIONS
        )
        expected = rate * decisions * dot(lived, law)
        return law / law.sum(), (by_cohort + _STEADY) / (expected + _STEADY)

    law = lax.fori_loop(0, _ITERATIONS, improve, (prior, jnp.ones_like(decisions)))[0]
    law = _with_tail(law, edges.astype(jnp.float32), reached)
    centre = dot(law, log_delays(edges))
    scale = jnp.sqrt(dot(law, jnp.square(log_delays(edges) - centre)) + 0.25)
    lateness = (log_delays(edges) - centre) / scale
    terms = jnp.stack([law * lateness**power for power in range(3)])
    return Maturity(dot(terms, lived.T), terms.sum(axis=1), centre, scale)


def _with_tail(law: Array, edges: Array, reached: Array) -> Array:
    """Past the oldest age, each doubling of the delay is taken to hold half as much as the last."""
    low, high = edges[:-1], edges[1:]
    end = jnp.where(reached, high, 0).max()
    last_doubling = dot(law, jnp.clip((high - end / 2) / (high - low), 0, 1))
    law = jnp.where(reached, law, last_doubling * end * (1 / jnp.maximum(low, 1) - 1 / high))
    return law / law.sum()


def _lived(edges: Array, youngest: Array, oldest: Array) -> Array:
    """[cohorts, bins]: the mean part of each bin lived through, for ages spread evenly."""
    low, high = edges[None, :-1].astype(jnp.float32), edges[None, 1:].astype(jnp.float32)
    first, last = (youngest[:, None] + 1) * (1 - 1e-4), (oldest[:, None] + 1) * (1 + 1e-4)
    enters, leaves = jnp.clip(low, first, last), jnp.clip(high, first, last)
    inside = jnp.clip(((enters + leaves) / 2 - low) / (high - low), 0, 1)
    return jnp.where(last > 0, (last - leaves + (leaves - enters) * inside) / (last - first), 0)
