import jax
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.envs import Campaign
from tests.plain import random_feedback

KEYS = jax.random.split(jax.random.key(3), 2000)


def test_delays_are_the_weibull_law_given_the_window():
    _, seen, truth = random_feedback(Campaign(rate=1, spread=0), 60, batch=500)
    cdf = -np.expm1(-((np.arange(1, 32) / 5) ** 0.8))
    observed = np.bincount(truth.delay.ravel()).cumsum() / truth.delay.size
    np.testing.assert_allclose(observed, cdf / cdf[-1], atol=0.025)
    due = np.arange(60)[:, None] + truth.delay < 60
    assert seen.arrived.valid.sum() == due.sum()


def test_rates_are_log_normal_and_regret_is_the_gap_to_the_best():
    env = Campaign(rate=0.1, spread=0.5)

    def regret_and_reward(key):
        state = env.init(key, env.spec(2, 64))
        truth = env.step(key, state, env.observe(key, state), np.arange(64) % 8)[2]
        return truth.regret[:8], truth.reward.mean()

    regret, reward = jax.jit(jax.vmap(regret_and_reward))(KEYS)
    rates = 0.1 * np.exp(0.5 * np.random.default_rng(0).normal(size=(100_000, 8)))
    assert reward.mean() == pytest.approx(rates.mean(), rel=0.04)
    assert regret.mean() == pytest.approx(rates.max(axis=1).mean() - rates.mean(), rel=0.05)
    assert (regret.min(axis=1) == 0).all()


def test_the_oldest_arm_is_replaced_and_a_retired_one_still_converts():
    env = Campaign(arms=3, rate=1, spread=0, rotate=2, delay=jb.envs.Fixed(5))
    contexts, seen, _ = random_feedback(env, 9)
    assert contexts.arm_id[::2, 0].tolist() == [
        [0, 1, 2],
        [3, 1, 2],
        [3, 4, 2],
        [3, 4, 5],
        [6, 4, 5],
    ]
    assert seen.arrived.arm_id[seen.arrived.valid].tolist() == [0, 0, 3, 3]
    assert contexts.arm_id.max() < env.spec(9, 1).arm_ids


def test_rates_change_only_when_asked():
    def moves(**settings):
        regret = random_feedback(Campaign(arms=50, **settings), 12)[2].regret[:, 0]
        return np.flatnonzero(np.diff(regret)).tolist()

    assert moves() == []
    assert moves(change=5) == [4, 9]
    assert moves(drift=0.1) == list(range(11))


def test_users_differ_in_their_best_arm():
    regret = random_feedback(Campaign(arms=2, spread=0, features=2), 1, batch=1000)[2].regret
    assert (regret == 0).mean() == pytest.approx(0.5, abs=0.06)
