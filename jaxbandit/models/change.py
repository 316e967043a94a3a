"""Finds the time at which the world changed, if it did."""

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.linalg import dot

_MISFIT = 0.1  # of the conversions still due, for errors in the delay law


def strongest_change(observed: Array, expected: Array, maturity: Array) -> tuple[Array, Array]:
    """The cohort from which some arm's conversions depart most from its past, and the z score.

    `observed` and `expected` are [cohorts, arms] conversions, and `maturity` each cohort's F(age).
    """
    cohorts = jnp.arange(len(observed))
    since = (cohorts[None] >= cohorts[:, None]).astype(jnp.float32)
    expected = jnp.maximum(expected, 0)
    columns = jnp.stack([observed, expected, expected * (1 - maturity[:, None])], axis=1)
    columns = jnp.concatenate([columns, columns.sum(axis=2, keepdims=True)], axis=2)
    seen, due, immature = (
        dot(since, columns.reshape(len(since), -1)).reshape(columns.shape).swapaxes(0, 1)
    )
    share = due / jnp.maximum(due[:1], 1e-9)
    surplus = seen - share * seen[:1]
    # Bernstein's term allows for small counts, and the last for errors in the delay law.
    variance = jnp.maximum(seen[:1], due[:1]) * share * (1 - share) + jnp.abs(surplus) / 3
    variance += jnp.square(_MISFIT * immature * (1 - share))
    z = (jnp.abs(surplus) / jnp.sqrt(variance + 1)).max(axis=1)
    return jnp.argmax(z), z.max()
