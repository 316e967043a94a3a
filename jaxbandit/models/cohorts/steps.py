"""The evidence for a step at each cohort: in the contrasts between arms, or in all rates."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.linalg import dot
from jaxbandit.models.cohorts.shrinkage import TINY, log_evidence


def contrast_evidence(
    observed: Array, expected: Array, errors: Sequence[Array], loose: Array, jump: Array
) -> Array:
    """[cohorts] log Bayes factors for a jump of that variance in one arm's log rate, or in all.

    Arms are compared only within a cohort, so nothing that they share can count. The [cohorts,
    arms] expected conversions may be out by each of the relative `errors` in all cohorts together,
    and by `loose` in each one alone.
    """
    share = expected / (expected.sum(axis=1, keepdims=True) + TINY)
    total = observed.sum(axis=1, keepdims=True)
    information = total * share * (1 - share)

    def in_conversions(error: Array) -> Array:
        """An arm's share is moved by its own error, and by the others'."""
        own = share * error
        return total * ((1 - share) * own + share * (own.sum(axis=1, keepdims=True) - own))

    variance = information + jnp.square(in_conversions(loose))
    score, information = step_scores(
        observed - share * total, information, variance, list(map(in_conversions, errors))
    )
    of_each = log_evidence(score, information, jump)
    # The arms' scores sum to 0, so with two arms the same evidence would be counted twice.
    say = information / (information.sum(axis=1, keepdims=True) + TINY)
    of_all = of_each.sum(axis=1) * (1 - jnp.square(say).sum(axis=1))
    return either(jnp.stack([of_all, either(of_each)], axis=1))


def fall_evidence(observed: Array, expected: Array, errors: Sequence[Array], jump: float) -> Array:
    """[cohorts] log Bayes factors for a lasting fall in all arms' conversions together.

    It must stand out from the scatter between cohorts, which weekends and sales widen. Here the
    `errors` are in conversions.
    """
    expected *= observed.sum() / (expected.sum() + TINY)
    residual = observed - expected
    score, information = step_scores(residual, expected, expected, [])
    squares = (jnp.square(residual) / (1 + expected + sum(e * e for e in errors))).sum()
    freedom = jnp.maximum((expected / (1 + expected)).sum() - 2, 0)
    dispersion = jnp.maximum((1 + squares - score * score / (1 + information)) / (1 + freedom), 1)
    score, information = step_scores(residual, expected, expected, errors)
    return log_evidence(jnp.minimum(score, 0) / dispersion, information / dispersion, jump)


def step_scores(
    residual: Array, information: Array, variance: Array, errors: Sequence[Array]
) -> tuple[Array, Array]:
    """The score and information of a step at each cohort, given the level over all of them.

    Each argument has a row for each cohort. Both results shrink as far as the residuals'
    `variance`, and the `errors` that add up over cohorts, exceed their `information`.
    """
    rows = jnp.stack([residual, information, variance, *errors], axis=1)
    from_each = jnp.tri(len(rows), dtype=jnp.float32).T
    after = dot(from_each, rows.reshape(len(rows), -1)).reshape(rows.shape)
    before = after[:1] - after
    later = after[:, 1] / (after[:1, 1] + TINY)
    after, before = after * (1 - later)[:, None], before * later[:, None]

    information = jnp.maximum(after[:, 1], 0)
    variance = after[:, 2] * (1 - later) + before[:, 2] * later
    variance += (jnp.square(after[:, 3:]) + jnp.square(before[:, 3:])).sum(axis=1)
    trust = information / (jnp.maximum(variance, information) + TINY)
    return trust * (after[:, 0] - before[:, 0]), trust * information


def either(log_factors: Array) -> Array:
    """The log Bayes factor for any one of the hypotheses along the last axis, each as likely."""
    return jax.nn.logsumexp(log_factors, axis=-1) - np.float32(np.log(log_factors.shape[-1]))
