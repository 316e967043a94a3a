"""The sums by cohort, and the delay law and posterior made from them, against plain NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.models.cohorts.bins import bin_edges, bin_of
from jaxbandit.models.cohorts.delays import Delays
from jaxbandit.models.cohorts.fences import Fences
from jaxbandit.models.cohorts.steps import contrast_evidence
from jaxbandit.models.cohorts.sums import Cohorts
from jaxbandit.models.cohorts.two_level import TwoLevel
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
        np.testing.assert_allclose(cohorts.sums.hits[cohort, 0], hits.sum(axis=0), atol=1e-3)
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


def test_the_learned_delay_law_is_the_true_one():
    cohorts = summed(jb.envs.Campaign(rate=0.3, spread=0), 40, 2000, 8)[0]
    delays = jax.jit(Delays.fit)(
        cohorts.edges, cohorts.lived(40), cohorts.conversions, cohorts.delays
    )
    ages, played = cohorts.timeline.ages(40)[0], cohorts.plays.sum(axis=0).argmax()
    cdf = -np.expm1(-((np.minimum(ages + 1, 31) / 5) ** 0.8))
    np.testing.assert_allclose(delays.matured[:, played], cdf / cdf.max(), atol=0.025)


def fenced(values, batch):
    """The fences after one feature has taken these values."""

    def widen(fences, given):
        return fences.widened(given[0][:, None], jnp.ones(batch, bool), given[1] > 0), None

    rows = np.float32(values).reshape(-1, batch)
    fences = jax.lax.scan(widen, Fences.empty(1), (rows, np.arange(len(rows))))[0]
    return fences.low[0], fences.high[0]


@pytest.mark.parametrize("batch", [1, 200])
def test_fences_shut_out_strays_and_nothing_else(batch):
    rng, index = np.random.default_rng(0), np.arange(1000)
    x = rng.random(1000)
    for places in ([0], [1], [2], [555], [7, 300, 700, 999]):
        for stray in (999_999, -1e15):
            low, high = fenced(np.where(np.isin(index, places), stray, x), batch)
            assert 0 <= low < 0.01 < 0.99 < high <= 1
    for fine in (rng.normal(size=1000), index == 600, 2026 + x, 1e-6 * x, x + 1e4 * (index > 500)):
        np.testing.assert_allclose(fenced(fine, batch), [fine.min(), fine.max()], rtol=1e-6)


def test_a_count_that_float32_could_not_add_to_is_halved():
    cohorts = Cohorts.empty(4, 2, 0, 3)
    for count, left in [(1e6, 1e6), (1e7, 5e6)]:
        assert cohorts._replace(delays=cohorts.delays + count).faded(1.0).delays[0, 0] == left


def test_merging_days_keeps_what_they_said_of_each_arm():
    """Two equal arms, of which the first has nine tenths of a day that is three times as good."""
    cohorts = Cohorts.empty(2, 2, 0, 3)
    plays, effect = np.float32([[900, 100], [100, 900]]), np.float32([3, 1])
    sums = cohorts.sums._replace(
        weight=plays.sum(axis=1),
        gram=plays[..., None, None],
        hits=(0.1 * effect[:, None] * plays)[..., None],
    )
    merged = cohorts._replace(sums=sums).evened(effect, 9).rolled(9)
    np.testing.assert_allclose(merged.conversions[0] / merged.plays[0], 0.2, rtol=1e-6)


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
    x = rng.normal(size=(arms, size))
    rows = np.einsum("ai,aij->aj", x, maps)
    np.testing.assert_allclose(fit.variance_at(x), np.diag(rows @ covariance @ rows.T), rtol=1e-3)


def test_a_change_is_found_where_it_is_and_nowhere_else():
    rng, expected = np.random.default_rng(0), np.full((48, 8), 40.0)
    find = jax.jit(jax.vmap(lambda seen: contrast_evidence(seen, expected, [], 0 * expected, 0.5)))
    days = rng.lognormal(0, 0.5, (300, 48, 1)) * np.linspace(1.5, 0.5, 48)[:, None]
    assert (find(rng.poisson(expected * days)).max(axis=1) > 4).mean() < 0.02
    changed = expected.copy()
    changed[30:, 2] = 20
    evidence = find(rng.poisson(changed * days))
    assert (evidence.max(axis=1) > 8).all()
    assert np.median(evidence.argmax(axis=1)) == pytest.approx(30, abs=1)
