"""Vowpal Wabbit and bayesianbandits as players of our environments, on the same draws."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import bayesianbandits
import jax
import jax.numpy as jnp
import numpy as np
import vowpalwabbit

import jaxbandit as jb
from jaxbandit.simulation.rollout import begin, play_round


@jb.pytree
class _Stubborn:
    """Always plays one slot, and keeps the last round's plays as its state."""

    slot: Any
    plays: jb.Plays

    def init(self, key, spec):
        return self.plays

    def select(self, key, state, context):
        return jb.Decision(self.slot)

    def update(self, key, state, feedback):
        return feedback.played, jb.Info()


@partial(jax.jit, static_argnums=(2, 3))
def _every_outcome(key, env, horizon, batch):
    spec = env.spec(horizon, batch)
    ids, rows = jnp.zeros(batch, jnp.int32), partial(jnp.zeros, dtype=jnp.float32)
    blank = jb.Plays(
        ids > 0, ids, ids, ids, rows((batch, spec.shared_dim)), rows((batch, spec.arm_dim))
    )

    def play(slot):
        def step(run, index):
            run, (_, truth) = play_round(key, agent, env, spec, run, index)
            return run, (run.agent, truth)

        agent = _Stubborn(slot, blank)
        return jax.lax.scan(step, begin(key, agent, env, spec), jnp.arange(horizon))[1]

    return jax.tree.map(lambda a: jnp.moveaxis(a, 0, 2), jax.lax.map(play, jnp.arange(spec.arms)))


