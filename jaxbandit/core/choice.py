"""From scores to a decision."""

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core import draws
from jaxbandit.core.linalg import dot
from jaxbandit.core.records import Decision

_WORD = 32


def choose_best(key: Array, scores: Array, mask: Array) -> Decision:
    """Play the available arm with the highest score, breaking ties at random.

    Scores of shape [members, arms] are a mixture: one member, drawn at random, decides.
    NaN loses to every number. If no arm has a number, the probabilities are NaN.
    """
    scores = jnp.atleast_2d(scores)
    mask = mask[None]
    unscored = mask.any() & ~(mask & ~jnp.isnan(scores)).any()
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
    arm = _true_after(best[member], skipped)
    return Decision(
        jnp.where(mask.any(), arm, -1), jnp.where(unscored, jnp.nan, shares.mean(axis=0))
    )


def shares_of(scores: Array, mask: Array) -> Array:
    """`choose_best(...).probabilities` alone, and faster, from [arms, members] scores."""
    scores = jnp.where(mask[:, None] & ~jnp.isnan(scores), scores, -jnp.inf)
    scores = lax.optimization_barrier(scores)
    best = (mask[:, None] & (scores >= scores.max(axis=0, keepdims=True))).astype(jnp.float32)
    shares = dot(best, 1 / jnp.maximum(best.sum(axis=0), 1))
    return shares / jnp.maximum(shares.sum(), 1)


def _true_after(flags: Array, skipped: Array) -> Array:
    """The index of the true flag that follows `skipped` others."""
    if len(flags) > _WORD:
        words = jnp.pad(flags, (0, -len(flags) % _WORD)).reshape(-1, _WORD)
        counts = words.sum(axis=1, dtype=jnp.int32)
        passed = jnp.cumsum(counts) <= skipped
        word, rest = passed.sum(dtype=jnp.int32), skipped - jnp.where(passed, counts, 0).sum()
        return _WORD * word + _true_after(words[word], rest)
    # Counting the bits of one word is several times faster in a batch than a running sum.
    bit = jnp.uint32(1) << jnp.arange(len(flags), dtype=jnp.uint32)
    bits = jnp.where(flags, bit, 0).sum(dtype=jnp.uint32)
    counted = lax.population_count(bits & (2 * bit - 1)).astype(jnp.int32)
    return (counted <= skipped).sum(dtype=jnp.int32)
