"""Bayesian regression of conversions on arms and features, from the sums in `Cohorts`.

A decision x converts with delay t at the density f(t) (x . theta + lateness(t) x . phi). The pooled
law f is known from `Maturity`, and lateness has mean 0 under it. So x . theta is the rate, and
x . phi says how much later than the pool such decisions convert. The mean is linear in both, so
sums of x x' are sufficient, and the posterior is Gaussian.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.linalg import dot
from jaxbandit.models.cohorts import Cohorts
from jaxbandit.models.delay_bins import Maturity
from jaxbandit.models.rate_prior import Prior
from jaxbandit.models.two_level import TwoLevel

_SUREST = 0.9  # a higher rate adds no more weight, since the rate varies among decisions
_FORESIGHT = 0.8  # the share of the evidence still to come that narrows a draw already


class Rates(NamedTuple):
    """The posterior of theta and phi, interleaved, on standardised features."""

    prior: Prior
    now: TwoLevel
    soon: TwoLevel  # as narrow as it will be when most pending outcomes are in
    unit: Array  # the overall rate
    centre: Array  # [1 + dim]
    scale: Array

    @staticmethod
    def fit(cohorts: Cohorts, maturity: Maturity, factors: Array, own: int, new: int) -> "Rates":
        """Each arm has its own first `own` terms of x. `new` arms without data follow the rest."""
        gram, hits = cohorts.sums.gram, cohorts.sums.hits
        unit = (cohorts.conversions.sum() + 0.5) / (dot(maturity.share, cohorts.plays).sum() + 1)
        centre, scale = _standards(gram.sum(axis=(0, 1)), cohorts.origin)

        prior = Prior.of(factors, (cohorts.origin + centre[1:]) / scale[1:], own)

        def standardised(sums: Array) -> Array:
            shape = (1,) * (sums.ndim - 1) + (-1,)
            return (sums - sums[..., :1] * centre.reshape(shape)) / scale.reshape(shape)

        def summed(weights: Array, rows: Array) -> Array:
            total = dot(weights, rows.reshape(len(rows), -1)).reshape(-1, *rows.shape[1:])
            return jnp.pad(total, [(0, 0), (0, new)] + [(0, 0)] * (rows.ndim - 2))

        def once(share: Array) -> Array:
            """A decision converts once at most, which tells this much more than Poisson counts."""
            return unit / jnp.maximum(1 - unit * share, 1 - _SUREST)

        seen, lateness = maturity.moments[:2]
        weights = jnp.stack([1 + once(seen) * seen, once(seen) * lateness])
        counted, marks = summed(weights, hits[:, :, 0]), hits[:, :, 1].sum(axis=0)
        late = (marks - maturity.centre * hits[:, :, 0].sum(axis=0)) / maturity.scale
        score = standardised(
            jnp.stack([counted[0], counted[1] + jnp.pad(late, ((0, new), (0, 0)))])
        )
        score = score.transpose(1, 2, 0).reshape(score.shape[1], -1)

        def posterior(moments: Array) -> TwoLevel:
            share, tilt, _ = moments
            weights = moments + once(share)[None] * jnp.stack([share**2, share * tilt, tilt**2])
            grams = unit * standardised(standardised(summed(weights, gram)).mT)
            information = jnp.stack([grams[:2], grams[1:]]).transpose(2, 3, 0, 4, 1)
            size = score.shape[1]
            return TwoLevel.of(
                information.reshape(-1, size, size),
                score,
                *prior,
            )

        soon = maturity.moments + _FORESIGHT * (maturity.in_the_end[:, None] - maturity.moments)
        both = jax.lax.map(posterior, jnp.stack([maturity.moments, soon]))
        now, soon = (jax.tree.map(lambda a, i=i: a[i], both) for i in range(2))
        return Rates(prior, now, soon, unit, centre, scale)

    def draw(self, key: Array, shared_width: Array, width: Array) -> Array:
        """[arms, 1 + dim, count] draws of theta, spread these many times as wide as `soon`."""
        shared, own = self.now.mean[::2, None], self.now.own_mean[:, ::2, None]
        # The noise in a count grows with the arm's own rate.
        level = jnp.maximum(shared[0, 0] + own[:, :1].sum(axis=(1, 2)), 0.25)
        shared_noise, own_noise = self.soon.deviations(
            key, shared_width, jnp.outer(level**0.5, width)
        )
        return self._for_x(shared + shared_noise[::2], own + own_noise[:, ::2])

    def expected(self, cohorts: Cohorts, maturity: Maturity) -> Array:
        """[cohorts, entries]: the conversions that the fit expects to have seen."""
        own = self.now.own_mean[: cohorts.plays.shape[1]]
        both = self._for_x(
            self.now.mean.reshape(-1, 2), own.reshape(len(own), own.shape[1] // 2, 2)
        )
        totals = (cohorts.sums.gram[:, :, 0, :, None] * both[None]).sum(axis=2)
        return (totals * maturity.moments[:2].T[:, None]).sum(axis=2)

    def _for_x(self, shared: Array, own: Array) -> Array:
        """Each arm's coefficients, for x as `Cohorts` has it. The last axis is a batch."""
        total = shared[None] + jnp.pad(own, [(0, 0), (0, len(shared) - own.shape[1]), (0, 0)])
        slopes = self.unit * total / self.scale[None, :, None]
        moved = (slopes * self.centre[None, :, None]).sum(axis=1, keepdims=True)
        return slopes - jnp.where(jnp.arange(len(shared))[None, :, None] == 0, moved, 0)


def _standards(gram: Array, origin: Array) -> tuple[Array, Array]:
    """The mean and standard deviation of each feature, with 0 and 1 for the leading constant."""
    mean, square = jnp.stack([gram[0], jnp.diag(gram)]) / jnp.maximum(gram[0, 0], 1e-30)
    variance, size = square - mean * mean, jnp.abs(jnp.append(1, origin) + mean)
    # A feature that has never varied shows no scale but its size.
    varies = (variance > 1e-5 * mean * mean) & (variance > 1e-30)
    scale = jnp.where(varies, jnp.sqrt(variance), jnp.where(size > 0, size, 1))
    is_feature = jnp.arange(len(mean)) > 0
    return jnp.where(is_feature, mean, 0), jnp.where(is_feature, scale, 1)
