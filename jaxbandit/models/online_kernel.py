"""Kernel ridge regression a row at a time, in an exact and a fixed-size form.

A row joins before its label is known, and waits for it in one of a fixed number of slots. The two
forms have the same methods, and `model` is always a `KernelRidge`.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core import lanes, tiles
from jaxbandit.core.linalg import dot
from jaxbandit.core.settings import LARGEST_WHOLE
from jaxbandit.models.kernel_ridge import KernelRidge
from jaxbandit.models.ridge import Ridge

_JITTER = 1e-4  # of k(x, x); a row that the landmarks explain to within twice this adds none
_SLOTS = (128, 512)  # sizes to work at, since most slots are usually empty


class Forecast(NamedTuple):
    """Of a new row's function value, from all earlier rows."""

    known: Array  # the mean, if the waiting rows' labels were 0
    weights: Array  # [slots]: what it gains for each unit of those labels
    variance: Array


class _Basis(NamedTuple):
    """Rows, and Cholesky's factor of their kernel matrix plus a diagonal, as `tiles` keeps it."""

    points: Array
    factor: Array
    used: Array  # rows

    @staticmethod
    def empty(size: int, dim: int) -> "_Basis":
        size = tiles.room_for(size)
        return _Basis(
            jnp.zeros((size, dim), jnp.float32), jnp.zeros((size, size), jnp.float32), jnp.int32(0)
        )

    def solve(self, model: KernelRidge, x: Array, *more: Array) -> Array:
        """inv(L) k for each row of x as a column, and then inv(L) times each of `more`."""

        def columns(points: Array, *more: Array) -> Array:
            # Apart from the transpose, the kernel vectorises along the points.
            return jnp.vstack([lax.optimization_barrier(model.kernel(x, points)), *more]).T

        return tiles.solve_lower(self.factor, columns, self.used, self.points, *more)

    def project(self, model: KernelRidge, x: Array) -> tuple[Array, Array]:
        """inv(L) k for one row, and the variance that this leaves."""
        projected = self.solve(model, x[None])[:, 0]
        return projected, left_over(model, x[None], projected[:, None])[0]

    def extended(
        self, x: Array, projected: Array, pivot: Array, wanted: Array | bool = True
    ) -> tuple["_Basis", Array]:
        """With one more row, whose squared diagonal in L is `pivot`; and inv(L L') k."""
        weights = tiles.solve_upper(self.factor, projected, self.used)
        index, width = jnp.arange(len(weights)), tiles.side(len(weights))
        inverted = jnp.where(index == self.used, 1, -weights) * lax.rsqrt(pivot)
        row = jnp.where(index // width == self.used // width, inverted, projected)
        place = jnp.minimum(self.used, len(row) - 1)
        points, factor = (
            table.at[place].set(new if wanted is True else jnp.where(wanted, new, table[place]))
            for table, new in [(self.points, x), (self.factor, row)]
        )
        return _Basis(points, factor, self.used + wanted), weights


class Exact(NamedTuple):
    """A row costs the square of the rows so far."""

    basis: _Basis
    labels: Array  # 0 while a row waits
    rows: Array  # [slots] the row in each, or one past the end

    @staticmethod
    def empty(capacity: int, dim: int, slots: int) -> "Exact":
        basis = _Basis.empty(capacity, dim)
        size = len(basis.points)
        return Exact(basis, jnp.zeros(size, jnp.float32), jnp.full(slots, size, jnp.int32))

    @property
    def room(self) -> Array:
        return len(self.labels) - self.basis.used

    def add(
        self, model: KernelRidge, x: Array, slot: Array, used: Array
    ) -> tuple["Exact", Forecast]:
        """Add a row that waits in `slot`. Slots from `used` on are empty."""
        projected, variance = self.basis.project(model, x)
        basis, weights = self.basis.extended(x, projected, variance + model.ridge)
        waiting = weights.at[self.rows].get(mode="fill", fill_value=0)
        added = Exact(basis, self.labels, self.rows.at[slot].set(self.basis.used))
        return added, Forecast(dot(weights, self.labels), waiting, variance)

    def reveal(self, slot: Array, label: Array) -> "Exact":
        labels = self.labels.at[self.rows[slot]].set(label)
        return Exact(self.basis, labels, self.rows.at[slot].set(len(labels)))

    def targets(self, guesses: Array, used: Array) -> Array:
        """What `predict` needs of the labels, with these guesses for the slots."""
        return self.labels.at[self.rows].set(guesses, mode="drop")

    def predict(self, model: KernelRidge, targets: Array, x: Array) -> tuple[Array, Array]:
        """The mean and sigma^2 of each row of x."""
        both = self.basis.solve(model, x, targets)
        return dot(both[:, -1], both[:, :-1]), left_over(model, x, both[:, :-1])


class Nystrom(NamedTuple):
    """Plain ridge on the first rows that differ enough, so every row costs the same."""

    landmarks: _Basis
    ridge: Ridge
    waiting: Array  # [slots, landmarks] features, or 0

    @staticmethod
    def empty(landmarks: int, dim: int, slots: int, ridge: float) -> "Nystrom":
        basis = _Basis.empty(landmarks, dim)
        size = len(basis.points)
        waiting = jnp.zeros((slots, size), jnp.float32)
        return Nystrom(basis, Ridge.empty(size, ridge), waiting)

    @property
    def room(self) -> Array:
        return jnp.int32(LARGEST_WHOLE)

    def add(
        self, model: KernelRidge, x: Array, slot: Array, used: Array
    ) -> tuple["Nystrom", Forecast]:
        features, left = self.landmarks.project(model, x)
        jitter = _JITTER * model.kernel.diagonal(x[None])[0]
        novel = (left > 2 * jitter) & self._growing
        landmarks, _ = self.landmarks.extended(x, features, left + jitter, novel)
        newest = novel & (jnp.arange(len(features)) == self.landmarks.used)
        features = jnp.where(newest, left * lax.rsqrt(left + jitter), features)

        whitened = self.ridge.whitened(features)
        solved = dot(self.ridge.root.value, whitened)

        def weights(size: int) -> Array:
            return jnp.pad(dot(self.waiting[:size], solved), (0, len(self.waiting) - size))

        forecast = Forecast(
            known=dot(solved, self.ridge.moment.value),
            weights=lanes.with_room_for(used, len(self.waiting), weights, _SLOTS),
            variance=model.ridge * dot(whitened, whitened),
        )
        # Potter's update, which gives up a triangular root and needs no running sums.
        total = 1 + dot(whitened, whitened)
        change = jnp.outer(solved, whitened / (total + jnp.sqrt(total)))
        ridge = self.ridge._replace(root=self.ridge.root.plus(-change))
        return Nystrom(landmarks, ridge, self.waiting.at[slot].set(features)), forecast

    def reveal(self, slot: Array, label: Array) -> "Nystrom":
        ridge = self.ridge._replace(moment=self.ridge.moment.plus(label * self.waiting[slot]))
        return self._replace(ridge=ridge)

    def targets(self, guesses: Array, used: Array) -> Array:
        def guessed(size: int) -> Array:
            return dot(guesses[:size], self.waiting[:size])

        moment = self.ridge.moment.value + lanes.with_room_for(used, len(guesses), guessed, _SLOTS)
        return self.ridge.whitened(moment)

    def predict(self, model: KernelRidge, targets: Array, x: Array) -> tuple[Array, Array]:
        features = self.landmarks.solve(model, x)
        whitened = self.ridge.whitened(features.T)
        # What the landmarks miss is worth exploring only while a new one could capture it.
        missed = left_over(model, x, features)
        missed = jnp.where(
            self._growing & (missed > 2 * _JITTER * model.kernel.diagonal(x)), missed, 0
        )
        return dot(whitened, targets), model.ridge * jnp.square(whitened).sum(axis=1) + missed

    @property
    def _growing(self) -> Array:
        return self.landmarks.used < len(self.landmarks.points)


def left_over(model: KernelRidge, x: Array, projected: Array) -> Array:
    """k(x, x) less the squares of its [basis, rows] projections, and never below 0."""
    return jnp.maximum(model.kernel.diagonal(x) - jnp.square(projected).sum(axis=0), 0)
