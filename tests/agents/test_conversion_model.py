"""What ConversionTS believes: against its equations in NumPy, and against worlds' truths."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.agents import ConversionTS
from jaxbandit.envs import Campaign, Fixed, Spike, Weibull
from tests import plain_conversion

KEY, ARMS, BATCH = jax.random.key(2), 3, 900
AGENT = ConversionTS()


def random_log(seed, ticks, dim):
    """Arms with their own delays and a shifting split, on uneven days. One may fall half way."""
    rng, time = np.random.default_rng(seed), np.repeat(np.arange(ticks), BATCH)
    arm = np.concatenate(
        [rng.choice(ARMS, BATCH, p=rng.dirichlet([2] * ARMS)) for _ in range(ticks)]
    )
    x = rng.uniform(1, 3, (len(time), dim))
    rate = rng.uniform(0.1, 0.2, ARMS)[arm] * rng.lognormal(0, 0.2, ticks)[time]
    rate *= 1 + (x - 2) @ rng.uniform(-0.3, 0.3, dim)
    rate *= np.where((arm == 0) & (time >= ticks // 2), rng.uniform(0.55, 0.75), 1)
    delay = (rng.uniform(1, 4, ARMS)[arm] * rng.weibull(1.2, len(time))).astype(int)
    won = (rng.random(len(time)) < rate) & (time + delay < ticks) & (delay <= 30)
    return SimpleNamespace(clock=ticks, arms=ARMS, time=time, arm=arm, x=x, delay=delay, won=won)


@jax.jit
def recorded(cohorts, feedback):
    return cohorts.record(feedback)[0].rolled(feedback.clock)


def state_after(log):
    """With all of the log summed, and nothing fitted yet."""
    spec = jb.Spec(ARMS, shared_dim=log.x.shape[1], batch=BATCH, window=30, arm_ids=ARMS)
    state, x = AGENT.init(KEY, spec), np.float32(log.x)
    cohorts = state.cohorts
    for rows in np.arange(len(x)).reshape(-1, BATCH):
        played = jb.Plays(rows >= 0, rows, log.time[rows], log.arm[rows], x[rows], x[rows, :0])
        arrived, clock = played._replace(valid=log.won[rows]), log.time[rows[0]] + 1
        cohorts = recorded(
            cohorts, jb.Feedback(played, arrived, np.ones(BATCH), log.delay[rows], clock)
        )
    return state._replace(cohorts=cohorts, belief=state.belief._replace(clock=jnp.int32(log.clock)))


@pytest.mark.parametrize("dim", [0, 2])
@pytest.mark.parametrize(("seed", "ticks"), [(0, 3), (1, 11), (2, 26), (3, 40), (4, 40)])
def test_beliefs_follow_the_equations(seed, ticks, dim):
    log = random_log(seed, ticks, dim)
    state = state_after(log)
    ours = jax.device_get(AGENT.beliefs(state, level=0.6827))
    edges = np.asarray(state.cohorts.edges)
    plain = plain_conversion.fit(log, edges)

    np.testing.assert_allclose(ours.converted_by, plain.law.cumsum(axis=1), atol=2e-4)
    np.testing.assert_allclose(ours.day_effect[ours.first_tick >= 0], plain.effect, rtol=2e-3)
    np.testing.assert_allclose(ours.rate, plain.rate, rtol=2e-3)
    tail = -np.log(plain.law[:, edges[:-1] < ticks].sum(axis=1))
    spread = np.hypot(plain.sd / plain.rate, tail)
    np.testing.assert_allclose(np.log(ours.high / ours.rate), spread, rtol=0.01)
    np.testing.assert_allclose(ours.chance_of_change, plain.chance, rtol=0.03)


def runs(env, ticks, replicas=8, agent=AGENT):
    """Each replica's run of 1,000 requests a tick, and what the agent then believes."""
    played = [jb.simulate(key, agent, env, ticks, 1000) for key in jax.random.split(KEY, replicas)]
    both = [(run._replace(state=None), agent.beliefs(run.state)) for run in played]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *both)


