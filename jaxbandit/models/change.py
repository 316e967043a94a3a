"""Finds the time at which the world changed, if it did."""

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.linalg import dot


def strongest_change(observed: Array, expected: Array, doubt: Array) -> tuple[Array, Array]:
    """The cohort from which some arm's conversions depart most from its past, and the z score.

    `observed` and `expected` are [cohorts, arms] conversions. A cohort's expected ones may all be
    out by the share `doubt`. All arms together are tested too.
    """
    cohorts = jnp.arange(len(observed))
    since = (cohorts[None] >= cohorts[:, None]).astype(jnp.float32)
    expected = jnp.maximum(expected, 0)
    columns = jnp.stack([observed, expected, expected * doubt[:, None]], axis=1)
    columns = jnp.concatenate([columns, columns.sum(axis=2, keepdims=True)], axis=2)
    totals = dot(since, columns.reshape(len(since), -1)).reshape(columns.shape)
    seen, due, doubted = totals.swapaxes(0, 1)
    share = due / jnp.maximum(due[:1], 1e-9)
    surplus = seen - share * seen[:1]
    # Bernstein's term allows for small counts.
    variance = jnp.maximum(seen[:1], due[:1]) * share * (1 - share) + jnp.abs(surplus) / 3
    variance += jnp.square(doubted * (1 - share) + (doubted[:1] - doubted) * share)
    z = (jnp.abs(surplus) / jnp.sqrt(variance + 1)).max(axis=1)
    return jnp.argmax(z), z.max()
