"""Cheap random numbers for the inner loops.

On a CPU, `jax.random` runs a scalar loop for every number, which costs more than the rest of a
round. Here the key, which still comes from `jax.random`, seeds a hash of a counter: a few vector
instructions that fuse with whatever uses them.
"""

import functools
import math
from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_TRIES = 4


def _quantile_over_x(t: np.ndarray) -> np.ndarray:
    """The normal quantile at (1 + x) / 2, over x, where (t + 3)^2 = 2 - ln(1 - x^2)."""
    x = np.sqrt(-np.expm1(2 - (t + 3) ** 2))
    return np.vectorize(NormalDist().inv_cdf)((1 + x) / 2) / x


# Within 1e-5 of the quantile, at a third of the cost of `erf_inv` with its two branches.
_QUANTILE = np.polynomial.Chebyshev.interpolate(_quantile_over_x, 12, [2**0.5 - 3, 1.17]).convert(
    kind=np.polynomial.Polynomial
)


def split(key: Array, count: int = 2) -> Array:
    """New keys, like `jax.random.split`."""
    words = _words(key, count, *jax.random.key_data(key).shape)
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(key))


def integers(key: Array, *shape: int) -> Array:
    """Uniform int32 on 0, ..., 2**31 - 1."""
    return (_words(key, *shape) >> 1).astype(jnp.int32)


def uniform(key: Array, *shape: int) -> Array:
    """Uniform float32 strictly between 0 and 1, so that logarithms and norms are safe."""
    return ((integers(key, *shape) >> 8).astype(jnp.float32) + 0.5) * 2.0**-23


def normal(key: Array, *shape: int) -> Array:
    """Standard normal float32."""
    x = 2 * uniform(key, math.prod(shape)) - 1  # flat, since XLA vectorises only the last axis
    t = jnp.sqrt(2 - jnp.log((1 - x) * (1 + x))) - 3
    ratio = functools.reduce(lambda rest, term: rest * t + term, _QUANTILE.coef[::-1].tolist())
    return (x * ratio).reshape(shape)


def beta(key: Array, a: Array, b: Array) -> Array:
    """For shapes of one size that are all at least 1."""
    first, second = _gamma(key, jnp.stack([a, b]))
    return first / (first + second)


def _gamma(key: Array, shape: Array) -> Array:
    """Marsaglia and Tsang's method. It accepts over 95% of its tries, so a few are enough."""
    d = shape - 1 / 3

    def attempt(found: Array, key: Array) -> tuple[Array, None]:
        normal_key, uniform_key = split(key)
        z = normal(normal_key, *d.shape)
        y = z / jnp.sqrt(9 * d)
        bound = z * z / 2 + d * (3 * jnp.log1p(y) - y * (3 + y * (3 + y)))
        accepted = jnp.log(uniform(uniform_key, *d.shape)) < bound  # never for NaN
        return jnp.where(accepted, d * (1 + y) ** 3, found), None

    return jax.lax.scan(attempt, d, split(key, _TRIES))[0]


def _words(key: Array, *shape: int) -> Array:
    x = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    for word in jax.random.key_data(key):
        # The finaliser of MurmurHash3: each input bit flips each output bit half of the time.
        x = x + word
        x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
        x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
        x = x ^ (x >> 16)
    return x
