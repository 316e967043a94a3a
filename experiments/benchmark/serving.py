"""Choosing and learning from a Python loop, with NumPy arrays in and out and no delays.

Each arm has its own linear model of the request's features, which all the peers offer.
"""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb
from experiments.benchmark.timing import row, timed

Round = Callable[[np.ndarray, np.ndarray], Any]  # takes features, and each request's reward


def _jaxbandit(arms: int, dim: int, batch: int) -> Round:
    agent, key = jb.agents.ConversionTS(), jax.random.key(0)
    state = jax.jit(agent.init)(key, jb.Spec(arms, shared_dim=dim, batch=batch))
    ticks = map(np.int32, count())

    @jax.jit
    def choose(state, tick, x):
        def one(key, shared):
            request = jb.Context(
                shared, jnp.zeros((arms, 0)), jnp.ones(arms, bool), jnp.arange(arms)
            )
            return agent.select(key, state, request).arm

        return jax.vmap(one)(jax.random.split(jax.random.fold_in(key, 2 * tick), batch), x)

    @partial(jax.jit, donate_argnums=0)
    def learn(state, tick, x, chosen, y):
        ids = tick * batch + jnp.arange(batch)
        played = jb.Plays(ids >= 0, ids, 0 * ids + tick, chosen, x, x[:, :0])
        feedback = jb.Feedback(played, played._replace(valid=y > 0), y, 0 * ids, tick + 1)
        return agent.update(jax.random.fold_in(key, 2 * tick + 1), state, feedback)[0]

    def play(x: np.ndarray, y: np.ndarray) -> Any:
        nonlocal state
        tick = next(ticks)
        state = learn(state, tick, x, np.asarray(choose(state, tick, x)), y)
        return state

    return play


def _vowpal_wabbit(arms: int, dim: int, batch: int) -> Round:
    from vowpalwabbit import Workspace

    model, rng = Workspace(f"--cb_explore {arms} --quiet"), np.random.default_rng(0)
    form = "| " + " ".join(f"{i}:{{:.4f}}" for i in range(dim))

    def play(x: np.ndarray, y: np.ndarray) -> None:
        lines = [form.format(*features) for features in x.tolist()]
        shares = np.array([model.predict(line) for line in lines])
        chosen = (shares.cumsum(axis=1)[:, :-1] < rng.random((batch, 1))).sum(axis=1)
        for line, arm, share, reward in zip(
            lines, chosen.tolist(), shares, y.tolist(), strict=True
        ):
            model.learn(f"{arm + 1}:{-reward}:{share[arm]} {line}")

    return play


def _bayesianbandits(arms: int, dim: int, batch: int) -> Round:
    from bayesianbandits import Arm, ContextualAgent, NormalRegressor, ThompsonSampling

    each = [Arm(arm, learner=NormalRegressor(1, 1)) for arm in range(arms)]
    agent = ContextualAgent(each, ThompsonSampling())

    def play(x: np.ndarray, y: np.ndarray) -> None:
        x = x.astype(float)
        chosen = np.array(agent.pull(x))
        for arm in np.unique(chosen):
            agent.select_for_update(arm).update(x[chosen == arm], y[chosen == arm].astype(float))

    return play


def _mabwiser(arms: int, dim: int, batch: int) -> Round:
    from mabwiser.mab import MAB, LearningPolicy

    agent = MAB(list(range(arms)), LearningPolicy.LinTS())
    agent.fit([0], [0], np.zeros((1, dim)))
    return lambda x, y: agent.partial_fit(np.atleast_1d(agent.predict(x)), y, x)


_PEERS = {
    "Vowpal Wabbit": _vowpal_wabbit,
    "bayesianbandits": _bayesianbandits,
    "MABWiser": _mabwiser,
}
_SIZES = [(8, 5, 1, 400), (8, 5, 1000, 8), (2, 200, 256, 4), (200, 20, 256, 2), (2000, 2, 256, 2)]


def _play(play: Round, x: np.ndarray, y: np.ndarray) -> Any:
    return list(map(play, x, y))[-1]


def choose_and_learn() -> None:
    rng = np.random.default_rng(0)
    for arms, dim, batch, rounds in _SIZES:
        x = rng.standard_normal((rounds, batch, dim), np.float32)
        y = (rng.random((rounds, batch)) < 0.05).astype(np.float32)
        ours, *theirs = (
            timed(partial(_play, make(arms, dim, batch), x, y), 3)[1]
            for make in (_jaxbandit, *_PEERS.values())
        )
        peers = {name: t.warm / y.size for name, t in zip(_PEERS, theirs, strict=True)}
        job = f"Choose and learn from Python, K={arms:,}, d={dim}, batch {batch:,}"
        row(job, ours.per(y.size), peers)


def one_select() -> None:
    agent, env, key = jb.agents.ConversionTS(), jb.envs.Logistic(), jax.random.key(0)
    spec = env.spec(10, 1)
    request = jax.tree.map(lambda a: a[0], env.observe(key, env.init(key, spec)))
    state = agent.init(key, spec)
    for job, select in [
        ("One jitted `select` from Python", lambda *given: agent.select(*given).arm),
        ("the same with its propensity", lambda *given: agent.select(*given).propensity),
    ]:
        row(job, timed(partial(jax.jit(select), key, state, request), repeats=5000)[1])
