"""From scores to a decision."""

import jax.numpy as jnp
from jax import Array, lax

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
    arm = (_counted(best[member]) <= skipped).sum(dtype=jnp.int32)
    return Decision(jnp.where(mask.any(), arm, -1), shares.mean(axis=0))


def _counted(flags: Array) -> Array:
    """The running count of true flags."""
    if len(flags) > 32:
        return jnp.cumsum(flags, dtype=jnp.int32)
    # As the bits of one word, which is several times faster in a batch.
    bit = jnp.uint32(1) << jnp.arange(len(flags), dtype=jnp.uint32)
    word = jnp.where(flags, bit, 0).sum(dtype=jnp.uint32)
    return lax.population_count(word & (2 * bit - 1)).astype(jnp.int32)