class Replay:
    """One replica of a sweep as tables of [round, request, slot]. No choice changes our worlds."""

    def __init__(self, env: jb.Environment, horizon: int, batch: int, seed: int, replica: int):
        key = jax.random.fold_in(jax.random.key(seed), replica)
        self.plays, self.truth = jax.device_get(_every_outcome(key, env, horizon, batch))
        self.spec, self.rate = env.spec(horizon, batch), float(self.truth.reward.mean())

    def alike(self, requests: np.ndarray) -> np.ndarray:
        """Without features a round's requests are all the same, which saves the peers work."""
        return requests if self.spec.dim else requests - requests % self.spec.batch

    def rows(self, requests: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """A constant and the features; arms with ids also get a block of their own."""
        at = *np.divmod(requests, self.spec.batch), slots
        x = np.c_[np.ones(len(slots)), self.plays.shared[at], self.plays.features[at]]
        if self.spec.arm_dim:
            return x
        own = np.eye(self.spec.arm_ids)[self.plays.arm_id[at]]
        return np.c_[x, (own[:, :, None] * x[:, None]).reshape(len(x), -1)]

    @cached_property
    def lines(self) -> Callable[[int], list[str]]:
        """A request in Vowpal Wabbit's format: a line for each slot."""

        def line(arm_id: int, shared: np.ndarray, features: np.ndarray) -> str:
            if self.spec.arm_dim:
                return "|x " + " ".join(f"{i}:{v:.4f}" for i, v in enumerate(features) if v)
            return f"|arm{arm_id} one " + " ".join(f"{i}:{v:.4f}" for i, v in enumerate(shared))

        tables = self.plays.arm_id, self.plays.shared, self.plays.features
        tables = [table.reshape(self.spec.capacity, *table.shape[2:]) for table in tables]
        requests = np.unique(self.alike(np.arange(self.spec.capacity)))
        return {r: list(map(line, *(t[r].tolist() for t in tables))) for r in requests}.get


class Wabbit:
    def __init__(self, world: Replay, rng: np.random.Generator, options: str):
        self.world, self.rng = world, rng
        self.vw = vowpalwabbit.Workspace(f"--cb_explore_adf --quiet {options}")
        self.propensity = np.ones(world.spec.capacity)

    def choose(self, requests: np.ndarray) -> np.ndarray:
        kinds, kind = np.unique(self.world.alike(requests), return_inverse=True)
        shares = np.array([self.vw.predict(self.world.lines(request)) for request in kinds])[kind]
        below = shares.cumsum(axis=1)
        slots = (below < self.rng.random((len(requests), 1)) * below[:, -1:]).sum(axis=1)
        self.propensity[requests] = shares[np.arange(len(slots)), slots]
        return slots

    def learn(self, requests: np.ndarray, slots: np.ndarray, labels: np.ndarray) -> None:
        events = self.world.alike(requests), slots, labels, self.propensity[requests]
        parsed = {}
        for event in zip(*(column.tolist() for column in events), strict=True):
            if event not in parsed:
                request, slot, label, propensity = event
                lines = list(self.world.lines(request))
                lines[slot] = f"0:{-label}:{min(propensity, 1)} {lines[slot]}"
                parsed[event] = self.vw.parse(lines)
            self.vw.learn(parsed[event])
        for example in parsed.values():
            self.vw.finish_example(example)


class Bayesian:
    """Thompson sampling. The normal model is told the world's mean rate, to scale it by.

    `sureness` multiplies both precisions. Old data fade over the share `memory` of the run.
    """

    def __init__(
        self,
        world: Replay,
        rng: np.random.Generator,
        model: str,
        sureness: float,
        memory: float = math.inf,
    ):
        self.world, self.memory, rate = world, memory * world.spec.capacity, world.rate
        if model == "logistic":
            self.model = bayesianbandits.BayesianGLM(sureness, random_state=rng)
        else:
            alpha, beta = sureness / rate**2, sureness / (rate * (1 - rate))
            self.model = bayesianbandits.NormalRegressor(alpha, beta, random_state=rng)

    def choose(self, requests: np.ndarray) -> np.ndarray:
        arms, kinds = self.world.spec.arms, np.unique(self.world.alike(requests))
        rows = self.world.rows(np.repeat(kinds, arms), np.tile(np.arange(arms), len(kinds)))
        draws = self.model.sample(rows, len(requests)).reshape(len(requests), len(kinds), arms)
        return draws[np.arange(len(requests)), np.arange(len(requests)) % len(kinds)].argmax(axis=1)

    def learn(self, requests: np.ndarray, slots: np.ndarray, labels: np.ndarray) -> None:
        self.model.partial_fit(self.world.rows(requests, slots), labels)
        if self.memory < math.inf:
            kept = math.exp(-len(labels) / self.memory)
            self.model.decay(bayesianbandits.StabilizedForgetting(kept))


_SQUARECB = "--squarecb --gamma_scale {} -l {}"
LIBRARIES = {
    "Vowpal Wabbit": (
        Wabbit,
        [(_SQUARECB.format(g, rate),) for g in (10, 100, 1000) for rate in (0.003, 0.03, 0.5)]
        + [(f"--bag 8 -l {rate}",) for rate in (0.003, 0.03, 0.5)]
        + [("--epsilon 0.02 -l 0.01",), ("--epsilon 0.02",)],
    ),
    "bayesianbandits": (
        Bayesian,
        [("normal", 1), ("normal", 4), ("normal", 16), ("normal", 4, 0.2), ("logistic", 1)],
    ),
}


class Setting(NamedTuple):
    player: type
    options: tuple
    wait: int | None  # without one, a decision is a 0 at once, and its conversion a 1 on arrival

    def __str__(self) -> str:
        feed = "naive" if self.wait is None else f"wait {self.wait}"
        return f"{' '.join(map(str, self.options))}, {feed}"


def regret(world: Replay, setting: Setting) -> float:
    rng, (horizon, batch) = np.random.default_rng(0), world.truth.regret.shape[:2]
    player, wait = setting.player(world, rng, *setting.options), setting.wait
    slots, due, total = np.zeros(horizon * batch, int), [[] for _ in range(horizon)], 0.0
    for now in range(horizon):
        requests = np.arange(now * batch, (now + 1) * batch)
        slots[requests] = player.choose(requests)
        loss, reward, delay = (
            table[now, np.arange(batch), slots[requests]] for table in world.truth
        )
        total += loss.sum(dtype=float)
        if now + (wait or 0) < horizon:
            labels = 0 * reward if wait is None else reward * (delay <= wait)
            due[now + (wait or 0)].append((requests, labels))
        if wait is None:
            for index in np.flatnonzero((reward > 0) & (delay < horizon - now)):
                due[now + delay[index]].append((requests[[index]], reward[[index]]))
        if due[now]:
            taught, labels = map(np.concatenate, zip(*due[now], strict=True))
            order = rng.permutation(len(taught))
            player.learn(taught[order], slots[taught[order]], labels[order].astype(float))
    return total