RATES, EARLY = [0.08, 0.04, 0.05, 0.06], Spike(0, 0, 2, 1)


def campaign(laws=(EARLY,) * 4, rates=RATES, **settings):
    return Campaign(rates=rates, delay=laws, **settings)


@pytest.mark.slow
def test_a_free_trial_is_learned_and_never_taken_for_a_change():
    run, beliefs = runs(campaign((Spike(14, 1), EARLY, EARLY, EARLY)), 240)
    assert not run.info.forgot.any()
    assert (run.arm[:, 60:] == 0).mean() > 0.98
    by_13, by_15 = beliefs.converted_by[:, 0, np.isin(beliefs.delay[0], [13, 15])].T
    assert (by_15 - by_13 > 0.98).all()
    assert ((beliefs.low < RATES) & (beliefs.high > RATES)).mean() > 0.85


@pytest.mark.slow
@pytest.mark.parametrize(
    "swing",
    [{"trend": -0.005}, {"weekend": 0.5}, {"sale": 2.5}, {"season": 0.4}, {"outage_ticks": 4}],
    ids=str,
)
def test_what_all_arms_share_is_no_reason_to_forget(swing):
    run, beliefs = runs(campaign(**swing), 240)
    assert (beliefs.forgot_at == -1).all()
    assert (run.arm[:, 120:] == 0).mean() > 0.95


@pytest.mark.slow
@pytest.mark.slow
def test_a_leader_that_nearly_always_converts_lends_no_certainty_to_the_rest():
    rates, agent = np.array([0.9, 0.3, 0.05]), jb.agents.ConversionTS()
    env, keys = jb.envs.Campaign(rates=rates), jax.random.split(jax.random.key(0), 40)
    found = jax.lax.map(
        lambda key: agent.beliefs(jb.simulate(key, agent, env, 60, 500).state), keys
    )
    assert ((found.low < rates) & (rates < found.high)).mean(axis=0).min() > 0.8


def test_a_sale_shows_in_the_effects_of_the_days():
    beliefs = runs(campaign(sale=2, sale_ticks=10, sale_every=235), 240)[1]
    during = (beliefs.first_tick >= 225) & (beliefs.last_tick < 235)
    before = (beliefs.first_tick >= 0) & (beliefs.last_tick < 225)
    lift = beliefs.day_effect[during].mean() / beliefs.day_effect[before].mean()
    assert lift == pytest.approx(2, rel=0.1)


@pytest.mark.slow
def test_a_real_change_is_followed_counted_and_dated():
    env = campaign(rates=[0.3, 0.1, 0.05, 0.15], change=160)
    (run, beliefs), (stubborn, _) = (runs(env, 240, 16, ConversionTS(alarm=a)) for a in (4, 1000))
    forgot = run.info.forgot > 0
    assert forgot.sum() >= 4
    np.testing.assert_array_equal(beliefs.forgot_at >= 160, forgot)
    assert np.median(beliefs.forgot_before[forgot]) == pytest.approx(160, abs=3)
    assert not stubborn.info.forgot.any()
    assert run.regret[:, -1].mean() < 0.5 * stubborn.regret[:, -1].mean()


@pytest.mark.slow
def test_a_change_in_the_slopes_on_arms_features_is_followed():
    @jb.pytree
    class Turning(jb.envs.Logistic):
        def step(self, key, state, contexts, arms):
            theta = jnp.where(state.mailbox.tick == 150, -state.theta, state.theta)
            return super().step(key, state._replace(theta=theta), contexts, arms)

    run = runs(Turning(arms=3, delay=Fixed(2)), 200, replicas=3)[0]
    assert (run.info.forgot >= 1).all()
    at_first, at_last = run.regret[:, 0], run.regret[:, -1] - run.regret[:, -2]
    assert (at_last < 0.05 * at_first).all()


@pytest.mark.slow
def test_arms_that_come_and_go_are_named_in_the_beliefs():
    beliefs = runs(Campaign(3, rotate=4, delay=Weibull(1, 1)), 30, replicas=1)[1]
    assert {7, 8, 9} < set(beliefs.arm_id[0]) < set(range(10))
