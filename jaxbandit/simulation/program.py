"""Compiles a run for a chunk of lanes. A lane is one replica of one agent's settings."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core import lanes
from jaxbandit.core.protocols import Agent, Environment
from jaxbandit.core.records import Spec
from jaxbandit.core.vectors import tally
from jaxbandit.simulation import hardware
from jaxbandit.simulation.rollout import Footprint, Run, begin, play_round

# The operations that rule out a native kernel.
_NOT_NATIVE = re.compile(r"stablehlo\.(scatter|sort|custom_call|fft|convolution|rng)")
_NATIVE_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1}  # as fast, sooner
if jax.__version_info__ >= (0, 10):
    _NATIVE_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = ""  # a native kernel cannot call it
_NATIVE_LANES, _NATIVE_CHUNK_BYTES = 16, 8_000_000
_VMAP_LANES, _VMAP_CACHE_BYTES = 64, 256_000


class Chunk(NamedTuple):
    """What stays the same while some lanes run."""

    seed: Any
    replica: Any  # [lanes]
    agent: Agent  # each leaf has a row for each lane
    env: Environment


class Carry(NamedTuple):
    run: Run
    regret: Array  # [points], each summed over a stride of rounds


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
    compiled = partial(_compile, jax.config.values["jax_default_device"], structure, tuple(leaves))
    width = max(1, hardware.device_memory() // footprint.peak)
    if lanes.on_cpu():
        if footprint.suits_one_kernel:
            fitting = _NATIVE_CHUNK_BYTES // (footprint.world + footprint.agent)
            if program := compiled(_Plan(spec, stride, max(1, min(_NATIVE_LANES, fitting)), True)):
                return program
        cached = _VMAP_CACHE_BYTES // (footprint.agent + footprint.round)
        width = max(1, min(width, cached, _VMAP_LANES))
    chunks = -(-share // width)
    while True:
        program = compiled(_Plan(spec, stride, -(-share // chunks), native=False))
        assert program is not None
        if program.width == 1 or program.memory <= hardware.device_memory():
            return program
        chunks *= 2


class _Plan(NamedTuple):
    """Native lanes run in turn, and the others under vmap."""

    spec: Spec
    stride: int
    width: int
    native: bool

    def start(self, chunk: Chunk) -> Carry:
        def lane(key: Array, agent: Agent) -> Carry:
            assert self.spec.horizon is not None
            regret = jnp.zeros(-(-self.spec.horizon // self.stride), jnp.float32)
            return Carry(begin(key, agent, chunk.env, self.spec), regret)

        return self._each(lane, chunk)

    def advance(self, chunk: Chunk, carry: Carry, used: Array, first: Array, end: Array) -> Carry:
        def lane(key: Array, agent: Agent, carry: Carry, in_use: Array) -> Carry:
            if not self.native:
                return self._play(key, agent, chunk.env, carry, first, end)
            last = jnp.where(in_use, end, first)
            return lanes.as_one_kernel(self._play, key, agent, chunk.env, carry, first, last)

        return self._each(lane, chunk, carry, jnp.arange(self.width) < used)

    def _each(self, lane: Callable[..., Carry], chunk: Chunk, *more: Any) -> Carry:
        seed = jax.random.key(chunk.seed, impl="threefry2x32")
        rows = jax.vmap(partial(jax.random.fold_in, seed))(chunk.replica), chunk.agent, *more
        if self.native and self.width > 1:
            return lax.map(lambda row: lane(*row), rows)
        return lanes.map_over(lane, *rows)

    def _play(
        self, key: Array, agent: Agent, env: Environment, carry: Carry, first: Array, end: Array
    ) -> Carry:
        def record(index: Array, carry: Carry) -> Carry:
            run, (_, truth) = play_round(key, agent, env, self.spec, carry.run, index)
            return Carry(run, tally(carry.regret, index[None] // self.stride, truth.regret.sum()))

        return lax.fori_loop(first, end, record, carry)


@lru_cache(maxsize=64)
def _compile(device: Any, structure: Any, leaves: tuple, plan: _Plan) -> Program | None:
    """None if a native kernel is ruled out. `device` is only part of the cache's key."""
    shape = jax.ShapeDtypeStruct
    agent, env = jax.tree.unflatten(structure, leaves)
    agents = jax.tree.map(lambda leaf: shape((plan.width, *leaf.shape), leaf.dtype), agent)
    chunk = Chunk(shape((), jnp.uint32), shape((plan.width,), jnp.uint32), agents, env)
    start, count = jax.jit(plan.start).lower(chunk), shape((), jnp.int32)
    with ThreadPoolExecutor(1) as pool:
        started = pool.submit(start.compile)
        carry = jax.eval_shape(plan.start, chunk)
        lowered = jax.jit(plan.advance, donate_argnums=1).lower(chunk, carry, count, count, count)
        advance = _as_native(lowered) if plan.native else lowered.compile()
    if advance is None:
        return None
    scratch = getattr(advance.memory_analysis(), "temp_size_in_bytes", 0)
    return Program(started.result(), advance, plan.width, hardware.size_of(carry) + scratch)


def _as_native(lowered: jax.stages.Lowered) -> jax.stages.Compiled | None:
    if _NOT_NATIVE.search(lowered.as_text()):
        return None
    try:
        return lowered.compile(_NATIVE_OPTIONS)
    except jax.errors.JaxRuntimeError:  # what a native kernel supports varies between versions
        return None
