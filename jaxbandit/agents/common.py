"""Parts that several agents share."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core.records import Spec
from jaxbandit.core.settings import SettingError


def default_m(window: int | None) -> int:
    """The window or, without one, the longer of the two in Gigli & Stella's experiments."""
    return 500 if window is None else max(window, 1)


def least(*limits: int | None) -> int | None:
    """The tightest of some limits, where None is no limit."""
    return min((limit for limit in limits if limit is not None), default=None)


def named(setting: str, value: Any, classes: dict[str, Any], *others: str) -> Any:
    """The value itself or, for a name, that class with its defaults. `others` are valid too."""
    if not isinstance(value, str):
        return value
    if (name := value.replace("_", "-")) not in classes:
        raise SettingError(f"{setting} must be {' or '.join([*others, *classes])}, not {value!r}")
    return classes[name]()


def require_arm_features(agent: object, spec: Spec) -> None:
    if spec.arm_dim == 0:
        name = type(agent).__name__
        raise SettingError(f"{name} tells arms apart by their features, and these arms have none")


class Recent(NamedTuple):
    """The values of the last m rounds, and their sum."""

    values: Array  # [m, ...], a ring
    total: Array
    lap: Array  # the sum since the ring last wrapped, which then replaces a total worn by rounding
    slot: Array
    oldest: Array  # read ahead: reading the ring before writing to it would make XLA copy it

    @staticmethod
    def empty(m: int, shape: tuple[int, ...] = ()) -> "Recent":
        zeros = jnp.zeros(shape, jnp.float32)
        return Recent(jnp.zeros((m, *shape), jnp.float32), zeros, zeros, jnp.int32(0), zeros)

    def push(self, value: Array) -> "Recent":
        """Add a round. The total is for values of 0 or more."""
        value, slot = value.astype(jnp.float32), (self.slot + 1) % len(self.values)
        values = lax.dynamic_update_index_in_dim(self.values, value, self.slot, 0)
        lap = self.lap + value
        total = jnp.where(slot == 0, lap, jnp.maximum(self.total + (value - self.oldest), lap))
        return Recent(values, total, jnp.where(slot == 0, 0, lap), slot, values[slot])
