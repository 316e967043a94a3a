"""Bayesian regression of conversions on arms and features, from the sums in `Cohorts`.

A decision x converts with delay t at the density f(t) (x . theta + lateness(t) x . phi). The pooled
law f is known from `Maturity`, and lateness has mean 0 under it. So x . theta is the rate, and
x . phi says how much later than the pool such decisions convert. The mean is linear in both, so
sums of x x' are sufficient, and the posterior is Gaussian. `Terms` says which terms phi has.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.linalg import dot
from jaxbandit.models.cohorts import Cohorts
from jaxbandit.models.delay_bins import Maturity
from jaxbandit.models.rate_prior import Prior
from jaxbandit.models.rate_terms import Terms
from jaxbandit.models.two_level import TwoLevel

_SUREST = 0.9  # a higher rate adds no more weight, since the rate varies among decisions
_FORESIGHT = 0.8  # the share of the evidence still to come that narrows a draw already
_MISFIT = 0.4  # of the correction for an arm's own delays, which are no exact tilt of the pool's


class Rates(NamedTuple):
    """The posterior of theta and phi, on standardised features."""

    terms: Terms
    prior: Prior
    now: TwoLevel
    soon: TwoLevel  # as narrow as it will be when most pending outcomes are in
    lateness: Array  # [arms] the mean over the delays that each could have shown so far
    unit: Array  # the overall rate
    centre: Array  # [1 + dim]
    scale: Array

    @staticmethod
    def fit(terms: Terms, cohorts: Cohorts, maturity: Maturity, factors: Array) -> "Rates":
        hits, (seen, tilt, _) = cohorts.sums.hits, maturity.moments
        unit = (cohorts.conversions.sum() + 0.5) / (dot(seen, cohorts.plays).sum() + 1)

        def once(share: Array) -> Array:
            """A decision converts once at most, which tells this much more than Poisson counts."""
            return unit / jnp.maximum(1 - unit * share, 1 - _SUREST)

        def informative(moments: Array) -> Array:
            share, tilt, _ = moments
            return moments + once(share)[None] * jnp.stack([share**2, share * tilt, tilt**2])

        # All that is needed of the cohorts' matrices comes from one pass over them.
        soon = maturity.moments + _FORESIGHT * (maturity.in_the_end[:, None] - maturity.moments)
        weights = [jnp.ones_like(seen), *informative(maturity.moments), *informative(soon)]
        plain, grams = jnp.split(_summed(weights, cohorts.sums.gram), [1])
        centre, scale = _standards(plain[0].sum(axis=0), cohorts.origin)
        prior = Prior.of(terms, factors, (cohorts.origin + centre[1:]) / scale[1:])

        def standardised(sums: Array) -> Array:
            shape = (1,) * (sums.ndim - 1) + (-1,)
            return (sums - sums[..., :1] * centre.reshape(shape)) / scale.reshape(shape)

        total, counted, tilted = _summed(
            [weights[0], 1 + once(seen) * seen, once(seen) * tilt], hits
        )
        late = tilted[:, 0] + (total[:, 1] - maturity.centre * total[:, 0]) / maturity.scale
        score = terms.vector(standardised(jnp.stack([counted[:, 0], late])))

        def posterior(grams: Array) -> TwoLevel:
            information = terms.matrix(unit * standardised(standardised(grams).mT))
            return TwoLevel.of(information, score, *prior)

        both = jax.lax.map(posterior, grams.reshape(2, 3, *grams.shape[1:]))
        now, later = (jax.tree.map(lambda a, i=i: a[i], both) for i in range(2))
        exposure, late_exposure = grams[:2, :, 0, 0]
        lateness = late_exposure / jnp.maximum(exposure, 1e-9)
        return Rates(terms, prior, now, later, lateness, unit, centre, scale)

    def draw(self, key: Array, shared_width: Array, width: Array, new: int) -> tuple[Array, Array]:
        """Draws of theta, spread these many times as wide as `soon`, for `new` untried arms too.

        They are each arm's [arms, 1 + shared_dim, count] departures, and the [arm_dim, count]
        slopes on arms' features. The rest of theta adds the same to every arm's rate.
        """
        theta, mean = self.terms.theta, self.now.mean
        soon = self.soon.with_new_arms(new, self.prior.own_variance)
        own_mean = jnp.pad(self.now.own_mean, [(0, new), (0, 0)])
        widths = jnp.zeros_like(own_mean[:, theta])
        if self.terms.by_arm:
            # The noise in a count grows with the arm's own rate.
            level = jnp.maximum(mean[theta][0] + own_mean[:, theta][:, :1], 0.25)
            misfit = _MISFIT * (mean[0] + own_mean[:, 0]) * jnp.pad(self.lateness, (0, new))
            misfit /= soon.own_root[:, theta.start, theta.start]
            widths = jnp.sqrt(level + jnp.outer(misfit**2, jnp.arange(widths.shape[1]) == 0))
        shared, own = soon.deviations(key, shared_width, widths[:, :, None] * width[None, None])
        common = (mean[:, None] + shared)[theta][1 + self.terms.shared_dim :]
        return own_mean[:, theta, None] + own, common

    def expected(self, cohorts: Cohorts, maturity: Maturity) -> Array:
        """[cohorts, entries]: the conversions that the fit expects to have seen."""
        own, mean = self.now.own_mean, self.now.mean
        both = self.terms.apart(mean[None] + jnp.pad(own, [(0, 0), (0, len(mean) - own.shape[1])]))
        slopes = self.unit * both / self.scale[None, None]
        totals = dot(slopes.swapaxes(0, 1), cohorts.sums.gram[:, :, 0].transpose(1, 2, 0))
        rate, tilt = (
            totals.transpose(1, 2, 0) - dot(slopes, self.centre)[:, None] * cohorts.plays[None]
        )
        return rate * maturity.moments[0][:, None] + tilt * maturity.moments[1][:, None]


def _summed(weights: list[Array], rows: Array) -> Array:
    """The sum over cohorts, for each set of weights."""
    return dot(jnp.stack(weights), rows.reshape(len(rows), -1)).reshape(-1, *rows.shape[1:])


def _standards(gram: Array, origin: Array) -> tuple[Array, Array]:
    """The mean and standard deviation of each feature, with 0 and 1 for the leading constant."""
    mean, square = jnp.stack([gram[0], jnp.diag(gram)]) / jnp.maximum(gram[0, 0], 1e-30)
    variance, size = square - mean * mean, jnp.abs(jnp.append(1, origin) + mean)
    # A feature that has never varied shows no scale but its size.
    varies = (variance > 1e-5 * mean * mean) & (variance > 1e-30)
    scale = jnp.where(varies, jnp.sqrt(variance), jnp.where(size > 0, size, 1))
    is_feature = jnp.arange(len(mean)) > 0
    return jnp.where(is_feature, mean, 0), jnp.where(is_feature, scale, 1)
