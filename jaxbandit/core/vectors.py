"""Operations that walk along a vector, each in a form for CPUs and a form for accelerators.

On a CPU each is a scalar loop. That is several times faster than XLA's cumulative operations, it
can stop where the data ends, and, unlike a scatter or a sort, it lets XLA compile the loop around
it to a single native kernel. The loops cannot be differentiated in reverse mode.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.core import lanes

_BLOCK = 16
_LONGEST_LOOP = 2**16  # past this, adding one by one loses too many digits in float32
_SMALL = 2**14  # elements, which are sooner all copied than some picked out
_LONGEST_PAIRWISE = 128  # up to here, comparing all pairs beats sorting

_get = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_set = partial(lax.dynamic_update_index_in_dim, allow_negative_indices=False)


def running_sum(x: Array, count: Array | None = None) -> Array:
    """Element i is the sum of x[:i + 1]. Elements from `count` on are unspecified."""
    in_turn = partial(_accumulate, lax.add, 0, False)
    return _by_device(in_turn, lambda _, x: lax.cumsum(x), count, x)


def running_product_from_end(x: Array) -> Array:
    """Element i is the product of x[i:]."""
    in_turn = partial(_accumulate, lax.mul, 1, True)
    return _by_device(in_turn, lambda _, x: lax.cumprod(x, reverse=True), None, x)


def take(table: Array, index: Array) -> Array:
    """table[..., index], where an index past either end reads that end."""
    return table.at[_cells(table, index, -1)].get(mode="clip", wrap_negative_indices=False)


def fetch(table: Array, index: Array) -> Array:
    """A few rows of a large table, with zeros for any index past the end."""
    if len(index) == 1 and lanes.on_cpu():
        # XLA would lift a lone read out of its loop, and then judge the loop around it too heavy
        # for a native kernel.
        return fetch(table, jnp.append(index, len(table)))[:1]
    size, shape = len(table), (len(index), *table.shape[1:])

    def in_turn(count: Array, index: Array, table: Array) -> Array:
        def visit(i: Array, rows: Array) -> Array:
            place = _get(index, i)
            return _set(rows, jnp.where(place < size, _get(table, place), 0), i, 0)

        return lax.fori_loop(jnp.int32(0), count, visit, jnp.zeros(shape, table.dtype))

    def in_parallel(_: Array, index: Array, table: Array) -> Array:
        return table.at[index].get(mode="fill", fill_value=0)

    return _by_device(in_turn, in_parallel, extent(index < size), index, table)


def put(table: Array, index: Array, values: Array | int, axis: Literal[0, -1] = 0) -> Array:
    """Set the rows (or columns) at `index` to `values`, skipping any index past the end."""
    return _scatter(table, index, values, None, axis, add=False)


def tally(
    table: Array,
    index: Array,
    values: Array | int,
    count: Array | None = None,
    through: Callable[[Array], Array] | None = None,
) -> Array:
    """Add `values` to the rows at `index` likewise. Values from `count` on must be 0.

    Each may first go `through` a function, whose results then need not all be held at once.
    """
    return _scatter(table, index, values, count, 0, add=True, through=through)


def close_up(rows: Array, pair: Array, combine: Callable, nothing: Array | int) -> Array:
    """Combine row `pair` with the next, move the later rows up, and end with one of `nothing`."""
    last = len(rows) - 1

    def in_turn(pair: Array, rows: Array, nothing: Array) -> Array:
        def move(i: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            # The next row is read ahead, since XLA writes in place only before reads.
            rows = _set(now[0], now[1], i, 0)
            return rows, jnp.where(i + 1 < last, _get(rows, i + 2), nothing)

        both = combine(_get(rows, pair), _get(rows, pair + 1))
        return lax.fori_loop(pair, jnp.int32(last + 1), move, (rows, both))[0]

    def in_parallel(pair: Array, rows: Array, nothing: Array) -> Array:
        index = jnp.arange(len(rows)).reshape(-1, *[1] * (rows.ndim - 1))
        later = jnp.concatenate([rows[1:], jnp.full_like(rows[:1], nothing)])
        return jnp.where(index < pair, rows, jnp.where(index == pair, combine(rows, later), later))

    args = pair, rows, jnp.asarray(nothing, rows.dtype)
    return in_parallel(*args) if rows.size <= _SMALL else _by_device(in_turn, in_parallel, *args)


def block_of(number: Array, width: int, weight: Array, *more: Array) -> tuple[Array, ...]:
    """A block of each along its last axis. Where the last overlaps, its weights are 0."""
    first = jnp.minimum(number * width, len(weight) - width)
    weight, *parts = (
        lax.dynamic_slice_in_dim(a, first, width, a.ndim - 1, allow_negative_indices=False)
        for a in (weight, *more)
    )
    return jnp.where(first + jnp.arange(width) >= number * width, weight, 0), *parts


def true_places(flags: Array, count: Array) -> Array:
    """The indices of the true flags, all of which lie below `count`, padded with len(flags)."""
    size = len(flags)

    def in_turn(count: Array, flags: Array) -> Array:
        def visit(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            found, places = carry
            return found + _get(flags, i), _set(places, i, found, 0)

        zero = jnp.int32(0)
        found, places = lax.fori_loop(zero, count, visit, (zero, jnp.zeros_like(flags)))
        return jnp.where(jnp.arange(size) < found, places, size)

    def in_parallel(_: Array, flags: Array) -> Array:
        rank = jnp.where(flags > 0, lax.cumsum(flags) - 1, size)
        return put(jnp.full_like(flags, size), rank, jnp.arange(size))

    return _by_device(in_turn, in_parallel, count, flags.astype(jnp.int32))


def extent(flags: Array) -> Array:
    """One more than the index of the last true flag, or 0."""
    return largest(jnp.where(flags, jnp.arange(1, len(flags) + 1, dtype=jnp.int32), 0), len(flags))


def largest(integers: Array, bound: int) -> Array:
    """The maximum of integers up to `bound`: as floats where exact, since only those vectorise."""
    return jnp.int32((integers.astype(jnp.float32) if bound <= 2**24 else integers).max())


def argsort(keys: Array) -> Array:
    """The stable ascending order."""
    if len(keys) > _LONGEST_PAIRWISE:
        return jnp.argsort(keys).astype(jnp.int32)
    index = jnp.arange(len(keys), dtype=jnp.int32)
    rank = (keys[None] < keys[:, None]).sum(axis=1, dtype=jnp.int32) + earlier_equals(keys)
    return jnp.where(rank[None] == index[:, None], index[None], 0).max(axis=1)


def earlier_equals(keys: Array) -> Array:
    """For each key, how many before it have the same value."""
    index = jnp.arange(len(keys), dtype=jnp.int32)
    if len(keys) <= _LONGEST_PAIRWISE:
        earlier = index[None] < index[:, None]
        return (earlier & (keys[None] == keys[:, None])).sum(axis=1, dtype=jnp.int32)
    ordered, order = lax.sort_key_val(keys, index)
    run_start = lax.cummax(jnp.where(ordered != jnp.roll(ordered, 1), index, 0))
    return jnp.zeros_like(index).at[order].set(index - run_start)


def merge(few: Array, few_keys: Array, many: Array, many_keys: Array) -> Array:
    """Merge two arrays whose keys ascend."""
    method = "scan" if lanes.on_cpu() else "scan_unrolled"
    index = jnp.arange(len(few) + len(many), dtype=jnp.int32)
    places = index[: len(few)] + jnp.searchsorted(many_keys, few_keys, method=method)
    inserted = running_sum(put(jnp.zeros_like(index), places, 1))
    return put(take(many, index - inserted), places, few)


def prepend(few: Array, many: Array) -> Array:
    """Join along the last axis. On a CPU, `concatenate` may redo `few` for each of `many`."""
    if many.ndim > 1 or not lanes.on_cpu():
        return jnp.concatenate([few, many], axis=-1)
    return put(jnp.pad(many, (len(few), 0)), jnp.arange(len(few)), few)


def _scatter(
    table: Array,
    index: Array,
    values: Array | int,
    count: Array | None,
    axis: int,
    add: bool,
    through: Callable[[Array], Array] | None = None,
) -> Array:
    axis, shape = axis % table.ndim, list(table.shape)
    size, shape[axis] = shape[axis], len(index)

    def in_turn(count: Array, index: Array, table: Array, values: Array) -> Array:
        def visit(i: Array, table: Array) -> Array:
            place, value = _get(index, i), _get(values, i, axis)
            old, value = _get(table, place, axis), through(value) if through else value
            new = jnp.where(place < size, old + value if add else value, old)
            return _set(table, new, place, axis)

        return lax.fori_loop(jnp.int32(0), count, visit, table)

    def in_parallel(_: Array, index: Array, table: Array, values: Array) -> Array:
        cells = table.at[_cells(table, index, axis)]
        values = jax.vmap(through)(values) if through else values
        return (cells.add if add else cells.set)(values, mode="drop")

    if count is None:
        # An end that depends on the data also keeps XLA from unrolling a loop of one step, fusing
        # the write into its readers, and copying the table to allow that.
        count = extent(index < size)
    values = jnp.asarray(values, table.dtype)
    values = values if through else jnp.broadcast_to(values, shape)
    return _by_device(in_turn, in_parallel, count, index.astype(jnp.int32), table, values)


def _cells(table: Array, index: Array, axis: int) -> tuple[Array, ...]:
    """`index` along `axis`, with the axes before it spelled out so that XLA transposes nothing."""
    return jnp.ix_(*map(jnp.arange, table.shape[:axis]), index)


def _accumulate(combine: Callable, neutral: int, backwards: bool, count: Array, x: Array) -> Array:
    """A block a step: adding up what reaches each place takes whole vectors, and no waiting."""
    size, width = len(x), min(len(x), _BLOCK)
    reaches = np.tri(width, dtype=x.dtype) if backwards else np.tri(width, dtype=x.dtype).T
    nothing = jnp.array(neutral, x.dtype)

    def visit(step: Array, out: Array) -> Array:
        done = jnp.minimum(step * width, size - width)  # the last block overlaps
        first, previous = (size - width - done, size - done) if backwards else (done, done - 1)
        block = lax.dynamic_slice_in_dim(x, first, width, allow_negative_indices=False)
        # Masking by arithmetic takes half the instructions that `where` does.
        within = lax.reduce(nothing + reaches * (block - nothing)[:, None], nothing, combine, [0])
        so_far = combine(within, jnp.where(done > 0, _get(out, previous), nothing))
        return lax.dynamic_update_slice(out, so_far, [first], allow_negative_indices=False)

    return lax.fori_loop(jnp.int32(0), -(-count // width), visit, jnp.zeros_like(x))


def _by_device(
    in_turn: Callable, in_parallel: Callable, count: Array | None, x: Array, *more: Array
) -> Array:
    """Take `count` steps along x, by default all. Under vmap the parallel form is the faster."""
    args = jnp.int32(len(x) if count is None else count), x, *more
    if len(x) > _LONGEST_LOOP or not lanes.on_cpu():
        return in_parallel(*args)

    def batched(_: int, mapped: list[bool], *args: Array) -> tuple[Array, bool]:
        return jax.vmap(in_parallel, tuple(0 if axis else None for axis in mapped))(*args), True

    walk = jax.custom_batching.custom_vmap(in_turn)
    walk.def_vmap(batched)
    return walk(*args)
