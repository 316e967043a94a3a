"""Parts that the worlds with a feature vector for each arm share."""

from dataclasses import KW_ONLY, field
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core import draws
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Spec
from jaxbandit.core.settings import SettingError, real, whole
from jaxbandit.envs.delays import Criteo, Delay


@pytree
class FreshArms:
    """A world in which each request has `arms` new arms, of `dim` features each."""

    _: KW_ONLY
    available: float = real(1.0, above=0, at_most=1)
    """The chance that an arm is on offer. At least one always is."""
    delay: Delay = field(default_factory=Criteo)
    """The law of the delays."""
    window: int | None = whole(None, at_least=0)
    """Rewards later than this are never shown."""

    def __post_init__(self) -> None:
        check_delay(self, self.delay)

    def spec(self, horizon: int, batch: int) -> Spec:
        return spec_of(self, horizon, batch)


def check_delay(env: Any, law: Any) -> None:
    if not hasattr(law, "sample") or isinstance(law, type):
        name = type(env).__name__
        raise SettingError(f"{name}: delay must be a delay law such as Geometric(100), not {law!r}")


def spec_of(env: Any, horizon: int, batch: int) -> Spec:
    return Spec(
        arms=env.arms,
        arm_dim=env.dim,
        batch=batch,
        capacity=horizon * batch,
        horizon=horizon,
        window=env.window,
    )


def requests(features: Array, absence: Array, available: float) -> Context:
    """From [dim, batch, arms] features, and a uniform draw for each arm. One is always on offer."""
    return Context(
        shared=jnp.zeros((len(absence), 0), jnp.float32),
        features=jnp.moveaxis(features, 0, -1),
        mask=absence <= jnp.maximum(available, absence.min(axis=1, keepdims=True)),
        arm_id=lax.broadcasted_iota(jnp.int32, absence.shape, 1),
    )


def of_chosen(values: Array, arms: Array) -> Array:
    """From [batch, arms] values, each request's for its chosen arm."""
    return values[jnp.arange(len(arms)), arms]


def regret_of(means: Array, contexts: Context, arms: Array) -> Array:
    return jnp.where(contexts.mask, means, -jnp.inf).max(axis=1) - of_chosen(means, arms)


def draw_conversions(key: Array, rates: Array, arms: Array) -> Array:
    return (draws.uniform(key, len(arms)) < of_chosen(rates, arms)).astype(jnp.float32)
