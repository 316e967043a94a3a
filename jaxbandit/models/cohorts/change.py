"""Whether the arms have changed against each other, which is the only reason to forget.

When the leader has all the traffic, its own fall looks like everyone's. Both accounts are kept
until the other arms' conversions settle it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core import draws
from jaxbandit.core.linalg import dot
from jaxbandit.core.settings import LARGEST_WHOLE
from jaxbandit.models.cohorts import steps
from jaxbandit.models.cohorts.fit import Fit, expected_by
from jaxbandit.models.cohorts.prior import ARM_VARIANCE
from jaxbandit.models.cohorts.shrinkage import TINY, log_evidence, shrunk_ratio
from jaxbandit.models.cohorts.sums import Cohorts

JUMP = 3.0  # the variance of a change in a log rate, over the variance between arms
SHARED_ODDS = 4.0  # that a first fall is everyone's
SURE = 0.98  # the probability at which either account is settled


class Watch(NamedTuple):
    """What has been settled so far. Times are in ticks."""

    kept_from: Array  # earlier decisions are forgotten
    forgot_at: Array  # the clock when that was decided
    changes: Array  # the times it has forgotten
    calm_from: Array  # the latest fall that proved to be everyone's
    falls: Array  # the number of those

    @staticmethod
    def start() -> "Watch":
        return Watch(*(jnp.int32(0) for _ in Watch._fields))


class Change(NamedTuple):
    """The account on which the arms have changed."""

    probability: Array
    ratio: Array  # [arms] of each one's rate since then to its fitted rate
    variance: Array  # [arms] of that ratio's log
    jump: Array  # and the same before any data
    watch: Watch

    @staticmethod
    def assess(
        cohorts: Cohorts, fit: Fit, watch: Watch, jump: Array, alarm: float, clock: Array
    ) -> "Change":
        """Weigh a change at each cohort against a shared fall there, and against neither.

        A change has prior odds of exp(-alarm^2 / 2), plus one for each change so far. To forget
        it must be sure, and would be from the arms side by side at even odds.
        """
        start, counts = cohorts.timeline.earliest, fit.exposure.counts
        observed = counts[:, None] * cohorts.conversions
        expected = expected_by(cohorts, fit.rates.coefficients, counts, fit.delays.matured)
        contrast, fall = _evidence(cohorts, fit, observed, expected, start >= watch.calm_from, jump)

        filled = (counts > 0) & (cohorts.sums.decisions > 0)
        has_a_past = filled & (start > jnp.where(filled, start, LARGEST_WHOLE).min())
        fall = jnp.where(has_a_past, fall, -LARGEST_WHOLE)
        span = jnp.maximum(cohorts.timeline.latest - start + 1, 0) / jnp.float32(clock + 1)
        rare = -alarm * alarm / 2 - jnp.log(jnp.float32(len(start)))
        own = fall + contrast + jnp.logaddexp(rare, jnp.log(watch.changes * span))
        shared = fall + rare + jnp.log(SHARED_ODDS * jnp.square(1 + jnp.float32(watch.falls)))
        accounts = jax.nn.logsumexp(jnp.stack([own, shared]), axis=1)
        changed, fell, _ = jax.nn.softmax(jnp.append(accounts, 0))

        at = jnp.argmax(own)
        forgets = (changed > SURE) & (jax.nn.sigmoid(contrast[at]) > SURE)
        watch = Watch(
            kept_from=jnp.where(forgets, start[at], watch.kept_from),
            forgot_at=jnp.where(forgets, clock, watch.forgot_at),
            changes=watch.changes + forgets,
            calm_from=jnp.where(fell > SURE, start[jnp.argmax(shared)], watch.calm_from),
            falls=watch.falls + (fell > SURE),
        )

        # On this account the days have stayed as they were before.
        since = (jnp.arange(len(start)) >= at).astype(jnp.float32)
        seen, due = dot(since, observed), dot(since, expected)
        due *= (observed.sum() - seen.sum() + 1) / (expected.sum() - due.sum() + 1)
        return Change(changed, shrunk_ratio(seen, due, jump), jump / (1 + jump * seen), jump, watch)

    def draw(self, key: Array, count: int, width: float, new: int) -> Array:
        """[arms + new, count] factors on the rates: 1 for the members that take no change."""
        lot_key, noise_key = draws.split(key)
        ratio = jnp.pad(self.ratio, (0, new), constant_values=1)
        spread = width * jnp.sqrt(jnp.append(self.variance, jnp.full(new, self.jump)))
        noise = spread[:, None] * draws.normal(noise_key, len(ratio), count)
        takes = draws.uniform(lot_key, 1, count) < self.probability
        return jnp.where(takes, ratio[:, None] * jnp.exp(noise), 1)


def _evidence(
    cohorts: Cohorts, fit: Fit, observed: Array, expected: Array, recent: Array, jump: Array
) -> tuple[Array, Array]:
    """Log Bayes factors at each cohort: for changed contrasts, and for a `recent` fall."""
    delays, errors = fit.delays, [fit.delays.doubt]
    if cohorts.fences is not None:
        # A linear rate misfits, so what it says of a shift in an arm's traffic may all be wrong.
        flat = fit.exposure.counts[:, None] * delays.matured * cohorts.plays
        flat *= (expected.sum(axis=0) / (flat.sum(axis=0) + TINY))[None]
        errors.append(2 * jnp.abs(expected - flat) / (expected + flat + TINY))
    # An outage takes more from some arms of a cohort than from others, as far as their laws differ.
    pool = dot(observed.sum(axis=0) / (observed.sum() + TINY), delays.law)
    distance = jnp.abs(delays.law - pool[None]).sum(axis=1) / 2
    loose = delays.unresolved + jnp.outer(jnp.abs(1 / fit.days.effect - 1), distance)

    contrasts = []
    if observed.shape[1] > 1:
        contrasts.append(steps.contrast_evidence(observed, expected, errors, loose, jump))
    if fit.arm_dim:
        contrasts.append(_slope_evidence(cohorts, fit, expected, jump))
    contrast = steps.either(jnp.stack(contrasts or [0 * observed[:, 0]], axis=1))

    columns = [observed, expected, *(expected * error for error in [*errors, delays.unresolved])]
    seen, due, *doubted = (jnp.where(recent, column.sum(axis=1), 0) for column in columns)
    return contrast, steps.fall_evidence(seen, due, doubted, ARM_VARIANCE)


def _slope_evidence(cohorts: Cohorts, fit: Fit, expected: Array, jump: Array) -> Array:
    """For a jump in the slope on any one of the arms' features, again within each cohort."""
    sums, arm_dim, counts = cohorts.sums, fit.arm_dim, fit.exposure.counts[:, None]
    scale, plays = fit.rates.scale[None, -arm_dim:], cohorts.plays.sum(axis=1)[:, None] + TINY
    mean = sums.gram[:, :, 0, -arm_dim:].sum(axis=1) / plays
    square = jnp.diagonal(sums.gram, axis1=2, axis2=3)[:, :, -arm_dim:].sum(axis=1) / plays

    slopes = fit.delays.matured[:, :, None] * fit.rates.coefficients[None]
    due = (sums.gram[:, :, -arm_dim:] * slopes[:, :, None]).sum(axis=3).sum(axis=1)
    due = mean + (due - mean * (sums.gram[:, :, 0] * slopes).sum(axis=(1, 2))[:, None]) / (
        expected.sum(axis=1)[:, None] + TINY
    )
    total = counts * cohorts.conversions.sum(axis=1)[:, None]
    residual = counts * (sums.hits[:, :, -arm_dim:].sum(axis=1) - total * due) / scale
    information = total * jnp.maximum(square - mean * mean, 0) / (scale * scale)
    scores = steps.step_scores(residual, information, information + jnp.abs(residual), [])
    return steps.either(log_evidence(*scores, jump / arm_dim))
