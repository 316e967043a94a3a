import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from jaxbandit.core import draws

KEYS = jax.random.split(jax.random.key(0), 6000)


def test_draws_follow_their_laws():
    assert stats.kstest(draws.uniform(KEYS[0], 200_000), "uniform").pvalue > 0.001
    assert stats.kstest(draws.normal(KEYS[1], 200_000), "norm").pvalue > 0.001


@pytest.mark.parametrize(("a", "b"), [(1, 1), (1, 40), (2.5, 1.2), (4e4, 1e6)])
def test_beta_draws_follow_their_law(a, b):
    drawn = jax.jit(draws.beta)(KEYS[3], *np.float32([[a], [b]]).repeat(100_000, axis=1))
    assert stats.kstest(np.float64(drawn), stats.beta(a, b).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    "keys", [KEYS, draws.split(KEYS[2], 6000), jax.vmap(jax.random.key)(jnp.arange(6000))]
)
def test_draws_are_independent_along_a_stream_and_between_keys(keys):
    table = np.asarray(jax.vmap(lambda key: draws.uniform(key, 64))(keys))
    correlations = np.corrcoef(table.T)[np.triu_indices(64, 1)] * len(keys) ** 0.5
    assert stats.kstest(correlations, "norm").pvalue > 0.001
    for a, b in [(table[:, 0::2], table[:, 1::2]), (table[0::2], table[1::2])]:
        cells = np.histogram2d(a.ravel(), b.ravel(), bins=32)[0]
        assert stats.chisquare(cells.ravel()).pvalue > 0.001


def test_old_style_keys_work():
    old, new = (draws.split(make(3))[1] for make in (jax.random.PRNGKey, jax.random.key))
    assert draws.integers(old) == draws.integers(new)


def test_choices_follow_their_stated_probabilities():
    scores = jnp.array([[1.0, 1, 0, 9], [0, jnp.nan, 2, 9], [3, 3, 3, 9]])
    mask = jnp.array([True, True, True, False])
    decisions = jax.vmap(lambda key: jb.choose_best(key, scores, mask))(KEYS)
    expected = np.array([1 / 2 + 1 / 3, 1 / 2 + 1 / 3, 1 + 1 / 3, 0]) / 3
    np.testing.assert_allclose(decisions.probabilities[0], expected, rtol=1e-6)
    np.testing.assert_allclose(decisions.propensity, expected[decisions.arm], rtol=1e-6)
    np.testing.assert_allclose(np.bincount(decisions.arm, minlength=4) / 6000, expected, atol=0.02)


@pytest.mark.parametrize("arms", [33, 2000])
def test_ties_among_many_arms_break_evenly(arms):
    tied = np.array([0, 5, 31, arms // 2, arms - 1])
    scores, mask = jnp.zeros(arms).at[tied].set(1), jnp.arange(arms) != 5
    chosen = jax.jit(jax.vmap(lambda key: jb.choose_best(key, scores, mask).arm))(KEYS)
    found, counts = np.unique(chosen, return_counts=True)
    assert set(found) == set(tied) - {5}
    assert stats.chisquare(counts).pvalue > 0.001


def test_no_arm_is_chosen_when_all_are_masked():
    assert jb.choose_best(KEYS[0], jnp.ones(3), jnp.zeros(3, bool)).arm == -1
