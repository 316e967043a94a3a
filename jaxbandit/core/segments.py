"""Sums over parts of a long vector that keep float32's digits and can be differentiated."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.core import lanes

_IN_TURN, _AT_ONCE = 128, 16  # terms in a block
_SHARED_BY = 4096  # the most rows that add into one copy of a table


def running_sum_within(x: Array, segment: Array, reverse: bool = False) -> Array:
    """A running sum that starts again in each segment. A segment's elements are neighbours."""
    if reverse:
        return running_sum_within(x[::-1], segment[::-1])[::-1]
    size, width = len(x), min(len(x), _IN_TURN if lanes.on_cpu() else _AT_ONCE)
    x, segment = (jnp.pad(a, (0, -size % width)).reshape(-1, width).T for a in (x, segment))
    sums = (_in_turn if lanes.on_cpu() else _at_once)(x, segment)
    if sums.shape[1] > 1:
        carried = jnp.pad(running_sum_within(sums[-1], segment[-1])[:-1], (1, 0))
        sums += jnp.where(segment == jnp.roll(segment[-1], 1)[None], carried[None], 0)
    return sums.T.reshape(-1)[:size]


def _in_turn(x: Array, segment: Array) -> Array:
    """The running sums down each column, a row at a time."""

    def add(total: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        term, continues = row
        total = jnp.where(continues, total, 0) + term
        return total, total

    continues = segment == jnp.roll(segment, 1, axis=0)
    return lax.scan(add, jnp.zeros_like(x[0]), (x, continues))[1]


def _at_once(x: Array, segment: Array) -> Array:
    """The same with no loop, each step of which a GPU would launch by itself."""
    reaches = np.tri(len(x), dtype=bool)[:, :, None] & (segment[:, None] == segment[None])
    return jnp.where(reaches, x[None], 0).sum(axis=1)


class Runs(NamedTuple):
    """Rows whose indices ascend. A long run is summed in pieces, so that it keeps its digits."""

    piece: Array  # of each row
    owner: Array  # the index of each piece
    size: int

    @staticmethod
    def of(index: Array, size: int) -> "Runs":
        piece = index + jnp.arange(len(index), dtype=jnp.int32) // _SHARED_BY
        pieces = size + len(index) // _SHARED_BY
        return Runs(piece, jnp.zeros(pieces, jnp.int32).at[piece].set(index), size)

    def totals(self, x: Array) -> Array:
        """The sum of x for each index."""
        parts = jax.ops.segment_sum(x, self.piece, len(self.owner))
        return jax.ops.segment_sum(parts, self.owner, self.size)

    def spread(self, table: Array) -> Array:
        """Each row's entry."""
        return table.at[self.owner].get(mode="clip").at[self.piece].get(mode="clip")


def totals_by(index: Array, x: Array, size: int) -> Array:
    """The sum of x for each index below `size`."""
    copies, cell = _spread(index, size)
    return jnp.zeros(copies * size, x.dtype).at[cell].add(x).reshape(copies, size).sum(axis=0)


def look_up(table: Array, index: Array) -> Array:
    """table[index], with a gradient that is summed like `totals_by`."""
    copies, cell = _spread(index.reshape(-1), len(table))
    return jnp.tile(table, copies).at[cell].get(mode="clip").reshape(index.shape)


def _spread(index: Array, size: int) -> tuple[int, Array]:
    """Millions of terms added to one cell would round away, so rows take turns among copies."""
    copies = 2 ** (len(index) // max(_SHARED_BY, size)).bit_length()
    return copies, index + (jnp.arange(len(index), dtype=jnp.int32) & (copies - 1)) * size
