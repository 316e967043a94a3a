import jax
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.agents import BootstrapLinTS, bootstrap_ts
from tests import plain

ENV = jb.envs.Linear(delay=jb.envs.Geometric(60))


def test_each_round_is_algorithm_1(form, monkeypatch):
    check_each_round(monkeypatch, m=None, horizon=600)


@pytest.mark.slow
def test_so_is_a_censored_agent_without_a_horizon(monkeypatch):
    check_each_round(monkeypatch, m=40, horizon=None)


def check_each_round(monkeypatch, m, horizon):
    """Catch the logs that the agent fits, and redo the last from the feedback in float64."""
    logs, fit_member = [], bootstrap_ts.fit_member

    def spy(log, *models, **settings):
        jax.debug.callback(lambda log: logs.append(jax.device_get(log)), log, ordered=True)
        return fit_member(log, *models, **settings)

    monkeypatch.setattr(bootstrap_ts, "fit_member", spy)
    _, rounds, truth = plain.random_feedback(ENV, 600)
    spec = jb.Spec(arms=10, arm_dim=5, capacity=600, horizon=horizon)
    state, info = jax.block_until_ready(plain.learn(BootstrapLinTS(m=m), spec, rounds))
    jax.effects_barrier()
    assert len(logs) == 600

    age = np.arange(600)[::-1].clip(0, m)
    converted = (truth.reward[:, 0] > 0) & (truth.delay[:, 0] <= age)
    log, real = logs[-1], slice(10, 610)
    np.testing.assert_array_equal(log.columns.T[real], rounds.played.features[:, 0])
    np.testing.assert_array_equal(log.converted[real], converted)
    np.testing.assert_array_equal(log.time[real], np.where(converted, truth.delay[:, 0], age))
    assert not log.weight[610:].any()
    assert abs(np.corrcoef(log.weight[:600], logs[-2].weight[:600])[0, 1]) < 0.15

    times, rewards = np.array([[log.time[:10], log.converted[:10]] for log in logs]).swapaxes(0, 1)
    assert (times.min(), times.max()) == (0, (m or 500) - 1)
    unit = plain.conversion_log(0, 20_000)[0]
    assert rewards.mean() == pytest.approx(np.square(unit.mean(axis=0)).sum(), abs=0.02)

    rows = log.columns.T.astype(float), log.time, log.converted, log.weight.astype(float)
    theta, _, iterations = plain.em(*rows, check_every=4)
    assert info.iterations[-1] == iterations >= plain.em(*rows)[2]
    np.testing.assert_allclose(state.members.conversion.coefficients[0], theta, atol=2e-4)


@pytest.mark.slow
def test_a_batch_is_shared_among_several_members():
    state = plain.learn(BootstrapLinTS(), ENV.spec(20, 16), plain.random_feedback(ENV, 20, 16)[1])[
        0
    ]
    theta = state.members.conversion.coefficients
    assert len(np.unique(theta, axis=0)) == 8
    decision = BootstrapLinTS().select(jax.random.key(0), state, plain.context(np.eye(5) / 10))
    wins = np.bincount(theta.argmax(axis=1), minlength=5)
    np.testing.assert_allclose(decision.probabilities, wins / 8)


def test_real_valued_rewards_are_refused():
    with pytest.raises(jb.SettingError, match="needs conversions"):
        BootstrapLinTS().init(jax.random.key(0), jb.Spec(arms=2, arm_dim=1, rewards="values"))
