"""Parts that several agents share."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core.records import Spec
from jaxbandit.core.settings import SettingError

DEFAULT_M = 500  # the longer of the two windows in Gigli & Stella's experiments


def require_arm_features(agent: object, spec: Spec) -> None:
    if spec.arm_dim == 0:
        name = type(agent).__name__
        raise SettingError(f"{name} tells arms apart by their features, and these arms have none")


class Recent(NamedTuple):
    """The values of the last m rounds, and their sum."""

    values: Array  # [m, ...], a ring
    total: Array
    rounds: Array
    oldest: Array  # read ahead: reading the ring before writing to it would make XLA copy it

    @staticmethod
    def empty(m: int, shape: tuple[int, ...] = ()) -> "Recent":
        zeros = jnp.zeros(shape, jnp.float32)
        return Recent(jnp.zeros((m, *shape), jnp.float32), zeros, jnp.int32(0), zeros)

    def push(self, value: Array) -> "Recent":
        m, rounds, value = len(self.values), self.rounds + 1, value.astype(jnp.float32)
        values = lax.dynamic_update_index_in_dim(self.values, value, self.rounds % m, 0)
        return Recent(values, self.total + (value - self.oldest), rounds, values[rounds % m])
