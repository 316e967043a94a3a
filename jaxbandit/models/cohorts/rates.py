"""Bayesian regression of conversions on arms and features, from the sums in `Cohorts`.

A decision x for arm k has so far converted with probability exposure * x . theta_k. That is linear
in theta, so sums of x x' are sufficient, and the posterior is taken as Gaussian.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core import draws, lanes
from jaxbandit.core.linalg import dot
from jaxbandit.models.cohorts.prior import ARM_VARIANCE, Prior
from jaxbandit.models.cohorts.shrinkage import TINY, shrunk_ratio
from jaxbandit.models.cohorts.sums import Cohorts
from jaxbandit.models.cohorts.two_level import TwoLevel

SUREST = 0.9  # a higher rate adds no more weight, since the rate varies among decisions
_CACHED = 2**17  # numbers


class Exposure(NamedTuple):
    """How much of its arm's rate each cohort has shown, and how well that is known."""

    counts: Array  # [cohorts] 1, or 0 for a cohort that is left out
    now: Array  # [cohorts, arms] the day's effect times F(age)
    in_the_end: Array  # [cohorts, 1] the day's effect alone
    error: Array | float = 0.0  # [cohorts, arms] of `now`, as a share of it, in that cell alone
    delay_doubt: Array | None = None  # the same, for an error that moves an arm's cells together
    day_doubt: Array | None = None  # [arms] and for one that moves them all alike

    @staticmethod
    def complete(counts: Array) -> "Exposure":
        """As if there were no delays, and all days were alike."""
        ones = jnp.ones_like(counts)[:, None]
        return Exposure(counts, ones, ones)


