"""Sums over parts of a long vector that keep float32's digits and can be differentiated."""

import jax.numpy as jnp
from jax import Array, lax

_BLOCK = 128  # terms added one by one
_SHARED_BY = 2048  # rows that add into one copy of a table


def running_sum_within(x: Array, segment: Array, reverse: bool = False) -> Array:
    """A running sum that starts again in each segment. A segment's elements are neighbours."""
    if reverse:
        return running_sum_within(x[::-1], segment[::-1])[::-1]
    size, width = len(x), min(len(x), _BLOCK)
    x, segment = (jnp.pad(a, (0, -size % width)).reshape(-1, width).T for a in (x, segment))

    def add(total: Array, column: tuple[Array, Array]) -> tuple[Array, Array]:
        term, continues = column
        total = jnp.where(continues, total, 0) + term
        return total, total

    continues = segment == jnp.roll(segment, 1, axis=0)
    totals, sums = lax.scan(add, jnp.zeros_like(x[0]), (x, continues))
    if len(totals) > 1:
        carried = jnp.pad(running_sum_within(totals, segment[-1])[:-1], (1, 0))
        sums += jnp.where(segment == jnp.roll(segment[-1], 1)[None], carried[None], 0)
    return sums.T.reshape(-1)[:size]


def totals_by(index: Array, x: Array, size: int) -> Array:
    """The sum of x for each index below `size`."""
    copies, cell = _spread(index, size)
    return jnp.zeros(copies * size, x.dtype).at[cell].add(x).reshape(copies, size).sum(axis=0)


def look_up(table: Array, index: Array) -> Array:
    """table[index], with a gradient that is summed like `totals_by`."""
    copies, cell = _spread(index.reshape(-1), len(table))
    return jnp.tile(table, copies).at[cell].get(mode="clip").reshape(index.shape)


def _spread(index: Array, size: int) -> tuple[int, Array]:
    """Millions of terms added to one cell would round away, so stretches of rows get their own."""
    rows = max(_SHARED_BY, size)
    return -(-len(index) // rows), index + jnp.arange(len(index), dtype=jnp.int32) // rows * size
