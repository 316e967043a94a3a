"""Choosing and learning from a Python loop, with NumPy arrays in and out and no delays.

Each arm has its own linear model of the request's features, which all the peers offer.
"""

import time
from collections.abc import Callable
from functools import cache, partial
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb
from experiments.benchmark.timing import Timing, row, timed

Round = Callable[[np.ndarray, np.ndarray], Any]  # takes features, and each request's reward


@cache
def _programs(arms: int, batch: int) -> tuple[Callable, Callable]:
    agent, key = jb.agents.ConversionTS(), jax.random.key(0)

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

    return choose, learn


_init = jax.jit(jb.agents.ConversionTS().init)


def _jaxbandit(arms: int, dim: int, batch: int, programs: Callable = _programs) -> Round:
    state = _init(jax.random.key(0), jb.Spec(arms, shared_dim=dim, batch=batch, arm_ids=arms))
    (choose, learn), ticks = programs(arms, batch), map(np.int32, count())

    def play(x: np.ndarray, y: np.ndarray) -> Any:
        nonlocal state
        tick = next(ticks)
        state = learn(state, tick, x, np.asarray(choose(state, tick, x)), y)
        return state

    return play


@cache
def _empty_programs(arms: int, batch: int) -> tuple[Callable, Callable]:
    """They take and give the same arrays, and do nothing."""
    jit = partial(jax.jit, keep_unused=True)
    return jit(lambda state, tick, x: jnp.full(batch, tick)), jit(
        lambda state, *_: jax.tree.map(jnp.copy, state), donate_argnums=0
    )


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
# arms, features, batch, and the rounds that we play and that a peer does
_SIZES = [
    (8, 5, 1, 10_000, 1000),
    (8, 5, 1000, 1000, 24),
    (2, 200, 256, 1000, 12),
    (200, 20, 256, 1000, 6),
    (2000, 2, 256, 100, 6),
]


def _a_decision(new: Callable[[], Round], dim: int, batch: int, rounds: int) -> Timing:
    """The mean over the first rounds of a new agent. An earlier one did the compiling."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((min(rounds, 100), batch, dim), np.float32)
    y = (rng.random(x.shape[:2]) < 0.05).astype(np.float32)
    compile = timed(lambda: new()(x[0], y[0]), repeats=1)[1].compile
    play, began = new(), time.perf_counter()
    for number in range(rounds):
        state = play(x[number % len(x)], y[number % len(x)])
    jax.block_until_ready(state)
    return Timing((time.perf_counter() - began) / (rounds * batch), compile)


def choose_and_learn() -> None:
    """Our refits grow sparser, so we play for long. A peer's rounds all cost the same."""
    for arms, dim, batch, ours, theirs in _SIZES:

        def measured(make: Callable, rounds: int, sizes: tuple = (arms, dim, batch)) -> Timing:
            return _a_decision(partial(make, *sizes), *sizes[1:], rounds)

        peers = {name: measured(make, theirs).warm for name, make in _PEERS.items()}
        job = f"Choose and learn from Python, K={arms:,}, d={dim}, batch {batch:,}"
        row(f"{job}, {ours:,} rounds", measured(_jaxbandit, ours), peers)
        if batch == 1:
            empty = measured(partial(_jaxbandit, programs=_empty_programs), ours)
            row("its two calls of JAX, with nothing in them", Timing(empty.warm))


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
