"""Compiles a run for a chunk of lanes. Each device takes an equal share of them."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from threading import Lock
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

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
    in_use: Any  # [lanes]; the others only fill the chunk
    agent: Agent  # each leaf has a row for each lane
    env: Environment


class Carry(NamedTuple):
    run: Run
    regret: Array  # [points], each summed over a stride of rounds


class Program(NamedTuple):
    start: Any  # chunk -> carry
    advance: Any  # (chunk, carry, first round, end round) -> carry
    width: int  # lanes on each device
    devices: int
    memory: int  # bytes that a chunk takes on each device
    carry: Carry  # its shapes
    by_lane: NamedSharding
    whole: NamedSharding


def drafts(
    agent: Agent, env: Environment, spec: Spec, stride: int, footprint: Footprint, share: int
) -> Iterator["Draft"]:
    """Programs for a worker that has `share` lanes to run on each device, the fastest first.

    They record regret summed over `stride` rounds at a time. Equal shapes reuse a draft.
    """
    leaves, structure = jax.tree.flatten(jax.eval_shape(lambda *given: given, agent, env))
    draft = partial(_draft, hardware.devices(), structure, tuple(leaves))
    width = max(1, hardware.device_memory() // footprint.peak)
    if lanes.on_cpu():
        if footprint.suits_one_kernel:
            fitting = _NATIVE_CHUNK_BYTES // (footprint.world + footprint.agent)
            native = draft(_Plan(spec, stride, max(1, min(_NATIVE_LANES, fitting)), native=True))
            if native.is_possible:
                yield native
        cached = _VMAP_CACHE_BYTES // (footprint.agent + footprint.round)
        width = max(1, min(width, cached, _VMAP_LANES))
    chunks = -(-share // width)
    while True:
        yield draft(_Plan(spec, stride, -(-share // chunks), native=False))
        chunks *= 2


def first_that_fits(drafts: Iterator["Draft"]) -> Program:
    return next(
        program
        for program in map(Draft.compile, drafts)
        if program and (program.width == 1 or program.memory <= hardware.device_memory())
    )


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

    def advance(self, chunk: Chunk, carry: Carry, first: Array, end: Array) -> Carry:
        def lane(key: Array, agent: Agent, carry: Carry, in_use: Array) -> Carry:
            if not self.native:
                return self._play(key, agent, chunk.env, carry, first, end)
            last = jnp.where(in_use, end, first)
            return lanes.as_one_kernel(self._play, key, agent, chunk.env, carry, first, last)

        return self._each(lane, chunk, carry, chunk.in_use)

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


class Draft:
    """A traced program. Compiling it needs no more Python, so several can compile at once."""

    def __init__(self, devices: tuple, structure: Any, leaves: tuple, plan: _Plan) -> None:
        mesh, split, same = Mesh(np.array(devices), ("lanes",)), P("lanes"), P()
        by_lane, whole = NamedSharding(mesh, split), NamedSharding(mesh, same)
        start: Any = plan.start
        advance: Any = plan.advance
        if len(devices) > 1:
            layout: Any = Chunk(same, split, split, split, same)  # type: ignore[arg-type]
            sharded = partial(jax.shard_map, mesh=mesh, out_specs=split, check_vma=False)
            start = sharded(start, in_specs=(layout,))
            advance = sharded(advance, in_specs=(layout, split, same, same))

        def rows(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(
                (len(devices) * plan.width, *shape), dtype, sharding=by_lane
            )

        one = partial(jax.ShapeDtypeStruct, sharding=whole)
        agent, env = jax.tree.unflatten(structure, leaves)
        agents = jax.tree.map(lambda leaf: rows(leaf.shape, leaf.dtype), agent)
        env = jax.tree.map(lambda leaf: one(leaf.shape, leaf.dtype), env)
        chunk = Chunk(one((), jnp.uint32), rows((), jnp.uint32), rows((), bool), agents, env)
        start, count = jax.jit(start, out_shardings=by_lane).lower(chunk), one((), jnp.int32)
        carry = jax.tree.map(lambda leaf: rows(leaf.shape[1:], leaf.dtype), start.out_info)
        advance = jax.jit(advance, out_shardings=by_lane, donate_argnums=1)
        advance = advance.lower(chunk, carry, count, count)

        self.is_possible = not (plan.native and _NOT_NATIVE.search(advance.as_text()))
        self._native, self._lowered, self._lock = plan.native, (start, advance), Lock()
        memory = hardware.size_of(carry) // len(devices)
        self._program = Program(None, None, plan.width, len(devices), memory, carry, by_lane, whole)

    def compile(self) -> Program | None:
        """None if there can be no native kernel after all."""
        with self._lock:
            try:
                if self.is_possible and self._program.advance is None:
                    self._program, self._lowered = self._compiled(), (None, None)
            except jax.errors.JaxRuntimeError:
                if not self._native:
                    raise
                self.is_possible = False  # what a native kernel supports varies between versions
        return self._program if self.is_possible else None

    def _compiled(self) -> Program:
        # Processes compile at their own pace, so none may wait for another's share of the tuning.
        options = {"xla_gpu_shard_autotuning": False} if jax.process_count() > 1 else {}
        with ThreadPoolExecutor(1) as pool:
            start = pool.submit(self._lowered[0].compile, options)
            advance = self._lowered[1].compile(_NATIVE_OPTIONS if self._native else options)
        memory = self._program.memory + getattr(advance.memory_analysis(), "temp_size_in_bytes", 0)
        return self._program._replace(start=start.result(), advance=advance, memory=memory)


_draft = lru_cache(maxsize=64)(Draft)
