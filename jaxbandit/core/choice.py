"""From scores to a decision."""

import jax.numpy as jnp
from jax import Array

from jaxbandit.core import draws
from jaxbandit.core.records import Decision


def choose_best(key: Array, scores: Array, mask: Array) -> Decision:
    """Play the available arm with the highest score, breaking ties at random.

    Scores of shape [members, arms] are a mixture: one member, drawn at random, decides.
    NaN loses to every number.
    """
    scores = jnp.atleast_2d(scores)
    mask = mask[None]
    scores = jnp.where(mask & ~jnp.isnan(scores), scores, -jnp.inf)
    # XLA may work the scores out twice and round them differently, so that none equals the maximum.
    first = jnp.arange(scores.shape[1])[None] == scores.argmax(axis=1, keepdims=True)
    best = mask & (first | (scores == scores.max(axis=1, keepdims=True)))
    ties = best.sum(axis=1, dtype=jnp.int32)
    shares = best.astype(jnp.float32) / jnp.maximum(ties, 1).astype(jnp.float32)[:, None]

    # One draw serves twice: its remainder picks the member, its quotient the tied arm.
    draw = draws.integers(key)
    member = draw % len(scores)
    skipped = (draw // len(scores)) % jnp.maximum(ties[member], 1)
    arm = (jnp.cumsum(best[member], dtype=jnp.int32) <= skipped).sum(dtype=jnp.int32)
    return Decision(jnp.where(mask.any(), arm, -1), shares.mean(axis=0))
