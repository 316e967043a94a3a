"""One agent in one environment: the pure loop that everything else runs."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core import draws, lanes
from jaxbandit.core.protocols import Agent, Environment
from jaxbandit.core.records import Context, Info, Spec, Truth
from jaxbandit.core.settings import LARGEST_WHOLE, SettingError, check_whole
from jaxbandit.simulation import contract, hardware


class Rollout(NamedTuple):
    """What happened in one run."""

    regret: Array  # [horizon] cumulative; NaN from the first illegal choice or invalid outcome on
    arm: Array  # [horizon, batch] the chosen slots
    reward: Array  # [horizon, batch] whether or not it was ever shown
    delay: Array  # [horizon, batch]
    info: Info  # summed over the run
    state: Any  # the agent's, at the end


class Run(NamedTuple):
    """A run between two rounds."""

    world: Any
    agent: Any
    info: Info


class Footprint(NamedTuple):
    """The bytes in one replica's states, and in one round's requests."""

    world: int
    agent: int
    round: int

    @property
    def peak(self) -> int:
        """An estimate that allows for working copies."""
        return 2 * self.world + 8 * (self.agent + self.round)

    @property
    def suits_one_kernel(self) -> bool:
        """Larger rounds gain more from BLAS than they lose between kernels."""
        return lanes.on_cpu() and self.round <= 16_000

    @staticmethod
    def require(needed: int) -> None:
        advice = "Lower the horizon, the batch, the arms or the features, or set a window."
        hardware.require_memory(needed, hardware.device_memory(), "one replica", advice)


def simulate(key: Array, agent: Agent, env: Environment, horizon: int, batch: int = 1) -> Rollout:
    """Play `horizon` rounds of `batch` requests. Pure, so it goes inside jit, scan or vmap.

    The same key gives every agent the same requests, luck and delays.
    """
    if isinstance(key, int):
        raise SettingError(f"key must be a JAX key, such as jax.random.key({key}), not a seed")
    return _simulate(key, agent, env, checked_spec([agent], env, horizon, batch))


def checked_spec(agents: list[Agent], env: Environment, horizon: int, batch: int) -> Spec:
    """The environment's spec for a run, or an error that says why there can be no such run."""
    contract.check_player(env, "environment", "observe")
    for agent in agents:
        contract.check_player(agent, "agent", "select")
    horizon, batch = check_whole("horizon", horizon), check_whole("batch", batch)
    if horizon * batch >= LARGEST_WHOLE:
        raise SettingError(
            f"horizon x batch must be below {LARGEST_WHOLE:,} decisions, not {horizon * batch:,}"
        )
    return env.spec(horizon, batch)


def checked_footprint(
    agent: Agent, env: Environment, spec: Spec, in_place: bool = False
) -> Footprint:
    """Measure a run from its shapes alone, and refuse it if one replica cannot fit.

    A run that is advanced `in_place` holds its world only once.
    """

    def parts(agent: Agent, env: Environment) -> tuple:
        run = begin(jax.random.key(0), agent, env, spec)
        return run.world, run.agent, env.observe(jax.random.key(0), run.world)

    footprint = Footprint(*map(hardware.size_of, jax.eval_shape(parts, agent, env)))
    footprint.require(footprint.peak - in_place * footprint.world)
    return footprint


@jax.jit
def _simulate(key: Array, agent: Agent, env: Environment, spec: Spec) -> Rollout:
    def play(run: Run) -> tuple[Run, tuple[Array, Truth]]:
        rounds = jnp.arange(spec.horizon, dtype=jnp.int32)
        return lax.scan(lambda run, i: play_round(key, agent, env, spec, run, i), run, rounds)

    # The caller may vmap this, which only the newer XLA can be trusted to notice and fall back on.
    suits = checked_footprint(agent, env, spec).suits_one_kernel
    native = suits and jax.__version_info__ >= (0, 12)
    start = begin(key, agent, env, spec)
    end, played = lanes.as_one_kernel(play, start) if native else play(start)
    arms, truth = played
    regret = jnp.cumsum(truth.regret.sum(axis=1))
    return Rollout(regret, arms, truth.reward, truth.delay, end.info, end.agent)


def begin(key: Array, agent: Agent, env: Environment, spec: Spec) -> Run:
    """The run before its first round."""
    world_key, agent_key = jax.random.split(jax.random.fold_in(key, LARGEST_WHOLE))
    nothing = jax.tree.map(jnp.int32, Info())
    return Run(env.init(world_key, spec), agent.init(agent_key, spec), nothing)


def play_round(
    key: Array, agent: Agent, env: Environment, spec: Spec, run: Run, index: Array
) -> tuple[Run, tuple[Array, Truth]]:
    """Round `index`. Its draws depend on the run's key and on `index` alone."""
    keys = draws.split(jax.random.fold_in(key, index), 3 + spec.batch)
    observe_key, step_key, update_key, select_keys = *keys[:3], keys[3:]

    def select(key: Array, context: Context) -> tuple[Array, Array]:
        decision = agent.select(key, run.agent, context)
        return contract.arm_of(agent, decision), contract.is_unscored(agent, decision)

    contexts = env.observe(observe_key, run.world)
    arms, unscored = lanes.map_over(select, select_keys, contexts)
    world, feedback, truth = env.step(step_key, run.world, contexts, arms)
    state, info = contract.state_and_info(
        agent, run.agent, agent.update(update_key, run.agent, feedback)
    )

    legal = (contexts.mask & (arms[:, None] == jnp.arange(spec.arms)[None])).any(axis=1)
    valid = (truth.delay >= 0) & jnp.isfinite(truth.regret)
    truth = truth._replace(regret=jnp.where(legal & valid, truth.regret, jnp.nan))
    info = info._replace(illegal=(~legal).sum(), invalid=(~valid).sum(), unscored=unscored.sum())
    totals = jax.tree.map(lambda total, count: total + jnp.int32(count), run.info, info)
    return Run(world, state, totals), (arms, truth)
