"""Compiles a run for a chunk of lanes. A lane is one replica of one agent's settings."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxbandit.core import lanes
from jaxbandit.core.protocols import Agent, Environment
from jaxbandit.core.records import Spec
from jaxbandit.core.vectors import tally
from jaxbandit.simulation import hardware
from jaxbandit.simulation.rollout import Footprint, Run, begin, play_round

# XLA can compile a whole loop to one native CPU kernel, which runs several times faster than its
# usual sequence of small kernels and stays on one core. These operations rule that out.
_NOT_NATIVE = re.compile(r"stablehlo\.(scatter|sort|custom_call|fft|convolution|rng)")
_NATIVE_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 1,
}
if jax.__version_info__ >= (0, 10):
    _NATIVE_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = ""
_NATIVE_ROUND_BYTES = 16_000  # larger rounds gain more from BLAS than they lose between kernels
_NATIVE_LANES, _NATIVE_CHUNK_BYTES = 16, 8_000_000
_VMAP_LANES, _VMAP_CACHE_BYTES = 64, 256_000


class Chunk(NamedTuple):
    """What stays the same while some lanes run. Each field but `env` has a row for each lane."""

    seed: Any
    replica: Any
    agent: Agent
    env: Environment


class Program(NamedTuple):
    start: Any  # chunk -> carry
    advance: Any  # (chunk, carry, lanes in use, first round, end round) -> carry
    width: int  # lanes in a chunk
    memory: int  # bytes that a chunk takes


def build(
    agent: Agent, env: Environment, spec: Spec, stride: int, footprint: Footprint, share: int
) -> Program:
    """A program that fits in memory, for a worker that has `share` lanes to run.

    It records regret summed over `stride` rounds at a time. Equal shapes reuse a program.
    """
    leaves, structure = jax.tree.flatten(jax.eval_shape(lambda *given: given, agent, env))
    compiled = partial(
        _compile, jax.config.values["jax_default_device"], structure, tuple(leaves), spec, stride
    )
    width = max(1, hardware.device_memory() // footprint.peak)
    if lanes.on_cpu():
        if footprint.round <= _NATIVE_ROUND_BYTES:
            fitting = _NATIVE_CHUNK_BYTES // (footprint.world + footprint.agent)
            if program := compiled(max(1, min(_NATIVE_LANES, fitting)), native=True):
                return program
        cached = _VMAP_CACHE_BYTES // (footprint.agent + footprint.round)
        width = max(1, min(width, cached, _VMAP_LANES))
    chunks = -(-share // width)
    while True:
        program = compiled(-(-share // chunks), native=False)
        assert program is not None
        if program.width == 1 or program.memory <= hardware.device_memory():
            return program
        chunks *= 2


@lru_cache(maxsize=64)
def _compile(
    device: Any, structure: Any, leaves: tuple, spec: Spec, stride: int, width: int, native: bool
) -> Program | None:
    """Native lanes run in turn; the others under vmap. None if a native kernel is ruled out.

    `device` only keeps the cache from mixing up programs for different default devices.
    """
    agent, env = jax.tree.unflatten(structure, leaves)
    agents = jax.tree.map(lambda a: jax.ShapeDtypeStruct((width, *a.shape), a.dtype), agent)
    numbers = jax.ShapeDtypeStruct((width,), jnp.uint32)
    chunk, count = Chunk(numbers, numbers, agents, env), jax.ShapeDtypeStruct((), jnp.int32)

    def over_lanes(work: Any, chunk: Chunk, *more: Any) -> Any:
        def lane(seed: Array, replica: Array, agent: Agent, *more: Any) -> Any:
            return work(
                jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), replica),
                agent,
                chunk.env,
                *more,
            )

        rows = (chunk.seed, chunk.replica, chunk.agent, *more)
        if native and width > 1:
            return lax.map(lambda row: lane(*row), rows)
        return lanes.map_over(lane, *rows)

    def start(chunk: Chunk) -> Any:
        return over_lanes(partial(_start, spec, stride), chunk)

    def advance(chunk: Chunk, carry: Any, used: Array, first: Array, end: Array) -> Any:
        def lane(key: Array, agent: Agent, env: Environment, carry: Any, index: Array) -> Any:
            if not native:
                return _play(spec, stride, key, agent, env, carry, first, end)
            last = jnp.where(index < used, end, first)
            carry = jax.jit(partial(_play, spec, stride))(key, agent, env, carry, first, last)
            return set_xla_metadata(carry, xla_cpu_small_call="true", inlineable="false")

        return over_lanes(lane, chunk, carry, jnp.arange(width))

    starter = jax.jit(start).lower(chunk)
    with ThreadPoolExecutor(1) as pool:
        started = pool.submit(starter.compile)
        carry = jax.eval_shape(start, chunk)
        lowered = jax.jit(advance, donate_argnums=1).lower(chunk, carry, count, count, count)
        compiled = _as_native(lowered) if native else lowered.compile()
    if compiled is None:
        return None
    scratch = getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0)
    return Program(started.result(), compiled, width, hardware.size_of(carry) + scratch)


def _as_native(lowered: jax.stages.Lowered) -> jax.stages.Compiled | None:
    if _NOT_NATIVE.search(lowered.as_text()):
        return None
    try:
        return lowered.compile(_NATIVE_OPTIONS)
    except jax.errors.JaxRuntimeError:  # what a native kernel supports varies between versions
        return None


def _start(
    spec: Spec, stride: int, key: Array, agent: Agent, env: Environment
) -> tuple[Run, Array]:
    assert spec.horizon is not None
    return begin(key, agent, env, spec), jnp.zeros(-(-spec.horizon // stride), jnp.float32)


def _play(
    spec: Spec,
    stride: int,
    key: Array,
    agent: Agent,
    env: Environment,
    carry: Any,
    first: Array,
    end: Array,
) -> tuple[Run, Array]:
    def record(index: Array, carry: tuple[Run, Array]) -> tuple[Run, Array]:
        run, (_, truth) = play_round(key, agent, env, spec, carry[0], index)
        return run, tally(carry[1], index[None] // stride, truth.regret.sum())

    return lax.fori_loop(first, end, record, carry)
