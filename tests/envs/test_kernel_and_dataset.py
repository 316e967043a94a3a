import jax
import numpy as np
import pytest

import jaxbandit as jb
from experiments.benchmark.plain_minmax import rbf
from tests import plain

FEATURES, LABELS = np.arange(1.0, 13).reshape(6, 2), np.array(list("abcabc"))


def test_kernel_rewards_are_a_function_of_norm_1_plus_noise_and_all_arrive():
    env = jb.envs.Kernel(length_scale=0.3, noise=0.2, delay=jb.envs.Fixed(0))
    contexts, feedback, truth = plain.random_feedback(env, 4, batch=500)
    state = jax.jit(env.init)(jax.random.split(jax.random.key(0), 5)[0], env.spec(4, 500))
    centres, weights = np.array(state.centres), np.array(state.weights)
    assert weights @ rbf(0.3)(centres, centres) @ weights == pytest.approx(1, abs=1e-4)
    means = (rbf(0.3)(contexts.features.reshape(-1, 3), centres) @ weights).reshape(4, 500, 10)
    np.testing.assert_allclose(truth.regret, means.max(axis=2) - means[..., 0], atol=1e-4)
    assert np.std(truth.reward - means[..., 0]) == pytest.approx(0.2, rel=0.05)
    np.testing.assert_array_equal(feedback.value[feedback.arrived.valid], truth.reward.ravel())


@pytest.mark.parametrize("rewards", ["values", "conversions"])
def test_only_a_rows_own_class_pays(rewards):
    env = jb.envs.Dataset(FEATURES, LABELS, rewards, rate=0.5, delay=jb.envs.Fixed(0))
    contexts, feedback, truth = plain.random_feedback(env, 50, batch=20)
    rows = np.int32(contexts.features[..., 0, 0]) // 2
    assert np.bincount(rows.ravel()).min() > 130
    np.testing.assert_array_equal(contexts.features[3, 4], np.kron(np.eye(3), FEATURES[rows[3, 4]]))
    right = LABELS[rows] == "a"
    np.testing.assert_array_equal(truth.regret, 0.5 * ~right)
    assert (truth.reward[right].mean(), truth.reward[~right].any()) == (
        pytest.approx(0.5, abs=0.08),
        0,
    )
    assert feedback.arrived.valid.sum() == (1000 if rewards == "values" else truth.reward.sum())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((FEATURES, LABELS[:2]), r"not \(6, 2\) and \(2,\)"),
        ((FEATURES, np.zeros(6)), "2 to 1,000 classes, not 1"),
        ((FEATURES, LABELS, "conversions", 1, 0.1), "conversions have no noise"),
    ],
)
def test_bad_tables_are_named(arguments, message):
    with pytest.raises(jb.SettingError, match=message):
        jb.envs.Dataset(*arguments)
