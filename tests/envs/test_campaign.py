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


def test_arms_have_the_rates_and_delay_laws_that_they_are_given():
    env = Campaign(rates=[0.5, 0.2, 0.1], delay=[jb.envs.Spike(14, 0.7, 1, 1), jb.envs.Fixed(3)])
    state, arms = env.init(KEYS[0], env.spec(2, 6000)), np.arange(6000) % 3
    truth = jax.jit(env.step)(KEYS[1], state, env.observe(KEYS[2], state), arms)[2]
    regret, reward, delay = (column.reshape(-1, 3) for column in truth)
    np.testing.assert_allclose(regret[0], [0, 0.3, 0.4], atol=1e-6)
    np.testing.assert_allclose(reward.mean(axis=0), [0.5, 0.2, 0.1], atol=0.03)
    np.testing.assert_allclose((delay == 14).mean(axis=0), [0.7, 0, 0.7], atol=0.04)
    assert (delay[:, 1] == 3).all()


def test_the_day_moves_all_rates_together():
    days = {"trend": -0.02, "season": 0.3, "season_ticks": 11, "weekend": 0.5}
    env = Campaign(rates=[0.1, 0.2], sale=2, sale_ticks=2, sale_every=9, **days)
    tick = np.arange(20)
    expected = 0.1 * np.exp(-0.02 * tick + 0.3 * np.sin(2 * np.pi * tick / 11))
    expected[[5, 6, 12, 13, 19]] /= 2
    expected[[7, 8, 16, 17]] *= 2
    np.testing.assert_allclose(random_feedback(env, 20)[2].regret[:, 0], expected, rtol=1e-4)


def test_an_outage_hides_the_conversions_that_happen_during_it():
    env = Campaign(rate=1, spread=0, delay=jb.envs.Fixed(2), outage_ticks=2, outage_every=6)
    _, seen, truth = random_feedback(env, 12)
    assert np.flatnonzero(seen.arrived.valid.any(axis=1)).tolist() == [2, 3, 6, 7, 8, 9]
    assert truth.reward.all()


def test_a_segment_is_a_rare_flag():
    env = Campaign(features=2, segment=0.05)
    flag, other = env.observe(KEYS[0], env.init(KEYS[1], env.spec(2, 8000))).shared.T
    assert set(flag.tolist()) == {0, 1}
    assert (flag.mean(), other.std()) == pytest.approx((0.05, 1), rel=0.15)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arms": 3, "rates": [0.1, 0.2]}, "2 rates for 3 arms"),
        ({"rates": [0.1, 2]}, "rates must be at most 1"),
        ({"arms": 1, "delay": [jb.envs.Fixed(1)] * 2}, "2 delay laws for 1 arms"),
        ({"delay": []}, "must be a delay law"),
        ({"segment": 0.1}, "set features"),
    ],
)
def test_settings_that_disagree_are_refused(settings, message):
    with pytest.raises(jb.SettingError, match=message):
        Campaign(**settings)


def test_random_campaigns_repeat_and_cover_the_ground():
    worlds = jb.envs.random_campaigns(150, seed=4)
    assert repr(worlds[:20]) == repr(jb.envs.random_campaigns(20, seed=4))
    assert repr(worlds[0]) != repr(jb.envs.random_campaigns(1, seed=5)[0])
    best = [world.env.rates.max() for world in worlds]
    assert 0.002 <= min(best) < 0.003 < 0.6 < max(best) <= 0.9
    assert {world.env.arms for world in worlds} == {2, 4, 8, 25, 100}
    assert len({world.family for world in worlds}) == 15
    assert len({jax.tree.structure(world.env) for world in worlds}) == 7
    assert all(w.changes == bool(w.env.change or w.env.drift or w.env.rotate) for w in worlds)
