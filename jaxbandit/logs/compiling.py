"""Ways to spend less time compiling, which is most of what a short job costs."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp


@cache
def quickly(function: Callable, **options: Any) -> Callable:
    """`jax.jit`, in about half the time, for a program that is about three times slower."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0}, **options)


def strongly_typed(state: Any) -> Any:
    """As it is after an update or a snapshot, so that one program serves before and after."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)
