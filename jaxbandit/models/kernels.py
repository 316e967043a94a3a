"""Kernels. Calling one on [n, dim] and [m, dim] rows gives their [n, m] matrix."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.distances import squared_distances
from jaxbandit.core.linalg import dot
from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import SettingError, real, static, whole


@pytree
class _Stationary:
    length_scale: float | None = real(None, above=0)
    """By default sqrt(dim / 12), which suits features between 0 and 1."""

    def diagonal(self, x: Array) -> Array:
        """k(x, x) for each row."""
        return jnp.ones(len(x), jnp.float32)

    def _squared_distances(self, x: Array, y: Array) -> Array:
        scale = math.sqrt(x.shape[1] / 12) if self.length_scale is None else self.length_scale
        return squared_distances(x, y) / jnp.square(scale)


@pytree
class RBF(_Stationary):
    """exp(-r^2 / 2), where r is the distance in length scales."""

    def __call__(self, x: Array, y: Array) -> Array:
        return jnp.exp(-self._squared_distances(x, y) / 2)


@pytree
class Matern(_Stationary):
    """Rougher functions than RBF's, the more so the smaller `nu` is."""

    nu: float = static(2.5)

    def __post_init__(self) -> None:
        if self.nu not in (0.5, 1.5, 2.5):
            raise SettingError(f"Matern: nu must be 0.5, 1.5 or 2.5, not {self.nu!r}")

    def __call__(self, x: Array, y: Array) -> Array:
        # The floor keeps the root's gradient finite at distance 0.
        r = jnp.sqrt(2 * self.nu * jnp.maximum(self._squared_distances(x, y), 1e-20))
        return (1 + (self.nu > 1) * r + (self.nu > 2) * r * r / 3) * jnp.exp(-r)


@pytree
class Polynomial:
    """(offset + x . y) ** degree."""

    degree: int = whole(2)
    offset: float = real(1.0, at_least=0)

    def __call__(self, x: Array, y: Array) -> Array:
        return (self.offset + dot(x, y.T)) ** self.degree

    def diagonal(self, x: Array) -> Array:
        return (self.offset + jnp.square(x).sum(axis=1)) ** self.degree


@pytree
class LinearKernel(Polynomial):
    """x . y, under which kernel ridge is plain ridge."""

    degree: int = whole(1)
    offset: float = real(0.0, at_least=0)
    label: ClassVar[str] = "linear"


@pytree
class Kernel:
    """A positive semi-definite kernel of your own: `function(params, x, y)` for two rows."""

    function: Callable[[Any, Array, Array], Array] = static()
    params: Any = None

    def __call__(self, x: Array, y: Array) -> Array:
        return jax.vmap(jax.vmap(self.function, (None, None, 0)), (None, 0, None))(
            self.params, x, y
        )

    def diagonal(self, x: Array) -> Array:
        return jax.vmap(self.function, (None, 0, 0))(self.params, x, x)


def check_kernel(owner: str, kernel: Any) -> None:
    if isinstance(kernel, type) or not hasattr(kernel, "diagonal"):
        raise SettingError(
            f"{owner}: kernel must be one such as RBF(0.5) or Kernel(function), not {kernel!r}"
        )
