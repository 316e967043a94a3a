"""Square matrices with room to grow, whose operations cost only what the part in use costs."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core import lanes
from jaxbandit.core.linalg import dot

T = TypeVar("T")
_slice = partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)
_write = partial(lax.dynamic_update_slice_in_dim, axis=0, allow_negative_indices=False)


def side(size: int) -> int:
    """Of a tile: what fits a CPU's cache, or keeps a GPU busy."""
    return min(-(-size // lanes.ALIGNMENT) * lanes.ALIGNMENT, 128 if lanes.on_cpu() else 512)


def room_for(size: int) -> int:
    """`size`, rounded up to whole tiles."""
    return -(-size // side(size)) * side(size)


def times(matrix: Array, x: Array, used: Array) -> Array:
    """`matrix @ x`, for a matrix that is 0 from row and column `used` on."""
    width = side(len(matrix))

    def row(i: Array, out: Array) -> Array:
        return _write(out, _sum_along(matrix, i, x, used), i)

    return _each(0, used, width, row, jnp.zeros_like(x))


def changed(matrix: Array, keep: Array, u: Array, v: Array, used: Array) -> Array:
    """Zero the rows and columns that are not in `keep`, and add u v' + v u'."""
    width = side(len(matrix))

    def tile(i: Array, j: Array, matrix: Array) -> Array:
        keep_i, u_i, v_i = (_slice(a, i, width)[:, None] for a in (keep, u, v))
        keep_j, u_j, v_j = (_slice(a, j, width)[None] for a in (keep, u, v))
        new = jnp.where(keep_i & keep_j, _tile(matrix, i, j), 0) + u_i * v_j + v_i * u_j
        return lax.dynamic_update_slice(matrix, new, (i, j), allow_negative_indices=False)

    return _each(0, used, width, lambda i, m: _each(0, used, width, partial(tile, i), m), matrix)


def solve_lower(factor: Array, b: Callable[..., Array], used: Array, *sources: Array) -> Array:
    """inv(L) b(*sources), where `b` works row by row, and so can skip the rows not in use.

    `factor` is the lower-triangular L, with each diagonal tile inverted.
    """
    width = side(len(factor))

    def row(i: Array, x: Array) -> Array:
        rest = b(*(_slice(source, i, width) for source in sources)) - _sum_along(factor, i, x, i)
        return _write(x, dot(_tile(factor, i, i), rest), i)

    return _each(0, used, width, row, jnp.zeros_like(jax.eval_shape(b, *sources)))


def solve_upper(factor: Array, b: Array, used: Array) -> Array:
    """inv(L)' b likewise, for a vector b that is 0 from `used` on."""
    width = side(len(factor))
    last = (lanes.largest_of_lanes(used) - 1) // width * width

    def row(done: Array, x: Array) -> Array:
        i = last - done

        def take_off(j: Array, rest: Array) -> Array:
            return rest - _left_times(_slice(x, j, width), _tile(factor, j, i))

        rest = _each(i + width, used, width, take_off, _slice(b, i, width))
        return _write(x, _left_times(rest, _tile(factor, i, i)), i)

    return _each(0, used, width, row, jnp.zeros_like(b))


def _sum_along(matrix: Array, i: Array, x: Array, end: Array) -> Array:
    """The tiles of row i before column `end`, times x."""
    width = side(len(matrix))

    def add(j: Array, total: Array) -> Array:
        return total + dot(_tile(matrix, i, j), _slice(x, j, width))

    return _each(0, end, width, add, jnp.zeros_like(x[:width]))


def _left_times(vector: Array, tile: Array) -> Array:
    if jax.__version_info__ >= (0, 10):
        return dot(vector, tile)
    # Older XLA fuses the tile's slicing into a product with one vector, and loses vectorisation.
    return dot(jnp.stack([vector, jnp.zeros_like(vector)]), tile).sum(axis=0)


def _tile(matrix: Array, i: Array, j: Array) -> Array:
    return lax.dynamic_slice(matrix, (i, j), [side(len(matrix))] * 2, allow_negative_indices=False)


def _each(first: Array | int, end: Array, width: int, step: Callable[[Array, T], T], start: T) -> T:
    """Fold over where each tile begins. Under vmap all lanes go as far as the longest."""
    steps = jnp.int32(-(-(lanes.largest_of_lanes(end) - first) // width))
    return lax.fori_loop(
        jnp.int32(0), steps, lambda n, carry: step(first + n * width, carry), start
    )
