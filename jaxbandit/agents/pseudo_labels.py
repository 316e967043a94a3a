"""MinMax and MinAvg: the two agents of Yang, Yang & Ren (2021)."""

from functools import partial
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.kernel_base import KernelAgent, State
from jaxbandit.core import draws
from jaxbandit.core.lanes import with_room_for
from jaxbandit.core.linalg import dot
from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import whole
from jaxbandit.core.vectors import extent

_SLOTS = (64, 128, 256, 1024)  # sizes to work at, since most slots are usually empty


@pytree
class _PseudoLabels(KernelAgent):
    samples: int = whole(32, at_most=100_000)
    """Sets of pseudo-labels drawn each round."""

    def _guesses(self, key: Array, state: State) -> Array:
        assert state.awaited is not None
        offset = partial(self._offset, key, state)
        return state.awaited.mean + with_room_for(
            extent(state.filled), len(state.ids), offset, _SLOTS
        )

    def _offset(self, key: Array, state: State, size: int) -> Array:
        """Equation 2: uniform within the bound around each awaited reward's mean."""
        assert state.awaited is not None
        bound = self._reach(state) * jnp.sqrt(state.awaited.variance[:size, None])
        offsets = bound * (2 * draws.uniform(key, size, self.samples) - 1)
        return jnp.pad(self._combine(state, offsets), (0, len(state.ids) - size))

    def _combine(self, state: State, offsets: Array) -> Array:
        """From [slots, samples] pseudo-labels less their means, the one set to fit."""
        raise NotImplementedError


@pytree
class KernelMinMax(_PseudoLabels):
    """Kernel UCB that fits the pseudo-labels which leave the largest loss."""

    label: ClassVar[str] = "kernel-minmax"
    tracks: ClassVar[str] = "precision"

    def _combine(self, state: State, offsets: Array) -> Array:
        """Equation 4. Up to a constant, the least loss is ridge x r' inv(P + ridge I) r."""
        assert state.awaited is not None
        assert state.awaited.precision is not None
        precision = state.awaited.precision[: len(offsets), : len(offsets)]
        return offsets[:, jnp.argmax((offsets * dot(precision, offsets)).sum(axis=0))]


@pytree
class KernelMinAvg(_PseudoLabels):
    """Kernel UCB that fits the mean of its pseudo-labels."""

    label: ClassVar[str] = "kernel-minavg"
    tracks: ClassVar[str] = "covariance"

    def _combine(self, state: State, offsets: Array) -> Array:
        """Equation 5."""
        return offsets.mean(axis=1)
