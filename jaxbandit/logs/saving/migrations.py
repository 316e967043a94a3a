"""From the records of an older format to today's. Arrays may have a vmap's axes in front."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.cohort_base import State
from jaxbandit.agents.rate_ts import Belief
from jaxbandit.models.cohorts.change import Watch
from jaxbandit.models.cohorts.fences import FAR, Fences
from jaxbandit.models.cohorts.sums import Cohorts, Sums


def _state_1(cohorts: Any, members: Any, belief: Any, rounds: Array) -> State:
    """Format 1 counted delays by cohort. Each cohort's are shared out by its arms' conversions."""
    old = cohorts.sums
    hits, converted = old.hits[..., 0, :], old.hits[..., 0, 0]
    shares = converted / jnp.maximum(converted.sum(axis=-1, keepdims=True), 1e-30)
    delays = (shares[..., None] * old.delays[..., None, :]).sum(axis=-3)
    is_d_ts = getattr(belief, "ndim", None) == rounds.ndim + 2
    sums = Sums(old.decisions, old.weight, old.gram, hits, old.hits[..., 1, 0] if is_d_ts else None)

    if isinstance(belief, SimpleNamespace):  # the next refits learn the rest again
        factors = jnp.ones((*rounds.shape, 3), jnp.float32)
        watch = Watch(*(jnp.zeros_like(rounds) for _ in Watch._fields))
        belief = Belief(factors, jnp.zeros_like(hits[..., 0, :, :]), belief.clock, watch)
    fences = _fences_from(old.gram.sum(axis=(-4, -3)), cohorts.origin)
    parts = vars(cohorts) | {"sums": sums, "delays": delays, "fences": fences}
    return State(Cohorts(**parts), members, belief, rounds)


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
