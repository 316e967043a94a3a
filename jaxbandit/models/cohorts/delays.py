"""Each arm's delay law, of any shape, shrunk to the pool's.

Only the delays of conversions enter, each set against what its cohort could have shown, as in
Lynden-Bell's estimator for truncated data. So no rate, day or change distorts the laws.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.linalg import dot
from jaxbandit.models.cohorts.shrinkage import TINY, learned_by_arm, learned_variance, shrunk_ratio

PRIOR_CONVERSIONS = 2.0  # in the pool's law, spread evenly over log time
_NEARLY_ALL = 1 - 1e-6
_RAREST = 0.01  # a bin with a lower hazard has too few conversions for a normal score


class Delays(NamedTuple):
    """The laws, and what they say of each cohort."""

    law: Array  # [arms, bins] the share of an arm's conversions in each
    matured: Array  # [cohorts, arms] F(age), the share that has had time to come
    doubt: Array  # [cohorts, arms] the standard deviation of ln F, beside other arms'
    unresolved: Array  # [cohorts, arms] its error if a part-lived bin's delays lie at one end

    @staticmethod
    def fit(edges: Array, lived: Array, by_cohort: Array, by_bin: Array) -> "Delays":
        """From [cohorts, bins] `lived`, and conversions by [cohorts, arms] and by [arms, bins].

        A bin's reverse hazard is rho = P(delay in the bin | in it or earlier), so the share of
        delays up to its end is the product of 1 - rho over the later bins. At risk in a bin are the
        conversions no later than it, from cohorts that have lived through it.
        """
        at_risk = jnp.maximum(dot(by_cohort.T, lived) - _sum_of_later(by_bin), by_bin)
        hazard = _pooled_hazard(edges, lived, by_bin.sum(axis=0), at_risk.sum(axis=0))[None]
        doubt = jnp.zeros_like(by_cohort)
        if len(by_bin) > 1:
            hazard, of_pace, of_bin = _own_hazards(hazard, by_bin, at_risk)
            doubt = jnp.sqrt(jnp.square(dot(1 - lived, of_pace.T)) + dot(1 - lived, of_bin.T))
        law = hazard * jnp.exp(_sum_of_later(jnp.log1p(-hazard)))
        matured = dot(lived, law.T)
        unresolved = dot(2 * lived * (1 - lived), law.T) / (matured + TINY)
        return Delays(law, matured, doubt, unresolved)


def _sum_of_later(by_bin: Array) -> Array:
    return dot(by_bin, jnp.tri(by_bin.shape[-1], k=-1, dtype=np.float32))


def _pooled_hazard(edges: Array, lived: Array, events: Array, at_risk: Array) -> Array:
    """Past the oldest age, each doubling of the delay is taken to hold half as much as the last."""
    low, high = edges[:-1].astype(jnp.float32), edges[1:].astype(jnp.float32)
    oldest = jnp.where(lived.max(axis=0) > 0, high, 1).max()
    prior = PRIOR_CONVERSIONS / jnp.log1p(oldest)
    events += prior * jnp.log1p((high - low) / (1 + low))
    seen = jnp.minimum(events / (at_risk + prior * jnp.log1p(high)), _NEARLY_ALL)

    in_last_doubling = (high > oldest / 2) & (high <= oldest)
    last = -jnp.expm1(jnp.where(in_last_doubling, jnp.log1p(-seen), 0).sum())
    unseen = last * oldest * (1 / jnp.maximum(low, 1) - 1 / high) / (1 + last * (1 - oldest / high))
    return jnp.where(high <= oldest, seen, unseen)


def _own_hazards(pooled: Array, events: Array, at_risk: Array) -> tuple[Array, Array, Array]:
    """Each arm's reverse hazards, and two errors of ln(1 - rho).

    An arm's odds in every bin are the pool's times its pace, a shrunk Mantel-Haenszel ratio. Each
    bin's hazard is then Beta around that. The pace's error is a standard deviation that adds up
    over bins, and the bin's own is a variance.
    """
    others = 1 - at_risk / (at_risk.sum(axis=0, keepdims=True) + TINY)  # an arm is in its own pool
    information = at_risk * pooled * (1 - pooled)
    later = (events * (1 - pooled)).sum(axis=1, keepdims=True)
    earlier = ((at_risk - events) * pooled).sum(axis=1, keepdims=True)
    pace_variance = learned_variance((later - earlier)[:, 0], (information * others).sum(axis=1))
    pace = shrunk_ratio(later, earlier, pace_variance)
    paced = jnp.minimum(pace * pooled / (1 - pooled + pace * pooled), _NEARLY_ALL)

    surplus = (events - at_risk * paced) / jnp.sqrt(jnp.maximum(paced * (1 - paced), _RAREST))
    shape_variance = learned_by_arm(surplus, at_risk * others)[:, None]
    borrowed = 1 / (1 + shape_variance * at_risk)
    hazard = jnp.minimum(borrowed * (paced + shape_variance * events), _NEARLY_ALL)

    pace_left = pace_variance / (1 + pace_variance * information.sum(axis=1, keepdims=True))
    of_bin = jnp.minimum(shape_variance * borrowed * hazard / (1 - hazard), 1)
    return hazard, borrowed * paced * jnp.sqrt(pace_left), of_bin
