"""The effect of each cohort's days on all arms alike, so that arms are compared side by side."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.core.linalg import dot
from jaxbandit.models.cohorts.prior import ARM_VARIANCE
from jaxbandit.models.cohorts.shrinkage import TINY, learned_variance, shrunk_ratio

NEIGHBOURS = 2.0  # cohorts, over which a neighbour's say falls by a factor of e
SWEEPS = 3  # at each refit, which starts from the rates of the one before


class Days(NamedTuple):
    effect: Array  # [cohorts] a factor on all rates, of mean 1 over conversions
    doubt: Array  # [arms] the standard deviation that a log rate gains, where its arm ran alone

    @staticmethod
    def fit(observed: Array, expected: Array) -> "Days":
        """From [cohorts, arms] conversions, and those that earlier rates predict on a usual day.

        By proportional fitting. A cohort's effect is shrunk to its neighbours', and theirs to 1,
        by a variance that is learned. So a lasting shift is believed, and noise is not.
        """
        by_cohort, by_arm = observed.sum(axis=1), observed.sum(axis=0)
        expected *= (by_arm.sum() + TINY) / (expected.sum() + TINY)
        index = np.arange(len(observed), dtype=np.float32)
        nearness = jnp.exp(-np.abs(index[:, None] - index) / NEIGHBOURS)

        def sweep(_: Array, fit: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            usual = dot(expected, fit[0])
            variance = learned_variance(by_cohort - usual, usual)
            nearby = shrunk_ratio(dot(nearness, by_cohort), dot(nearness, usual), variance)
            effect = nearby * shrunk_ratio(by_cohort, nearby * usual, variance)
            effect *= (usual.sum() + TINY) / (dot(effect, usual) + TINY)
            return shrunk_ratio(by_arm, dot(effect, expected), ARM_VARIANCE), effect, variance

        start = jnp.ones_like(by_arm), jnp.ones_like(by_cohort), jnp.float32(0)
        of_arm, effect, variance = lax.fori_loop(0, SWEEPS, sweep, start)

        # A conversion tells of its arm only as far as the others, or the prior, tell of its day.
        cells = effect[:, None] * expected * of_arm[None]
        total = cells.sum(axis=1, keepdims=True)
        beside_others = (cells * shrunk_ratio(total - cells, total, variance)).sum(axis=0)
        lost = 1 / (beside_others + 1) - 1 / (cells.sum(axis=0) + 1)
        return Days(effect, jnp.sqrt(jnp.maximum(lost, 0) / 2))  # both arms of a contrast count it
