"""Linear algebra that stays sound in float32, on every device."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxbandit.core import lanes
from jaxbandit.core.vectors import block_of

_RELATIVE_RIDGE = 1e-5
_CLEAR_OF_ROUNDING = 3e-4  # a long sum of like terms can be off by 2e-5
# Up to these sizes plain array code beats a call to BLAS or LAPACK, and fuses with its neighbours.
_SMALL_PRODUCT = 2048
_SMALL_DIM = 12
_KERNEL_PRODUCT = 2**18  # up to here, going row by row costs less than losing a native kernel
_CACHED_ROWS = 4096


def dot(a: Array, b: Array) -> Array:
    """`a @ b` in full float32. By default, recent GPUs keep only 10 bits of each factor."""
    terms = a.size * b.shape[-1] if min(a.ndim, b.ndim) > 1 else 0
    in_kernel = lanes.in_one_kernel.get() and 0 < terms <= _KERNEL_PRODUCT
    if (a.ndim == b.ndim == 2 and terms <= _SMALL_PRODUCT) or (in_kernel and b.ndim > 2):
        return (a[..., None] * b[..., None, :, :]).sum(axis=-2)
    if in_kernel:
        return lax.map(lambda row: dot(row, b), a.reshape(-1, len(b))).reshape(*a.shape[:-1], -1)
    # A CPU always uses full precision, and asking it to can select a kernel 15 times slower.
    return jnp.matmul(a, b, precision=None if lanes.on_cpu() else lax.Precision.HIGHEST)


@jax.custom_vjp
def combine(slopes: Array, columns: Array) -> Array:
    """`slopes @ columns`, for fixed columns. JAX's own gradient gets a kernel 20 times slower."""
    return dot(slopes, columns)


combine.defvjp(
    lambda slopes, columns: (dot(slopes, columns), columns),
    lambda columns, cotangent: (dot(columns, cotangent), None),
)


def moments(columns: Array, weight: Array, origin: Array | None = None) -> tuple[Array, Array]:
    """The weighted sums of x and of x x' over the columns x of a [dim, n] array, less `origin`."""
    if lanes.on_cpu() and len(weight) > _CACHED_ROWS:
        return _moments_in_blocks(columns, weight, origin)
    if origin is not None:
        columns = columns - origin[:, None]
    first = dot(columns, weight)
    if len(columns) > _SMALL_DIM:
        return first, dot(columns * weight[None], columns.T)
    if lanes.on_cpu():
        return first, lax.map(lambda feature: dot(columns, feature * weight), columns)
    return first, (columns[:, None] * columns[None] * weight[None, None]).sum(axis=-1)


