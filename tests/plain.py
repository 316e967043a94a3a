"""The maths again in plain float64 NumPy, and small helpers, for tests to compare against."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb


def kaplan_meier(time, event, weight, at):
    knots = np.unique(time[event])
    events = np.array([weight[event & (time == u)].sum() for u in knots])
    at_risk = np.array([weight[time >= u].sum() for u in knots])
    survival = np.cumprod(1 - events / np.maximum(at_risk, 1e-300))
    return np.append(1, survival)[np.searchsorted(knots, at, side="right")]


def em(x, time, converted, weight, tolerance=1e-3, limit=200, check_every=1):
    """Theta, S at each row's time, and the iterations."""
    root = np.sqrt(weight)

    def maximise(label, mass):
        theta = np.linalg.lstsq(x * root[:, None], label * root, rcond=None)[0]
        return theta, (x @ theta).clip(0, 1), kaplan_meier(time, converted, weight * mass, time)

    theta, p, s = maximise(converted, 1)
    for iteration in range(1, limit + 1):
        w = np.where(converted, 1, p * s / np.maximum(1 - p + p * s, 1e-300))
        before = p * (1 - s)
        theta, p, s = maximise(w, w)
        moved = np.abs(p * (1 - s) - before)[weight > 0].max()
        if moved < tolerance and iteration % check_every == 0:
            break
    return theta, s, iteration


def conversion_log(seed, rows, dim=5, mean_delay=100, rate=0.8):
    """One decision a tick, oldest first: features, time and whether each has converted."""
    rng = np.random.default_rng(seed)
    x = rng.random((rows, dim))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    delay, age = rng.geometric(1 / mean_delay, rows) - 1, np.arange(rows)[::-1]
    converted = (rng.random(rows) < rate * x.sum(axis=1) / dim**0.5) & (delay <= age)
    return x, np.where(converted, delay, age), converted


def context(features, mask=None):
    arms = len(features)
    mask = jnp.ones(arms, bool) if mask is None else jnp.asarray(mask)
    return jb.Context(jnp.zeros(0), jnp.asarray(features, jnp.float32), mask, jnp.arange(arms))


def feedback(clock, played=(), arrived=(), dim=2, slots=3):
    """`played` holds (id, time, features); `arrived` holds those and the delay."""

    def column(rows, index, empty, dtype):
        return jnp.array([row[index] for row in rows] + [empty] * (slots - len(rows)), dtype)

    def plays(rows):
        return jb.Plays(
            valid=jnp.arange(slots) < len(rows),
            id=column(rows, 0, 0, jnp.int32),
            time=column(rows, 1, 0, jnp.int32),
            arm_id=jnp.zeros(slots, jnp.int32),
            shared=jnp.zeros((slots, 0)),
            features=column(rows, 2, [0] * dim, jnp.float32),
        )

    delay = column(arrived, 3, 0, jnp.int32)
    return jb.Feedback(plays(played), plays(arrived), jnp.ones(slots), delay, jnp.int32(clock))


def random_feedback(env, horizon, batch=1, seed=0):
    """Every round's contexts, feedback and truth when the first arm is always played."""

    def step(state, key):
        keys = jax.random.split(key)
        contexts = env.observe(keys[1], state)
        state, seen, truth = env.step(keys[0], state, contexts, jnp.zeros(batch, jnp.int32))
        return state, (contexts, seen, truth)

    keys = jax.random.split(jax.random.key(seed), horizon + 1)
    start = env.init(keys[0], env.spec(horizon, batch))
    return jax.device_get(jax.lax.scan(step, start, keys[1:])[1])


def learn(agent, spec, rounds):
    """The agent's state after a stack of feedback, and each round's info."""
    keys = jax.random.split(jax.random.key(1), len(rounds.clock))
    start = agent.init(keys[0], spec)
    return jax.lax.scan(lambda state, x: agent.update(x[0], state, x[1]), start, (keys, rounds))
