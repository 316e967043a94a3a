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
_MISFIT = 0.1  # allowed for in the share of a cohort's conversions still to come


def bin_edges(window: int | None) -> np.ndarray:
    """Bin j holds the delays from edge j to just under edge j + 1."""
    end, steps = LARGEST_WHOLE if window is None else window + 1, np.arange(2**_BITS)
    edges = np.append(steps, [(2**_BITS + steps) << shift for shift in range(30)])
    return np.append(edges[edges < end], end).astype(np.int32)


def bin_of(delay: Array) -> Array:
    """The bin is the delay as a tiny float: its exponent, then its leading bits."""
    shift = 31 - _BITS - lax.clz(delay.astype(jnp.int32) | 2**_BITS)
    return (shift << _BITS) + (delay >> shift)


def bin_marks(edges: Array) -> Array:
    """The root of each bin's middle. A log would make too little of an arm's slow tail."""
    return jnp.sqrt((edges[:-1].astype(jnp.float32) + edges[1:].astype(jnp.float32)) / 2)


class Maturity(NamedTuple):
    """How much of the delay law each cohort has lived through. Lateness is sqrt(delay), scaled."""

    moments: Array  # [3, cohorts] the integrals of 1, lateness and its square up to their ages
    in_the_end: Array  # [3] the same over all delays
    centre: Array  # the mean of sqrt(delay)
    scale: Array  # and about its standard deviation
    doubt: Array  # [cohorts] how far F(age) may be out, as a share of itself

    @staticmethod
    def complete(cohorts: int) -> "Maturity":
        """As if there were no delays."""
        moments, zero = jnp.eye(3, dtype=jnp.float32)[0], jnp.float32(0)
        by_cohort = jnp.tile(moments[:, None], cohorts)
        return Maturity(by_cohort, moments, zero, zero + jnp.inf, by_cohort[1])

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
    oldest = jnp.where(reached, edges[1:], 0).max().astype(jnp.float32)
    law = _with_tail(law, edges.astype(jnp.float32), oldest)
    # A trend in the delays seen so far is not carried beyond them.
    marks = jnp.minimum(bin_marks(edges), jnp.sqrt(oldest))
    centre = dot(law, marks)
    scale = jnp.sqrt(dot(law, jnp.square(marks - centre)) + jnp.square(centre / 4))
    lateness = (marks - centre) / scale
    terms = jnp.stack([law * lateness**power for power in range(3)])
    moments = dot(terms, lived.T)
    # The delays in a bin that a cohort is part way through may all lie at one end of it.
    unresolved = dot(jnp.where((lived > 0.01) & (lived < 0.99), 0.3, 0), law)
    doubt = _MISFIT * (1 - moments[0]) + unresolved / jnp.maximum(moments[0], 1e-9)
    return Maturity(moments, terms.sum(axis=1), centre, scale, doubt)


def _with_tail(law: Array, edges: Array, end: Array) -> Array:
    """Past the oldest age, each doubling of the delay is taken to hold half as much as the last."""
    low, high = edges[:-1], edges[1:]
    last_doubling = dot(law, jnp.clip((high - end / 2) / (high - low), 0, 1))
    law = jnp.where(high <= end, law, last_doubling * end * (1 / jnp.maximum(low, 1) - 1 / high))
    return law / law.sum()


def _lived(edges: Array, youngest: Array, oldest: Array) -> Array:
    """[cohorts, bins]: the mean part of each bin lived through, for ages spread evenly."""
    low, high = edges[None, :-1].astype(jnp.float32), edges[None, 1:].astype(jnp.float32)
    first, last = (youngest[:, None] + 1) * (1 - 1e-4), (oldest[:, None] + 1) * (1 + 1e-4)
    enters, leaves = jnp.clip(low, first, last), jnp.clip(high, first, last)
    inside = jnp.clip(((enters + leaves) / 2 - low) / (high - low), 0, 1)
    return jnp.where(last > 0, (last - leaves + (leaves - enters) * inside) / (last - first), 0)
