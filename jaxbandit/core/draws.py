"""Cheap random numbers for the inner loops.

On a CPU, `jax.random` runs a scalar loop for every number, which costs more than the rest of a
round. Here the key, which still comes from `jax.random`, seeds a hash of a counter: a few vector
instructions that fuse with whatever uses them.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array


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
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform(key, *shape) - 1)


def _words(key: Array, *shape: int) -> Array:
    x = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    for word in jax.random.key_data(key):
        # The finaliser of MurmurHash3: each input bit flips each output bit half of the time.
        x = x + word
        x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
        x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
        x = x ^ (x >> 16)
    return x
