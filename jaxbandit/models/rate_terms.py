"""Where theta and phi lie in the vector of coefficients that `Rates` fits."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

# A request's features slow all its arms alike, and so hardly change which is best. Past this many
# they get no phi, which makes a fit eight times cheaper.
_MOST_TILTED = 8


class Terms(NamedTuple):
    """x is 1, the request's features, and the arm's. Theta has a term for each of those.

    Phi's terms for the arm's features come after theta and its others before, so that both theta
    and an arm's own coefficients are contiguous.
    """

    shared_dim: int
    arm_dim: int
    by_arm: bool

    @property
    def theta(self) -> slice:
        first = 1 + (self.shared_dim if self.shared_dim <= _MOST_TILTED else 0)
        return slice(first, first + 1 + self.shared_dim + self.arm_dim)

    @property
    def own(self) -> int:
        """Each arm departs from the pool in this many leading coefficients."""
        return self.theta.stop - self.arm_dim if self.by_arm else 0

    @property
    def column(self) -> np.ndarray:
        """For each coefficient, the element of x that it multiplies."""
        return np.r_[tuple(columns for _, columns in self._parts)]

    @property
    def is_phi(self) -> np.ndarray:
        return np.concatenate([np.full(c.stop - c.start, kind == 1) for kind, c in self._parts])

    def vector(self, both: Array) -> Array:
        """From [2, ..., 1 + dim] values for theta and for phi."""
        return jnp.concatenate([both[kind, ..., columns] for kind, columns in self._parts], axis=-1)

    def matrix(self, three: Array) -> Array:
        """From [3, ..., 1 + dim, 1 + dim] values for theta with itself, with phi, and for phi."""
        parts = self._parts
        return jnp.block([[three[i + j, ..., a, b] for j, b in parts] for i, a in parts])

    def apart(self, vectors: Array) -> Array:
        """The reverse of `vector`, with zeros for the terms that phi lacks."""
        theta = vectors[..., self.theta]
        lacking = jnp.zeros_like(theta[..., self.theta.start : 1 + self.shared_dim])
        phi = vectors[..., : self.theta.start], lacking, vectors[..., self.theta.stop :]
        return jnp.stack([theta, jnp.concatenate(phi, axis=-1)])

    @property
    def _parts(self) -> list[tuple[int, slice]]:
        end = 1 + self.shared_dim + self.arm_dim
        of_arm = [(1, slice(end - self.arm_dim, end))] if self.arm_dim else []
        return [(1, slice(0, self.theta.start)), (0, slice(0, end)), *of_arm]
