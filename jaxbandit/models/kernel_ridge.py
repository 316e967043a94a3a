"""Kernel ridge regression on a whole data set at once."""

from dataclasses import field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.typing import ArrayLike

from jaxbandit.core.columns import check_numbers
from jaxbandit.core.linalg import dot
from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import SettingError, check_whole, is_traced, real
from jaxbandit.models.kernels import RBF, check_kernel

FINEST = 20_000  # k(x, x) / ridge
_MOST_ROWS = 30_000  # whose matrix takes 3.6 GB


@pytree
class KernelRidge:
    """Least squares in a kernel's space of functions, plus `ridge` times the squared norm."""

    kernel: Any = field(default_factory=RBF)
    ridge: float = real(1.0, above=0)

    def __post_init__(self) -> None:
        check_kernel("KernelRidge", self.kernel)

    def too_fine(self, x: Array) -> Array:
        """For each row, whether rounding in k(x, x) would swamp a sigma^2 near the ridge."""
        return self.kernel.diagonal(x) > FINEST * self.ridge

    def fit(self, features: ArrayLike, labels: ArrayLike) -> "KernelFit":
        """Fit [rows, dim] features to labels of shape [rows], or [rows, n] for n fits at once."""
        x, y = check_numbers("features", features), check_numbers("labels", labels)
        if np.ndim(x) != 2 or np.ndim(y) not in (1, 2) or len(x) != len(y) or not np.size(x):
            raise SettingError(
                "features and labels must have shapes [rows, dim] and [rows] or [rows, n], "
                f"not {np.shape(x)} and {np.shape(y)}"
            )
        check_whole("the number of rows", len(x), at_most=_MOST_ROWS)
        fit = _fit(self, x, y)
        if not is_traced(fit) and not jnp.isfinite(fit.factor[-1, -1]):
            raise SettingError(
                f"a ridge of {self.ridge:g} is too small for float32 beside this kernel's values, "
                "or the kernel is not positive semi-definite"
            )
        return fit


@pytree
class KernelFit:
    """Predicts for features of shape [rows, dim]."""

    model: KernelRidge
    features: Array
    factor: Array  # Cholesky's, of K + ridge I
    weights: Array

    def mean(self, features: ArrayLike) -> Array:
        """k' inv(K + ridge I) y."""
        return _mean(self, self._checked(features))

    def width(self, features: ArrayLike) -> Array:
        """sigma / sqrt(ridge), where sigma^2 = k(x, x) - k' inv(K + ridge I) k."""
        if not is_traced(self) and self.model.too_fine(self.features).any():
            raise SettingError(
                f"float32 gives no widths where k(x, x) is over {FINEST:,} times the ridge: scale "
                "the features or raise the ridge"
            )
        return _width(self, self._checked(features))

    def _checked(self, features: ArrayLike) -> Array:
        x, dim = check_numbers("features", features), self.features.shape[-1]
        if np.shape(x)[1:] != (dim,):
            raise SettingError(f"features must have shape [rows, {dim}], not {np.shape(x)}")
        return x


@jax.jit
def _fit(model: KernelRidge, x: Array, y: Array) -> KernelFit:
    gram = model.kernel(x, x) + model.ridge * jnp.eye(len(x), dtype=x.dtype)
    factor = jax.lax.linalg.cholesky(gram, symmetrize_input=False)
    return KernelFit(model, x, factor, cho_solve((factor, True), y))


@jax.jit
def _mean(fit: KernelFit, x: Array) -> Array:
    return dot(fit.model.kernel(x, fit.features), fit.weights)


@jax.jit
def _width(fit: KernelFit, x: Array) -> Array:
    kernel = fit.model.kernel
    explained = jnp.square(solve_triangular(fit.factor, kernel(fit.features, x), lower=True))
    return jnp.sqrt(
        jnp.maximum(kernel.diagonal(x) - explained.sum(axis=0), 1e-30) / fit.model.ridge
    )
