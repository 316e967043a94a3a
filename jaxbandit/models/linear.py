"""The linear conversion model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.linalg import dot, gram_solver, moments, whitening
from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import static
from jaxbandit.models.em import Fitter
from jaxbandit.models.log import Converted, Rows


class LinearRate(NamedTuple):
    """p(x) = x . theta, clipped to [0, 1]."""

    theta: Array

    def __call__(self, features: Array) -> Array:
        """p for features of shape [..., dim]."""
        features = jnp.asarray(features)
        return _rate(self.theta, features.mT if features.ndim > 1 else features)


class _Summary(NamedTuple):
    basis: Array | None  # the fit works on basis @ x
    seen: Array  # the converted rows' weighted sum of that
    gram: Array


@pytree
class Linear:
    """Weighted least squares without an intercept, started from the labels seen so far."""

    whiten: bool = static(True)
    """Decorrelate the features first, which float32 needs for one like a year beside a 1."""

    def summarise(self, converted: Converted) -> _Summary:
        basis = None
        if self.whiten:
            log = converted.log
            basis = whitening(moments(log.columns, log.weight)[1])

        def add(totals: tuple[Array, Array], rows: Rows) -> tuple[Array, Array]:
            return jax.tree.map(jnp.add, totals, moments(_columns(basis, rows), rows.weight))

        dim = len(converted.log.columns)
        zeros = jnp.zeros(dim, jnp.float32), jnp.zeros((dim, dim), jnp.float32)
        return _Summary(basis, *converted.fold(add, zeros))

    def bind(self, summary: _Summary, pending: Rows) -> Fitter:
        basis, seen, gram = summary
        columns = _columns(basis, pending)
        # A pending row's weights as a 1 and as a 0 add up to its own, so the Gram matrix is fixed.
        solve = gram_solver(gram + moments(columns, pending.weight)[1], rescale=basis is None)
        return Fitter(
            start=solve(seen),
            refit=lambda _, converts: solve(seen + dot(columns, pending.weight * converts)),
            on_pending=lambda theta: _rate(theta, columns),
            on_converted=lambda theta, rows: _rate(theta, _columns(basis, rows)),
            finish=lambda theta: LinearRate(theta if basis is None else dot(theta, basis)),
        )


def _rate(theta: Array, columns: Array) -> Array:
    return jnp.clip(dot(theta, columns), 0, 1)


def _columns(basis: Array | None, rows: Rows) -> Array:
    return rows.columns if basis is None else dot(basis, rows.columns)
