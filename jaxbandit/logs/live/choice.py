"""An agent's arms and their propensities, for any number of requests."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.core import draws
from jaxbandit.core.protocols import Agent
from jaxbandit.core.records import Context, Spec
from jaxbandit.core.settings import RunError
from jaxbandit.simulation import contract

_IMPOSSIBLE = "chose an arm to which it gave no probability"
_REDRAWS = 255
_AT_ONCE = 64  # requests, so that all members' scores for them stay in the cache
_RANKS = (1, 2, 1, 1)  # of the parts of one request's context
_SLOT_AXES = (None, -2, -1, -1)


def choose(
    seed: int, first_id: int, agent: Agent, state: Any, spec: Spec, context: Context
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each request's arm id, propensity and arm features. All batches share one program."""
    count = len(context.shared)
    width = 1 if count == 1 else spec.batch
    select = partial(_select, np.uint32(seed), agent, state, width)
    starts = range(0, count, width)
    parts = [select(first_id + start, _cut(context, start, width, spec)) for start in starts]
    slots, propensities = (np.concatenate(part)[:count] for part in zip(*parts, strict=True))
    request, known = np.arange(count), len(context.arm_id)
    mask = np.broadcast_to(context.mask, (count, known))
    if not (((slots >= 0) & (slots < known)).all() and mask[request, slots].all()):
        raise RunError(f"{type(agent).__name__} chose an arm that was not on offer")
    if not (propensities > 0).all():
        fault = "had NaN for every score" if np.isnan(propensities).any() else _IMPOSSIBLE
        raise RunError(f"{type(agent).__name__} {fault}")
    features = np.broadcast_to(context.features, (count, known, spec.arm_dim))[request, slots]
    return np.asarray(context.arm_id)[slots], propensities, features


def only(context: Context, requests: np.ndarray) -> Context:
    parts = zip(context, _RANKS, strict=True)
    return Context(*(part[requests] if part.ndim > rank else part for part, rank in parts))


def _cut(context: Context, start: int, width: int, spec: Spec) -> Context:
    """`width` requests, with the last repeated if need be, and all of the spec's slots."""
    rows = np.minimum(np.arange(start, start + width), len(context.shared) - 1)
    parts: list[Any] = []
    for part, rank, axis in zip(context, _RANKS, _SLOT_AXES, strict=True):
        if part.ndim > rank:
            # What is the same for all requests is then worked out once.
            part = part[rows] if part.size else part[0]
        if axis is not None:
            shape = list(part.shape)
            shape[axis] = spec.arms - shape[axis]
            part = np.concatenate([part, np.zeros(shape, part.dtype)], axis)  # type: ignore[assignment]
        parts.append(part)
    return Context(*parts)


@partial(jax.jit, static_argnames="width")
def _select(
    seed: Array, agent: Agent, state: Any, width: int, first_id: int, context: Context
) -> tuple[Array, Array]:
    def answer(given: tuple[Array, dict[str, Array]]) -> tuple[Array, Array]:
        key, request = given[0], context._replace(**given[1])
        decision = agent.select(key, state, request)
        arm = contract.arm_of(agent, decision)
        if decision.probabilities is not None:
            # They depend on no key, so identical requests can share them.
            shared = agent.select(keys[0], state, request) if alike else decision
            chances: Any = shared.probabilities
            return arm, jnp.minimum(chances[arm], 1).astype(jnp.float32)
        # Counting the real draw too makes 1 / propensity unbiased, but for (1 - p)^256.
        others = draws.split(jax.random.fold_in(key, 1), _REDRAWS)
        again = lax.map(lambda key: agent.select(key, state, request).arm == arm, others)
        return arm, (1 + again.sum()).astype(jnp.float32) / (1 + _REDRAWS)

    keys = draws.split(jax.random.fold_in(jax.random.key(seed), first_id), width)
    parts = zip(context._fields, context, _RANKS, strict=True)
    differing = {name: part for name, part, rank in parts if part.ndim > rank}
    alike = width > 1 and not differing
    return lax.map(
        answer, (keys, differing), batch_size=min(width, _AT_ONCE) if differing else width
    )