def _moments_in_blocks(columns: Array, weight: Array, origin: Array | None) -> tuple[Array, Array]:
    """Each block stays in the cache while it is read once for every feature."""

    def of_block(number: Array) -> tuple[Array, Array]:
        weights, block = block_of(number, _CACHED_ROWS, weight, columns)
        return moments(block, weights, origin)

    first, second = lax.map(of_block, jnp.arange(-(-len(weight) // _CACHED_ROWS)))
    return first.sum(axis=0), second.sum(axis=0)


def whitening(gram: Array, again: bool = False) -> Array:
    """W with W gram W' near the identity, and below it in directions that float32 cannot see.

    If the features were whitened once already, those directions hold only rounding, and go.
    """
    unit = jnp.ones(len(gram), gram.dtype) if again else _inverse_scales(gram)
    values, vectors = jnp.linalg.eigh(gram * jnp.outer(unit, unit))
    scales = lax.rsqrt(jnp.maximum(values, _RELATIVE_RIDGE))
    if again:
        scales = jnp.where(values > _CLEAR_OF_ROUNDING, scales, 0)
    # Turning back to the features' own axes keeps one feature's outliers out of the others.
    return dot(vectors * scales[None], vectors.T) * unit[None]


def inverse_root(matrix: Array) -> Array:
    """R with R' R near the inverse of a positive semi-definite matrix."""
    whiten, unit = _damped_root(matrix, rescale=True)
    return whiten * unit[None]


def gram_solver(matrix: Array, rescale: bool = True) -> Callable[[Array], Array]:
    """A function that solves `matrix @ x = b`, even if the features are collinear.

    It damps directions below 1e-5 of the features' own scales or, without `rescale`, of 1.
    """
    whiten, unit = _damped_root(matrix, rescale)
    # A step of iterated Tikhonov squares the ridge's bias.
    refine = jnp.eye(len(matrix), dtype=matrix.dtype) + _RELATIVE_RIDGE * dot(whiten, whiten.T)
    # The two factors stay apart: their product would round away the well-determined directions.
    inward = whiten * unit[None]
    outward = dot(inward.T, refine)
    return lambda b: dot(outward, dot(inward, b))


def _damped_root(matrix: Array, rescale: bool) -> tuple[Array, Array]:
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    unit = _inverse_scales(matrix if rescale else identity)
    return _inverse_cholesky(matrix * jnp.outer(unit, unit) + _RELATIVE_RIDGE * identity), unit


def _inverse_scales(gram: Array) -> Array:
    diagonal = (gram * jnp.eye(len(gram), dtype=gram.dtype)).sum(axis=1)
    return jnp.where(diagonal > 0, lax.rsqrt(diagonal), 0)


def _inverse_cholesky(matrix: Array) -> Array:
    dim = len(matrix)
    identity, row = jnp.eye(dim, dtype=matrix.dtype), jnp.arange(dim)[:, None]
    if dim > _SMALL_DIM:
        return solve_triangular(jnp.linalg.cholesky(matrix), identity, lower=True)

    def eliminate(k: Array, table: Array) -> Array:
        pivot = table[k][None] * lax.rsqrt(jnp.maximum(table[k, k], _RELATIVE_RIDGE))
        below = table - pivot[:, :dim].T * pivot
        return jnp.where(row < k, table, jnp.where(row == k, pivot, below))

    return lax.fori_loop(0, dim, eliminate, jnp.hstack([matrix, identity]))[:, dim:]


class Sum(NamedTuple):
    """A total that millions of small terms do not wear down (Kahan's summation)."""

    value: Array
    lost: Array  # what rounding has kept out of it so far

    @staticmethod
    def of(value: Array) -> "Sum":
        return Sum(value, jnp.zeros_like(value))

    def plus(self, term: Array) -> "Sum":
        term = term + self.lost
        value = self.value + term
        return Sum(value, term - (value - self.value))


def add_to_inverse_root(root: Sum, rows: Array) -> Sum:
    """From upper-triangular T with T T' = inv(V), the same for V + rows' rows.

    Variances |x T|^2 cannot turn negative, as they do under Sherman-Morrison in float32.
    """
    if len(rows) <= _SMALL_DIM:
        return lax.scan(lambda root, row: (_add_row(root, row), None), root, rows)[0]
    stacked = jnp.concatenate([jnp.eye(rows.shape[1], dtype=rows.dtype), dot(rows, root.value)])
    return Sum.of(solve_triangular(jnp.linalg.qr(stacked, mode="r"), root.value.T, trans="T").T)


def _add_row(root: Sum, row: Array) -> Sum:
    """For one row the factorisation has a closed form, Carlson's square-root update."""
    whitened = dot(row[None], root.value)
    terms = jnp.concatenate([whitened, root.value]) * whitened
    earlier = jnp.cumsum(jnp.pad(terms[:, :-1], ((0, 0), (1, 0))), axis=1)
    before = 1 + earlier[:1]
    after = before + terms[:1]
    keep = jnp.sqrt(before / after)
    mixed_in = earlier[1:] * (whitened * keep / before)
    # Late in a run `keep` rounds to 1, so a small change is worked out by itself and added.
    nudged = root.plus(-root.value * (terms[:1] / (after * (1 + keep))) - mixed_in)
    return jax.tree.map(
        partial(jnp.where, keep > 0.5), nudged, Sum.of(root.value * keep - mixed_in)
    )
