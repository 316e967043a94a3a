from functools import partial

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxbandit as jb

BATCH = 40_000


@jax.jit
def one_round(env):
    keys = jax.random.split(jax.random.key(0), 3)
    state = env.init(keys[0], env.spec(1, BATCH))
    contexts = env.observe(keys[1], state)
    return state, contexts, env.step(keys[2], state, contexts, np.zeros(BATCH, np.int32))[2]


@pytest.mark.parametrize("delay_effect", [0, 1])
def test_rewards_delays_and_regret_follow_the_model(delay_effect):
    world = partial(jb.envs.Logistic, arms=3, rate=0.1, effect=1.5, window=30)
    env = world(delay_effect=delay_effect, delay=jb.envs.Weibull(40, 1))
    state, contexts, truth = jax.device_get(one_round(env))
    x = contexts.features.astype(float)
    assert stats.kstest(x.ravel(), "norm").pvalue > 0.001
    assert np.linalg.norm([state.theta, state.slowness], axis=1) == pytest.approx(
        [1.5, delay_effect]
    )

    rates = special.expit(special.logit(0.1) + x @ state.theta)
    in_time = -np.expm1(-31 / 40 / np.exp(x @ state.slowness))
    for rows in (x[:, 0] @ (state.theta + state.slowness) > 0, slice(None)):
        assert truth.reward[rows].mean() == pytest.approx(rates[rows, 0].mean(), abs=0.01)
        assert (truth.delay[rows] <= 30).mean() == pytest.approx(in_time[rows, 0].mean(), abs=0.02)
    means = rates * in_time if delay_effect else rates
    np.testing.assert_allclose(truth.regret, means.max(axis=1) - means[:, 0], atol=0.025)
