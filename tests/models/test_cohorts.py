"""The sums by cohort, and the delay law and posterior made from them, against plain NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.models.change import strongest_change
from jaxbandit.models.cohorts import Cohorts
from jaxbandit.models.delay_bins import bin_edges, bin_of
from jaxbandit.models.rate_terms import Terms
from jaxbandit.models.two_level import TwoLevel
from tests.plain import random_feedback


def summed(env, horizon, batch, entries):
    rounds, spec = random_feedback(env, horizon, batch)[1], env.spec(horizon, batch)

    def step(cohorts, feedback):
        return cohorts.record(feedback)[0].rolled(feedback.clock), None

    empty = Cohorts.empty(48, entries, spec.dim, spec.window)
    return jax.lax.scan(step, empty, rounds)[0], rounds


def test_a_delay_falls_between_its_bins_edges():
    delays, edges = np.r_[:300, 2**20 - 1, 2**20, 10**9], bin_edges(None)
    np.testing.assert_array_equal(bin_of(delays), np.searchsorted(edges, delays, "right") - 1)


def test_each_conversion_counts_in_its_decisions_cohort_through_all_merges():
    cohorts, rounds = summed(jb.envs.Linear(dim=2, delay=jb.envs.Geometric(40)), 500, 3, 1)
    played, arrived = (
        jax.tree.map(lambda a, plays=plays: a[plays.valid], plays) for plays in rounds[:2]
    )
    for cohort, (first, last) in enumerate(zip(*cohorts.timeline[1:], strict=True)):
        x, hits = (
            np.c_[np.ones(len(p.id)), p.features - cohorts.origin][
                (first <= p.time) & (p.time <= last)
            ]
            for p in (played, arrived)
        )
        np.testing.assert_allclose(cohorts.sums.gram[cohort, 0], x.T @ x, atol=1e-3)
        np.testing.assert_allclose(cohorts.sums.hits[cohort, 0, 0], hits.sum(axis=0), atol=1e-3)
    assert cohorts.sums.decisions.sum() == 1500
    youngest, oldest = cohorts.timeline.ages(500)
    assert ((oldest - youngest) <= 0.3 * (youngest + 1))[:-1].all()


@pytest.mark.parametrize(("arms", "batch"), [(3, 2), (3, 40), (11, 40)])
def test_each_decision_counts_for_its_own_arm(arms, batch):
    cohorts, rounds = summed(jb.envs.Campaign(arms, features=9), 60, batch, arms)
    x = np.c_[np.ones(60 * batch), rounds.played.shared.reshape(-1, 9) - cohorts.origin[None]]
    for arm, gram in enumerate(cohorts.sums.gram.sum(axis=0)):
        own = x[rounds.played.arm_id.ravel() == arm]
        np.testing.assert_allclose(gram, own.T @ own, atol=0.01)


@pytest.mark.parametrize("terms", [Terms(0, 0, True), Terms(2, 1, True), Terms(9, 2, False)])
def test_terms_lay_out_vectors_and_matrices_alike(terms):
    size = 1 + terms.shared_dim + terms.arm_dim
    x, late = np.arange(1.0, size + 1), 100.0
    vector = terms.vector(np.array([x, late * x]))
    np.testing.assert_array_equal(vector, x[terms.column] * late**terms.is_phi)
    moments = np.array([late**power * np.outer(x, x) for power in range(3)])
    np.testing.assert_array_equal(terms.matrix(moments), np.outer(vector, vector))
    tilted = np.isin(np.arange(size), terms.column[terms.is_phi])
    np.testing.assert_array_equal(terms.apart(vector), [x, late * x * tilted])


def test_the_learned_delay_law_is_the_true_one():
    cohorts = summed(jb.envs.Campaign(rate=0.3, spread=0), 40, 2000, 8)[0]
    ages, share = cohorts.timeline.ages(40)[0], cohorts.maturity(40).share
    cdf = -np.expm1(-((np.minimum(ages + 1, 31) / 5) ** 0.8))
    np.testing.assert_allclose(share, cdf / cdf.max(), atol=0.025)


def test_the_two_level_posterior_is_the_dense_one():
    rng, (arms, size, own) = np.random.default_rng(0), (3, 4, 2)
    x, score = rng.normal(size=(arms, 9, size)), rng.normal(size=(arms, size))
    information, mean = x.mT @ x, rng.normal(size=size)
    variance, own_variance = rng.uniform(0.5, 2, size), rng.uniform(0.1, 1, own)
    fit = jax.jit(TwoLevel.of)(information, score, mean, variance, own_variance)

    maps = np.array([np.c_[np.eye(size), np.kron(arm, np.eye(size, own))] for arm in np.eye(arms)])
    prior = 1 / np.r_[variance, np.tile(own_variance, arms)]
    covariance = np.linalg.inv(np.diag(prior) + (maps.mT @ information @ maps).sum(axis=0))
    pull = np.einsum("aij,ai->j", maps, score) + prior * np.pad(mean, (0, arms * own))
    np.testing.assert_allclose(np.append(fit.mean, fit.own_mean), covariance @ pull, atol=1e-4)
    np.testing.assert_allclose(np.append(*fit.variances()), np.diag(covariance), atol=1e-4)
    shared, departures = fit.deviations(jax.random.key(0), 1.0, jnp.ones((arms, own, 40_000)))
    draws = np.r_[shared, departures.reshape(arms * own, -1)]
    np.testing.assert_allclose(np.cov(draws), covariance, atol=0.01)
    shared, last = fit.deviations(jax.random.key(1), 1.0, jnp.ones((arms, 1, 40_000)))
    kept = np.r_[:size, size + own - 1 : len(covariance) : own]
    np.testing.assert_allclose(
        np.cov(shared, last[:, 0]), covariance[np.ix_(kept, kept)], atol=0.01
    )


def test_a_change_is_found_where_it_is_and_nowhere_else():
    rng, expected = np.random.default_rng(0), np.full((48, 8), 40.0)
    find = jax.jit(jax.vmap(lambda seen: strongest_change(seen, expected, np.zeros(48))))
    steady = rng.poisson(expected, (300, 48, 8))
    assert (find(steady)[1] > 4).mean() < 0.02
    steady[:, 30:, 2] = rng.poisson(25, (300, 18))
    start, z = find(steady)
    assert (z > 4).all()
    assert np.median(start) == pytest.approx(30, abs=1)
