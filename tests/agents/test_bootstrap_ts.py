from functools import partial

import jax
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.agents import BootstrapTS
from jaxbandit.agents.artificial import scaled_prior
from jaxbandit.cli.specs import parse
from jaxbandit.models import KaplanMeier, Log, Logistic, PerArm, Weibull
from jaxbandit.simulation.labels import label_of
from tests import plain
from tests.worlds import Arms, clicks

pytestmark = pytest.mark.slow
KEY = jax.random.key(0)
BY_ARM = BootstrapTS("per-arm", "kaplan-meier", delay_by="arm", members=2, refit_every=2)


def late_shares(agent, rates, mean_delays, seeds=3, window=40):
    """Each arm's share of the last quarter of the traffic."""
    env = Arms(np.float32(rates), np.float32(mean_delays), window=window)
    runs = [jb.simulate(jax.random.key(seed), agent, env, 80, batch=50) for seed in range(seeds)]
    assert not any(run.info.failed or run.info.unconverged for run in runs)
    arms = np.concatenate([np.array(run.arm)[60:].ravel() for run in runs])
    return np.bincount(arms, minlength=2) / len(arms)


@pytest.mark.parametrize(
    ("rates", "mean_delays"),
    [
        ([0.1, 0.2], [1, 12]),  # the slow arm is the better
        ([0.6, 0.2], [400, 1]),  # but not if it misses the window
        ([0.004, 0.02], [3, 3]),
        ([0.75, 0.9], [3, 3]),
    ],
)
def test_traffic_ends_on_the_arm_that_converts_most_within_the_window(rates, mean_delays):
    assert late_shares(BY_ARM, rates, mean_delays)[1] > 0.8


def test_members_change_only_when_a_refit_is_due_and_stray_arm_ids_are_counted():
    env = Arms(np.float32([0.5, 0.5]), np.float32([1, 1]))
    rounds = plain.random_feedback(env, 6, batch=20)[1]
    stray = np.where(np.arange(20) == 0, 2, rounds.played.arm_id)
    rounds = rounds._replace(played=rounds.played._replace(arm_id=stray))
    agent = BootstrapTS(
        "per-arm", "exponential", delay_by="nothing", refit_every=3, members=1, tolerance=1e-3
    )
    _, info = plain.learn(agent, env.spec(6, 20), rounds)
    assert (info.iterations > 0).tolist() == [True, False, False, True, False, False]
    assert info.overflowed.tolist() == [1] * 6


@pytest.mark.parametrize("rate", [0.01, 0.85])
def test_the_artificial_history_has_the_real_ones_rate_and_units(rate):
    x, time, converted, _ = clicks(0, rate)
    flag, never = x[:, 1] > 2, np.zeros(len(x))
    real = Log.of(np.stack([1e4 * x[:, 0] + 5e4, flag, never], axis=1), np.int32(time), converted)

    @partial(jax.vmap, in_axes=(0, None))
    def draw(key, real):
        return scaled_prior(key, real, np.full(len(x), 99.0) + 0 * real.time, 0.5)

    rows = jax.device_get(jax.jit(draw)(jax.random.split(KEY, 2000), real))
    assert rows.weight[rows.converted].sum() / rows.weight.sum() == pytest.approx(
        converted.mean(), rel=0.06
    )
    np.testing.assert_allclose(rows.columns[0].max(axis=1), [5e4 + 1.25e4, 1, 1], rtol=0.02)
    np.testing.assert_allclose(
        rows.columns[0].min(axis=1), [5e4 - 1.25e4, 0, -1], rtol=0.02, atol=1e-6
    )
    assert set(rows.time[rows.converted]) <= set(np.int32(time[converted]))


def test_names_are_models():
    agent = parse("agent", "bootstrap-ts:conversion=per-arm,delay=weibull,members=3")
    assert agent == BootstrapTS(PerArm(), Weibull(), members=3)
    assert label_of(agent) == "bootstrap-ts:conversion=per-arm,delay=weibull,members=3"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: BootstrapTS(delay="gamma"), "delay must be kaplan-meier or step-hazard"),
        (lambda: BootstrapTS(delay=KaplanMeier(), delay_by="features"), "nothing or group"),
        (lambda: BootstrapTS(prior=0), "prior must be above 0"),
        (lambda: BootstrapTS(Logistic()).init(KEY, jb.Spec(arms=2)), "these arms have none"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(jb.SettingError, match=message):
        make()
