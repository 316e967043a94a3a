"""The agents that ConversionTS is measured against, each against its own formula."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import optimize, stats

import jaxbandit as jb
from jaxbandit import agents
from tests.plain import learn
from tests.worlds import Arms

HORIZON, BATCH = 20, 300
ENV = Arms(np.array([0.5, 0.3, 0.2]), np.array([8.0, 4.0, 2.0]))


@pytest.fixture(scope="module")
def history():
    """Each round's feedback under even play, and each decision's arm, age and seen delay."""
    arms = np.arange(BATCH) % 3

    def step(state, key):
        state, seen, truth = ENV.step(key, state, ENV.observe(key, state), arms)
        return state, (seen, truth)

    keys = jax.random.split(jax.random.key(2), HORIZON)
    rounds, truth = jax.lax.scan(step, ENV.init(keys[0], ENV.spec(HORIZON, BATCH)), keys)[1]
    age = np.broadcast_to(np.arange(HORIZON)[::-1, None], truth.delay.shape)
    delay = np.where((truth.reward > 0) & (truth.delay <= age), truth.delay, np.inf)
    return rounds, *(a.reshape(-1, 3) for a in (age, delay))


def scores(agent, rounds, window=None):
    """[members, arms]"""
    state = learn(agent, replace(ENV.spec(HORIZON, BATCH), window=window), rounds)[0]
    return np.asarray(state.members.own[:, 0, state.cohorts.roster.find(np.arange(3))])


def fitted_rates(agent, rounds, window=None):
    state = learn(agent, replace(ENV.spec(HORIZON, BATCH), window=window), rounds)[0]
    return state.belief.coefficients[state.cohorts.roster.find(np.arange(3)), 0]


def test_patient_bandits_index(history):
    rounds, age, delay = history
    n = len(age)
    bonus = np.sqrt(2 * np.log(2 * 3 * (3.0 * n) ** 3) / n) + 2 * n**-0.3
    index = np.isfinite(delay).mean(axis=0) + bonus
    np.testing.assert_allclose(scores(agents.PatientBandits(0.3), rounds)[0], index, rtol=1e-5)


def test_delayed_ucb_index(history):
    rounds, age, delay = history
    n, m = len(age), (age >= 4).sum(axis=0)
    index = np.isfinite(delay).sum(axis=0) / m + np.sqrt(n / m) * np.sqrt(np.log(3 * n) / (2 * m))
    agent = agents.DelayedUCB(delay=jb.envs.Fixed(4))
    np.testing.assert_allclose(scores(agent, rounds)[0], index, rtol=1e-4)


@pytest.mark.slow
def test_d_ts_draws_around_the_exponential_models_maximum(history):
    rounds, age, delay = history
    drawn = scores(agents.DTS(members=500), rounds)
    for arm in range(3):
        seen = np.isfinite(delay[:, arm])

        def loss(fit, times=delay[seen, arm] + 0.5, ages=age[~seen, arm] + 1):
            p, law = fit[0], stats.expon(scale=fit[1])
            return -np.log(p * law.pdf(times)).sum() - np.log1p(-p * law.cdf(ages)).sum()

        rate = optimize.minimize(loss, [0.3, 3], bounds=[(0.01, 0.99), (0.1, 50)]).x[0]
        assert drawn[:, arm].mean() == pytest.approx(rate, abs=0.01)


@pytest.mark.slow
def test_partial_likelihood_ts_draws_around_its_mode(history):
    rounds, age, delay = history
    began = HORIZON - 1 - age
    periods = np.arange(HORIZON)[:, None, None]
    at_risk = ((began <= periods) & (began + delay >= periods)).sum(axis=1)
    events = (began + delay == periods).sum(axis=1)

    def loss(theta):
        return (
            events.sum(1) @ np.log(at_risk @ np.exp(theta))
            - events.sum(0) @ theta
            + 2 * theta @ theta
        )

    drawn = scores(agents.PartialLikelihoodTS(exploration=0), rounds)[0]
    np.testing.assert_allclose(drawn, optimize.minimize(loss, np.zeros(3)).x, atol=2e-3)


@pytest.mark.slow
def test_each_way_of_counting_finds_the_rate_that_it_should(history):
    rounds, age, delay = history
    waited = age[:, 0] >= 3
    for agent, rates in [
        (agents.NaiveTS(), np.isfinite(delay).mean(axis=0)),
        (agents.WaitTS(3), (delay[waited] <= 3).mean(axis=0)),
        (agents.WaitTS(3, "count"), np.isfinite(delay[waited]).mean(axis=0)),
    ]:
        found = fitted_rates(agent, rounds)
        np.testing.assert_allclose(found, rates, atol=0.002, err_msg=repr(agent))
    found = fitted_rates(agents.ConversionTS(), rounds, window=10)
    np.testing.assert_allclose(found, ENV.rates * -np.expm1(-11 / ENV.mean_delays), atol=0.02)


@pytest.mark.slow
def test_d_ts_beats_naive_ts_in_its_authors_setting():
    env = Arms(np.array([0.5, 0.4, 0.3]), np.array([1000.0, 750.0, 500.0]))
    players = [agents.DTS(refit_every=500), agents.NaiveTS(exploration=1, refit_every=500)]
    regret = jb.sweep(players, env, 10_000, replicas=40, progress=False).regret[0, :, :, -1]
    assert regret.mean(axis=1) == pytest.approx([133, 340], rel=0.25)  # read from their plots


@pytest.mark.slow
def test_ensemble_ts_is_close_to_bootstrap_lin_ts():
    env = jb.envs.Linear(theta="random", delay=jb.envs.Geometric(100))
    regret = jb.sweep(agents.EnsembleTS(), env, 3000, replicas=8, progress=False).regret[..., -1]
    # BootstrapLinTS's regret, from experiments.fidelity
    assert regret.mean() == pytest.approx(57.1, rel=0.3)
