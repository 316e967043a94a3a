"""Distances between rows that keep their digits in float32, even for near-duplicates."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core.linalg import dot

_FEW_FEATURES = 16
_MANY_ROWS = 256
_NEAR = 1 / 16  # of |x|^2 + |y|^2; a nearer pair loses over four bits in a product


def squared_distances(x: Array, y: Array) -> Array:
    """[n, m], from [n, dim] and [m, dim] rows."""
    x, y = (jnp.asarray(rows, jnp.result_type(x, y, float)) for rows in (x, y))
    if x.shape[1] <= _FEW_FEATURES:
        return _squared_gaps(x.T, y.T)
    if len(x) < _MANY_ROWS:
        return lax.map(lambda row: jnp.square(y - row[None]).sum(axis=1), x)

    # A matrix product is far faster. Each row's one near neighbour, often itself, is then redone.
    centre = lax.stop_gradient(y.mean(axis=0, keepdims=True))
    a, b = (rows - jnp.where(jnp.isfinite(centre), centre, 0) for rows in (x, y))
    sizes = jnp.square(a).sum(axis=1)[:, None] + jnp.square(b).sum(axis=1)[None]
    rough = sizes - 2 * dot(a, b.T)
    near = rough < _NEAR * sizes
    # One sum names the neighbour and, by passing len(y), tells if there are more.
    marks = jnp.arange(len(y), 2 * len(y), dtype=rough.dtype)
    neighbour = jnp.where(near, marks[None], 0).sum(axis=1) - len(y)
    exact = jnp.square(x - y[jnp.int32(neighbour)]).sum(axis=1, keepdims=True)
    return lax.cond(
        neighbour.max() < len(y), lambda: jnp.where(near, exact, rough), lambda: _in_blocks(x, y)
    )


def _in_blocks(x: Array, y: Array) -> Array:
    spare = (0, -x.shape[1] % _FEW_FEATURES), (0, 0)
    blocks = [jnp.pad(a.T, spare).reshape(-1, _FEW_FEATURES, len(a)) for a in (x, y)]
    total = jnp.zeros((len(x), len(y)), jnp.result_type(x, y))
    return lax.scan(lambda total, block: (total + _squared_gaps(*block), None), total, blocks)[0]


def _squared_gaps(x: Array, y: Array) -> Any:
    """Between the columns of two arrays. Spelled out, the few terms fuse into one pass."""
    return sum(jnp.square(x[i, :, None] - y[i, None]) for i in range(len(x)))
