"""Uniformly random play."""

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.choice import choose_best
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Decision, Feedback, Info, Spec


@pytree
class Random:
    """Play any available arm with equal probability."""

    def init(self, key: Array, spec: Spec) -> None:
        return None

    def select(self, key: Array, state: None, context: Context) -> Decision:
        return choose_best(key, jnp.zeros(context.mask.shape, jnp.float32), context.mask)

    def update(self, key: Array, state: None, feedback: Feedback) -> tuple[None, Info]:
        return None, Info()
