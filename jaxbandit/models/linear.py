"""The linear conversion model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.linalg import dot, gram_solver, moments
from jaxbandit.core.pytree import pytree
from jaxbandit.models.em import Fitter
from jaxbandit.models.log import Converted, Rows


class LinearRate(NamedTuple):
    """p(x) = x . theta, clipped to [0, 1]."""

    theta: Array

    def __call__(self, features: Array) -> Array:
        return jnp.clip(dot(self.theta, jnp.transpose(features)), 0, 1)


@pytree
class Linear:
    """Weighted least squares without an intercept, started from the labels seen so far."""

    def summarise(self, converted: Converted) -> tuple[Array, Array]:
        dim = len(converted.rows.columns)
        zeros = jnp.zeros(dim, jnp.float32), jnp.zeros((dim, dim), jnp.float32)

        def add(totals: tuple[Array, Array], rows: Rows) -> tuple[Array, Array]:
            return jax.tree.map(jnp.add, totals, moments(rows.columns, rows.weight))

        return converted.fold(add, zeros)

    def bind(self, summary: tuple[Array, Array], pending: Rows) -> Fitter:
        seen, gram = summary
        # A pending row's weights as a 1 and as a 0 add up to its own, so the Gram matrix is fixed.
        solve = gram_solver(gram + moments(pending.columns, pending.weight)[1])

        def refit(_: LinearRate, converts: Array) -> LinearRate:
            return LinearRate(solve(seen + dot(pending.columns, pending.weight * converts)))

        return Fitter(
            start=LinearRate(solve(seen)),
            refit=refit,
            on_pending=lambda rate: rate(pending.columns.T),
            on_converted=lambda rate, rows: rate(rows.columns.T),
            finish=lambda rate: rate,
        )
