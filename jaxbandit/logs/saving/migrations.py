"""From the records of an older format to today's. Arrays may have a vmap's axes in front."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.agents.cohort_base import State
from jaxbandit.agents.rate_ts import Belief
from jaxbandit.models.cohorts.change import Watch
from jaxbandit.models.cohorts.fences import FAR, Fences
from jaxbandit.models.cohorts.sums import Cohorts, Sums

_SCALINGS, _TINY = 200, 1e-30


def _state_1(cohorts: Any, members: Any, belief: Any, rounds: Array) -> State:
    old = cohorts.sums
    hits = old.hits[..., 0, :]
    delays = _delays_by_arm(old.delays, hits[..., 0], old.hits[..., 1, 0], cohorts.edges)
    is_d_ts = getattr(belief, "ndim", None) == rounds.ndim + 2
    sums = Sums(old.decisions, old.weight, old.gram, hits, old.hits[..., 1, 0] if is_d_ts else None)

    if isinstance(belief, SimpleNamespace):  # the next refits learn the rest again
        factors = jnp.ones((*rounds.shape, 3), jnp.float32)
        watch = Watch(*(jnp.zeros_like(rounds) for _ in Watch._fields))
        belief = Belief(factors, jnp.zeros_like(hits[..., 0, :, :]), belief.clock, watch)
    fences = _fences_from(old.gram.sum(axis=(-4, -3)), cohorts.origin)
    parts = vars(cohorts) | {"sums": sums, "delays": delays, "fences": fences}
    return State(Cohorts(**parts), members, belief, rounds)


def _delays_by_arm(by_cohort: Any, converted: Any, marked: Any, edges: Any) -> Array:
    """Format 1 had [cohorts, bins] delays, and for [cohorts, arms] a count and a sum of marks.

    A mark is the root of a bin's middle. By iterative scaling, this is the table of most entropy
    that has those counts, and each arm's mean mark.
    """
    by_cohort, converted, marked, edges = map(np.float64, (by_cohort, converted, marked, edges))
    marks = np.sqrt((edges[..., None, :-1] + edges[..., None, 1:]) / 2)
    target = marked.sum(axis=-2) / (converted.sum(axis=-2) + _TINY)
    apart = (marks - target[..., None]) / marks[..., -1:]
    of_bin, tilt = by_cohort, np.ones_like(apart)
    for _ in range(_SCALINGS):
        of_arm = converted / (of_bin @ tilt.mT + _TINY)
        of_bin = by_cohort / (of_arm @ tilt + _TINY)
        table = tilt * (of_arm.mT @ of_bin)
        pull, spread = ((table * apart**n).sum(axis=-1, keepdims=True) for n in (1, 2))
        tilt *= np.exp(-np.clip(pull / (spread + _TINY), -1, 1) * apart)
        tilt = np.maximum(tilt / tilt.max(axis=-1, keepdims=True), 1e-12)
    table *= (converted.sum(axis=-2) / (table.sum(axis=-1) + _TINY))[..., None]
    return jnp.asarray(table, jnp.float32)


def _fences_from(gram: Array, origin: Array) -> Fences | None:
    """As if each feature had had two gaps of its standard deviation."""
    if not origin.shape[-1]:
        return None
    count = gram[..., 0, :1]
    mean = gram[..., 0, 1:] / jnp.maximum(count, 1e-30)
    square = jnp.diagonal(gram, axis1=-2, axis2=-1)[..., 1:] / jnp.maximum(count, 1e-30)
    spread, middle = jnp.sqrt(jnp.maximum(square - mean * mean, 0)), origin + mean
    gaps = jnp.where(spread > 0, jnp.float32(2), 0)
    log_gaps = gaps * jnp.log(jnp.where(spread > 0, spread, 1))
    fences = middle - FAR * spread, middle + FAR * spread, log_gaps, gaps, middle
    empty = Fences.empty(origin.shape[-1])
    return Fences(*(jnp.where(count > 0, *both) for both in zip(fences, empty, strict=True)))


# For each format, what builds a record whose fields have changed since, from its fields then.
MIGRATIONS: dict[int, dict[str, Callable[..., Any]]] = {
    1: {
        "jaxbandit.agents.cohort_base.State": _state_1,
        "jaxbandit.agents.rate_ts.Belief": SimpleNamespace,
        "jaxbandit.models.cohorts.Cohorts": SimpleNamespace,
        "jaxbandit.models.cohorts.Sums": SimpleNamespace,
    },
}