class Rates(NamedTuple):
    """The posterior of theta, on standardised features and in units of the typical arm's rate."""

    prior: Prior
    posterior: TwoLevel
    level: Array  # [arms] a first estimate of each one's rate, which sets its noise
    foresight: Array  # [arms] the share of its standard deviation that pending outcomes will leave
    shared_foresight: Array  # the same for shared slopes
    features: Array  # [arms, 1 + dim] the mean of each one's decisions; all 0 if it has none
    decisions: Array  # [arms] those that count
    unit: Array
    centre: Array  # [1 + dim]
    scale: Array

    @staticmethod
    def fit(cohorts: Cohorts, exposure: Exposure, own: int, factors: Array) -> "Rates":
        """Each arm departs from the pool in its first `own` coefficients."""
        plays = exposure.counts[:, None] * cohorts.plays
        seen, trials = dot(exposure.counts, cohorts.conversions), (exposure.now * plays).sum(axis=0)
        overall = (seen.sum() + 0.5) / (trials.sum() + 1)
        say = 1 / (1 + ARM_VARIANCE * overall * trials)  # so that the leader counts as one arm
        unit = (dot(say, seen) + 0.5) / (dot(say, trials) + 1)
        level = shrunk_ratio(seen, unit * trials, ARM_VARIANCE)

        def binomial(shown: Array) -> Array:
            """A decision converts once at most, which tells this much more than a Poisson count."""
            return 1 / jnp.maximum(1 - unit * level[None] * shown, 1 - SUREST)

        misfit = 1 + unit * level[None] * exposure.now * plays * jnp.square(exposure.error)
        weight = exposure.counts[:, None] * binomial(exposure.now) / misfit
        gram = _summed(weight * exposure.now, cohorts.sums.gram)
        centre, scale = _standards(gram.sum(axis=0), cohorts.origin)

        def standardised(sums: Array) -> Array:
            shape = (1,) * (sums.ndim - 1) + (-1,)
            return (sums - sums[..., :1] * centre.reshape(shape)) / scale.reshape(shape)

        information = unit * standardised(standardised(gram).mT)
        score = standardised(_summed(weight, cohorts.sums.hits))
        now = information[:, 0, 0]
        features = information[:, 0] / (now[:, None] + TINY)

        # Each doubt is one more coefficient, with a standard normal prior, and is integrated out.
        def integrated_out(cross: Array, precision: Array, pull: Array) -> tuple[Array, Array]:
            gain = cross / (1 + precision)[:, None]
            return information - gain[:, :, None] * cross[:, None], score - gain * pull[:, None]

        if exposure.delay_doubt is not None and exposure.day_doubt is not None:
            doubted = weight * exposure.delay_doubt
            cross = unit * standardised(_summed(doubted * exposure.now, cohorts.sums.gram[:, :, 0]))
            precision = unit * (doubted * exposure.delay_doubt * exposure.now * plays).sum(axis=0)
            pull = (doubted * cohorts.conversions).sum(axis=0)
            information, score = integrated_out(cross, precision, pull)
            doubt = exposure.day_doubt
            cross = information[:, 0] * doubt[:, None]
            information, score = integrated_out(cross, cross[:, 0] * doubt, score[:, 0] * doubt)
        prior = Prior.of(own, factors, (cohorts.origin + centre[1:]) / scale[1:])
        posterior = TwoLevel.of(information, score, *prior)

        later = unit * (exposure.in_the_end * binomial(exposure.in_the_end) * plays).sum(axis=0)
        both = jnp.stack([now, later])
        doubt = (now / (information[:, 0, 0] + TINY) - 1) / (now + TINY)
        of_arms = 1 / (ARM_VARIANCE * factors[1]) + both / (1 + jnp.maximum(doubt, 0)[None] * both)
        of_slopes = 1 / prior.variance[-1] + both.sum(axis=1)
        return Rates(
            prior=prior,
            posterior=posterior,
            level=level,
            foresight=jnp.sqrt(of_arms[0] / of_arms[1]),
            shared_foresight=jnp.sqrt(of_slopes[0] / of_slopes[1]),
            features=features,
            decisions=plays.sum(axis=0),
            unit=unit,
            centre=centre,
            scale=scale,
        )

    @property
    def theta(self) -> Array:
        """[arms, 1 + dim]: the posterior mean."""
        own, mean = self.posterior.own_mean, self.posterior.mean
        return mean[None] + jnp.pad(own, [(0, 0), (0, len(mean) - own.shape[1])])

    @property
    def coefficients(self) -> Array:
        """The same as rates, and for the x of `Sums`."""
        slopes = self.unit * self.theta / self.scale[None]
        return slopes - jnp.outer(dot(slopes, self.centre), jnp.arange(len(self.centre)) == 0)

    def draw(
        self, key: Array, count: int, width: Array | float, shared_width: Array, new: int
    ) -> tuple[Array, Array]:
        """Each arm's [arms + new, own, count] first coefficients, and the [1 + dim, count] pool's.

        They are `width` times as wide as the posterior will be once the pending outcomes are in:
        traffic already sent need not be sent again. An untried arm is drawn from the prior itself.
        """
        fit = self.posterior.with_new_arms(new, self.prior.own_variance)
        (shared_key, level_key, slope_key), (arms, own) = draws.split(key, 3), fit.evidence.shape
        noise = draws.normal(shared_key, len(fit.mean), count)
        shared = fit.mean[:, None] + dot(fit.root.T, shared_width * self.shared_foresight * noise)
        if not own:
            return jnp.zeros((arms, 0, count), jnp.float32), shared

        # The noise in a count grows with the arm's own rate.
        tried = width * self.foresight * jnp.sqrt(self.level)
        widths = tried + jnp.exp(-self.decisions) * (jnp.float32(width > 0) - tried)
        widths = jnp.append(widths, jnp.full(new, width > 0, jnp.float32))
        # A level's noise is log-normal, whose long upper tail rescues an arm from a bad start.
        level = jnp.pad(self.level, (0, new), constant_values=1)[:, None]
        of_level = widths[:, None] * draws.normal(level_key, arms, count)
        of_level = level * jnp.expm1(fit.own_root[:, :1, 0] / level * of_level)

        is_slope = (jnp.arange(own) > 0)[None, :, None]
        pull = fit.evidence[:, :, None] - dot(fit.cross, shared)
        if own > 1:
            pull += is_slope * widths[:, None, None] * draws.normal(slope_key, arms, own, count)
        of_arms = shared[None, :own] + dot(fit.own_root.mT, pull)
        return of_arms + ~is_slope * lax.optimization_barrier(of_level)[:, None], shared


def _summed(weight: Array, table: Array) -> Array:
    """Over cohorts, with a weight for each [cohort, arm] or [cohort, 1]."""
    if table.shape[1] == 1 or weight.shape[1] == 1:
        return dot(weight[:, 0], table.reshape(len(table), -1)).reshape(table.shape[1:])
    rows = table.reshape(*weight.shape, -1)
    if lanes.on_cpu() and table.size > _CACHED:  # or XLA would write out all of the products

        def add(cohort: Array, total: Array) -> Array:
            return total + weight[cohort][:, None] * rows[cohort]

        return lax.fori_loop(0, len(rows), add, jnp.zeros_like(rows[0])).reshape(table.shape[1:])
    return (weight[:, :, None] * rows).sum(axis=0).reshape(table.shape[1:])


def _standards(gram: Array, origin: Array) -> tuple[Array, Array]:
    """The mean and standard deviation of each feature, with 0 and 1 for the leading constant."""
    mean, square = jnp.stack([gram[0], jnp.diag(gram)]) / jnp.maximum(gram[0, 0], 1e-30)
    variance, size = square - mean * mean, jnp.abs(jnp.append(1, origin) + mean)
    # A feature that has never varied shows no scale but its size.
    varies = (variance > 1e-5 * mean * mean) & (variance > 1e-30)
    scale = jnp.where(varies, jnp.sqrt(variance), jnp.where(size > 0, size, 1))
    is_feature = jnp.arange(len(mean)) > 0
    return jnp.where(is_feature, mean, 0), jnp.where(is_feature, scale, 1)
