"""Compiling for work that is over sooner than XLA's optimiser would be."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax


@cache
def quickly(function: Callable, **options: Any) -> Callable:
    """`jax.jit`, in about half the time, for a program that is about three times slower."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0}, **options)
