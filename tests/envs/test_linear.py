import jax
import numpy as np
import pytest

from jaxbandit.envs import Geometric, Linear
from tests.plain import random_feedback


def test_rewards_and_regret_follow_the_linear_model():
    contexts, _, truth = random_feedback(Linear(delay=Geometric(5), available=0.3), 300, batch=50)
    np.testing.assert_allclose(np.linalg.norm(contexts.features, axis=-1), 1, rtol=1e-5)
    assert contexts.features.min() > 0
    means = contexts.features.astype(float).sum(axis=-1) / 5**0.5
    best = np.where(contexts.mask, means, -1).max(axis=-1)
    np.testing.assert_allclose(truth.regret, best - means[..., 0], atol=1e-5)
    for half in (means[..., 0] < 0.9, means[..., 0] >= 0.9):
        assert truth.reward[half].mean() == pytest.approx(means[..., 0][half].mean(), abs=0.015)
    assert contexts.mask.any(axis=-1).all()
    assert contexts.mask.mean() == pytest.approx(0.3 + 0.7**10 / 10, abs=0.005)


def test_random_theta_is_a_new_positive_unit_vector_for_each_key():
    env = Linear(theta="random")
    keys = jax.random.split(jax.random.key(0), 500)
    theta = jax.vmap(lambda key: env.init(key, env.spec(2, 1)).theta)(keys)
    np.testing.assert_allclose(np.linalg.norm(theta, axis=1), 1, rtol=1e-5)
    assert theta.min() > 0
    # One coordinate of a uniform point on the sphere in five dimensions has E|x| = 3/8.
    np.testing.assert_allclose(theta.mean(axis=0), 3 / 8, atol=0.04)
