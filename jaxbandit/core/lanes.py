"""Control flow that stays lazy under vmap, where a branch on a batched value runs both arms."""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

T = TypeVar("T")
ALIGNMENT = 32  # XLA vectorises a reduction on a CPU only if its length is a multiple of this
_SMALLEST = 128  # below this, a step costs what its overhead costs
_SHARES = (1 / 16, 1 / 6, 2 / 5)  # of the capacity; each is another copy of the program to compile
in_one_kernel = ContextVar("in_one_kernel", default=False)  # while `as_one_kernel` traces


def on_cpu() -> bool:
    """Whether to trace the forms that suit a CPU. Either form is right on any device."""
    return jax.default_backend() == "cpu"


def in_turn_on_cpu(work: Callable[..., T]) -> Callable[..., T]:
    """Make vmap run `work` lane after lane on a CPU, so that none waits for the slowest."""
    return jax.custom_batching.sequential_vmap(work) if on_cpu() else work


def as_one_kernel(work: Callable[..., T], *args: Any) -> T:
    """Call `work`, asking XLA to compile all of it to a single native CPU kernel.

    That runs several times faster than the usual sequence of small kernels, and stays on one core.
    A scatter, a sort or a library call inside it, such as a product of matrices, rules it out: that
    fails to compile before JAX 0.12, and from then on runs the usual way.
    """
    outside = in_one_kernel.set(True)
    try:
        return set_xla_metadata(jax.jit(work)(*args), xla_cpu_small_call="true", inlineable="false")
    finally:
        in_one_kernel.reset(outside)


def map_over(work: Callable[..., T], *batches: Any) -> T:
    """`vmap(work)(*batches)`, without the cost of batching when there is only one element."""
    if len(jax.tree.leaves(batches)[0]) > 1:
        return jax.vmap(work)(*batches)
    return jax.tree.map(
        lambda a: jnp.asarray(a)[None], work(*jax.tree.map(lambda a: a[0], batches))
    )


@jax.custom_batching.custom_vmap
def largest_of_lanes(x: Array) -> Array:
    """A scalar itself or, under vmap, its maximum over all lanes."""
    return x


@largest_of_lanes.def_vmap
def _(size: int, batched: list[bool], x: Array) -> tuple[Array, bool]:
    return largest_of_lanes(x.max()), False


def with_room_for(
    count: Array, capacity: int, work: Callable[[int], T], smaller: Sequence[int] = ()
) -> T:
    """Call `work(size)` with the least of a few static sizes, up to `capacity`, that fits."""
    shares = [math.ceil(share * capacity / ALIGNMENT) * ALIGNMENT for share in _SHARES]
    smaller = smaller or [size for size in shares if size >= _SMALLEST]
    sizes = [size for size in smaller if size < capacity] + [capacity]
    branch = (largest_of_lanes(count) > jnp.array(sizes)).sum()
    return lax.switch(branch, [partial(work, size) for size in sizes])


def when(due: Array, change: Callable[[T], T], state: T) -> T:
    """`change(state)` if it is due. Unlike `cond`, this copies nothing when it is not."""

    def flat(tree: T) -> T:
        """Or XLA may lay an array out as `change` likes it, and turn it round on every call."""
        return jax.tree.map(jnp.ravel, tree)

    def shaped(tree: T) -> T:
        return jax.tree.map(lambda leaf, like: leaf.reshape(jnp.shape(like)), tree, state)

    def once(now: tuple[Array, T]) -> tuple[Array, T]:
        return jnp.bool_(False), flat(change(shaped(now[1])))

    return shaped(lax.while_loop(lambda now: now[0], once, (due, flat(state)))[1])
