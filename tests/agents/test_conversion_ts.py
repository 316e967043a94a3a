"""ConversionTS, on logs made by hand and in worlds whose truth the tests know."""

from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.agents import ConversionTS, NaiveTS, WaitTS
from jaxbandit.agents.linear_members import Members
from jaxbandit.envs import Campaign, Weibull
from tests.worlds import Arms

KEY = jax.random.key(11)
SLOTS = 600
SPEC = jb.Spec(arms=3, batch=SLOTS, window=10, arm_ids=100, live_arms=3)
AGENT = ConversionTS(members=2048, half_life=1e9)
update = jax.jit(lambda agent, state, feedback: agent.update(KEY, state, feedback))


def feedback(clock, played=(), arrived=()):
    """`played` holds (id, time, arm); `arrived` holds those and the delay."""

    def plays(rows):
        table = np.zeros((4, SLOTS), np.int32)
        for slot, row in enumerate(rows):
            table[: len(row), slot] = row
        nothing = np.zeros((SLOTS, 0), np.float32)
        return jb.Plays(np.arange(SLOTS) < len(rows), *table[:3], nothing, nothing), table[3]

    arrived, delay = plays(arrived)
    return jb.Feedback(
        plays(played)[0], arrived, np.ones(SLOTS, np.float32), delay, np.int32(clock)
    )


def after(*rounds, agent=AGENT, state=None):
    state = state or agent.init(KEY, SPEC)
    for one in rounds:
        state = update(agent, state, one)[0]
    return state


@jax.jit
def decisions(state, arm_id=(0, 1, 2), mask=(True,) * 3):
    request = jb.Context(jnp.zeros(0), jnp.zeros((3, 0)), jnp.array(mask), jnp.array(arm_id))
    return jax.vmap(lambda key: AGENT.select(key, state, request))(jax.random.split(KEY, 4000))


def by_arm(state):
    """Plays and conversions."""
    cohorts = state.cohorts
    totals = zip(cohorts.plays.sum(0).tolist(), cohorts.conversions.sum(0).tolist(), strict=True)
    return {a: t for a, t in zip(cohorts.roster.ids.tolist(), totals, strict=True) if a >= 0}


def evenly(*conversions):
    """200 plays of each arm, and so many conversions."""
    played = [(i, 0, i % 3) for i in range(SLOTS)]
    return feedback(1, played, [(*p, 0) for p in played if p[0] // 3 < conversions[p[2]]])


THREE = feedback(1, [(0, 0, 0), (1, 0, 1), (2, 0, 2)])


def test_conversions_credit_their_own_arm_in_any_order():
    third, first = (2, 0, 2, 1), (0, 0, 0, 3)
    state = after(THREE, feedback(5, arrived=[third, first]))
    assert by_arm(state) == {0: (1, 1), 1: (1, 0), 2: (1, 1)}
    chex.assert_trees_all_close(state, after(THREE, feedback(5, arrived=[first, third])))


def test_a_conversion_counts_at_the_window_and_not_after():
    state = after(THREE, feedback(12, arrived=[(0, 0, 0, 10), (1, 0, 1, 11)]))
    assert by_arm(state) == {0: (1, 1), 1: (1, 0), 2: (1, 0)}


def test_a_retired_arm_keeps_its_credit_and_nothing_compiles(compiles):
    state = after(THREE)
    compiles.clear()
    state = after(feedback(2, [(3, 1, 77)]), feedback(3, arrived=[(0, 0, 0, 2)]), state=state)
    assert not compiles
    assert (by_arm(state)[0], by_arm(state)[77]) == ((1, 1), (1, 0))


def test_a_new_arm_takes_the_entry_of_the_longest_idle():
    state = after(*(feedback(t + 1, [(2 * t, t, 0), (2 * t + 1, t, t + 1)]) for t in range(9)))
    assert by_arm(state) == {0: (9, 0)} | dict.fromkeys(range(5, 10), (1, 0))


def test_arms_with_identical_data_get_a_third_each():
    np.testing.assert_allclose(decisions(after(evenly(9, 9, 9))).probabilities[0], 1 / 3, atol=0.04)


def test_choices_follow_the_stated_probabilities_and_the_floor_decays():
    state = after(evenly(20, 24, 0), agent=replace(AGENT, floor=3))
    arms, (shares, *_) = decisions(state)
    np.testing.assert_allclose(np.bincount(arms) / len(arms), shares, atol=0.025)
    assert shares[1] > shares[0] > shares[2] == pytest.approx(601**-0.5, rel=0.05)


def test_the_best_arm_is_never_chosen_when_masked():
    state = after(evenly(60, 5, 5))
    arms, shares = decisions(state, mask=(False, True, True))
    assert set(arms.tolist()) == {1, 2}
    np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-6)
    assert (decisions(state, mask=(False,) * 3).arm == -1).all()


def test_an_arm_unseen_through_long_forgetting_is_back_at_its_prior():
    agent = replace(AGENT, half_life=100)
    state = after(evenly(60, 5, 5), agent=agent)
    assert decisions(state, (0, 50, 51)).probabilities[0, 0] > 0.7
    state = after(*(feedback(clock) for clock in range(100, 10_001, 100)), agent=agent, state=state)
    chex.assert_tree_all_finite(state)
    np.testing.assert_allclose(decisions(state, (0, 50, 51)).probabilities[0], 1 / 3, atol=0.04)


def test_conversions_from_beyond_the_clock_are_not_taken_for_a_change():
    def day(time, clock):
        played = [(time * SLOTS + i, time, i % 3) for i in range(SLOTS)]
        return feedback(clock, played, [(*p, 0) for p in played[:90]])

    state = after(*(day(time, clock=time + 1) for time in range(5)), day(5, clock=5))
    assert state.belief.watch.changes == 0
    assert AGENT.beliefs(state).chance_of_change < 0.001


@pytest.mark.parametrize(
    ("shared", "batch", "message"),
    [(0, (4,), "a Context is one request"), (2, (), r"are \(0, 0\), not \(2, 0\)")],
)
def test_a_request_of_other_shapes_is_refused(shared, batch, message):
    parts = (np.ones((*batch, *shape), int) for shape in [(shared,), (3, 0), (3,), (3,)])
    with pytest.raises(jb.SettingError, match=message):
        AGENT.select(KEY, AGENT.init(KEY, SPEC), jb.Context(*parts))


@pytest.mark.parametrize(("shared", "arm_dim", "arms"), [(2, 3, 4), (14, 0, 40), (0, 14, 4)])
def test_one_member_scores_as_it_does_among_all(shared, arm_dim, arms):
    rng, ids = np.random.default_rng(arms), np.arange(arms)[::-1]
    shapes = (5, 1 + shared, arms), (5, arm_dim), (2, shared + arm_dim), (shared,), (arms, arm_dim)
    own, common, standards, *request = (jnp.asarray(rng.normal(size=shape)) for shape in shapes)
    members, context = Members(own, common, standards, 0), jb.Context(*request, ids >= 0, ids)
    rows, own, common, (centre, factor) = map(np.float64, (context.rows, own, common, standards))
    x, own = (rows - centre) * factor, own[:, :, ids]
    expected = own[:, 0] + x[0, :shared] @ own[:, 1:] + common @ x[:, shared:].T
    np.testing.assert_allclose(members.all_scores(None, context), expected.T, atol=1e-4)
    np.testing.assert_allclose(members.scores(3, None, context), expected[3], atol=1e-4)


def test_an_id_that_the_spec_rules_out_is_played_and_counted():
    state = AGENT.init(KEY, replace(SPEC, arm_ids=3))
    state, info = update(AGENT, state, feedback(1, [(0, 0, 2), (1, 0, 3), (2, 0, -1)]))
    assert (info.overflowed, state.cohorts.plays.sum(axis=0).tolist()) == (2, [0, 0, 1])
    assert decisions(state, (0, 3, 2)).probabilities[0, 1] > 0.98


@pytest.mark.parametrize(("batch", "longest"), [(1, 256), (10, 32), (100, 2)])
def test_refits_grow_sparser_but_never_lag_far(batch, longest):
    def due(rounds):
        state = ConversionTS().init(KEY, jb.Spec(3, arm_dim=5))
        sums = state.cohorts.sums._replace(weight=jnp.float32(rounds * batch))
        state = state._replace(cohorts=state.cohorts._replace(sums=sums), rounds=rounds)
        return ConversionTS()._due(state, batch)

    rounds = np.flatnonzero(jax.jit(jax.vmap(due))(jnp.arange(100_000)))
    gaps = np.diff(rounds)
    assert (rounds[0], gaps[0], gaps[-1]) == (0, -(-8 // batch), longest)
    assert (gaps <= np.maximum(gaps[0], rounds[:-1] / 32)).all()


def test_the_state_does_not_grow_with_the_horizon():
    short, long = (
        jax.eval_shape(AGENT.init, KEY, Campaign(rotate=1).spec(horizon, 100))
        for horizon in (10, 10**6)
    )
    assert short == long


def regrets(agents, env, horizon, batch, replicas):
    """[agents, replicas, thirds of the run]"""
    sizes = {"batch": batch, "replicas": replicas, "points": 3, "progress": False}
    return np.diff(jb.sweep(agents, env, horizon, seed=5, **sizes).regret, prepend=0)


@pytest.mark.slow
@pytest.mark.parametrize("half_life", [None, 20])
def test_traffic_ends_on_a_slow_arm_with_twice_the_rate(half_life):
    env = Arms(np.array([0.2, 0.1]), np.array([20.0, 1.0]), window=100)
    last = regrets(ConversionTS(half_life=half_life), env, 150, 200, 8)[0, 0, :, -1]
    assert (last / (50 * 200 * 0.1)).max() < 0.1


@pytest.mark.slow
def test_it_beats_common_practice_and_recovers_from_a_change():
    worlds = [Campaign(rate=0.1, delay=Weibull(8, 1), change=ticks) for ticks in (0, 30)]
    agents = [ConversionTS(), ConversionTS(alarm=1000), NaiveTS(), WaitTS(3)]
    steady, changing = regrets(agents, worlds, 90, 2000, 32).mean(axis=2)
    assert steady[0].sum() < 0.75 * steady[2:].sum(axis=1).min()
    assert steady[0].sum() < 1.05 * steady[1].sum()
    assert steady[0, -1] < 0.2 * steady[0, 0]
    assert changing[0, 1:].sum() < 0.5 * changing[1, 1:].sum()


@pytest.mark.slow
def test_sparser_refits_cost_little_in_a_world_that_keeps_changing():
    env = Campaign(4, 0.25, 0.8, features=3, change=500, delay=jb.envs.Fixed(1), window=3)
    agents = [ConversionTS(half_life=100, refit_every=every) for every in (None, 8)]
    default, eager = regrets(agents, env, 12_000, 1, 16)[0, :, :, -1].mean(axis=1)
    assert default < 1.2 * eager


def test_feedback_in_64_bits_leaves_the_state_in_32():
    agent, spec = ConversionTS(), jb.Spec(3, shared_dim=2)
    one, nothing = np.ones(1, np.int64), np.zeros((1, 0))
    plays = jb.Plays(one > 0, one, one, one, np.ones((1, 2)), nothing)
    jax.config.update("jax_enable_x64", True)
    try:
        before = jax.eval_shape(agent.init, KEY, spec)
        seen = jb.Feedback(plays, plays, np.ones(1), one, np.int64(3))
        chex.assert_trees_all_equal_dtypes(
            jax.eval_shape(agent.update, KEY, before, seen)[0], before
        )
    finally:
        jax.config.update("jax_enable_x64", False)


@pytest.mark.slow
def test_a_long_fixed_delay_is_not_taken_for_a_change():
    env = jb.envs.Linear(theta="random", delay=jb.envs.Fixed(1000))
    first, _, last = regrets(ConversionTS(), env, 3000, 1, 8)[0, 0].mean(axis=0)
    assert last < 0.1 * first


@pytest.mark.slow
def test_users_features_choose_the_arm():
    env = Campaign(rate=0.2, spread=0, features=2)
    ours, blind = regrets([ConversionTS(), jb.agents.Random()], env, 90, 200, 4)[0, :, :, -1]
    assert (ours < 0.2 * blind).all()


@pytest.mark.slow
def test_two_thousand_arms_in_batches():
    ours, blind = regrets(
        [ConversionTS(), jb.agents.Random()], Campaign(2000, rate=0.1, spread=1.2), 45, 256, 1
    )[0, :, 0, -1]
    assert ours < 0.7 * blind


@pytest.mark.slow
def test_a_duplicated_column_of_scale_1000_changes_little():
    x = np.array([[0.0], [0.3], [0.6], [1.0]])
    worlds = (Arms(0.1 + 0.1 * x[:, 0], np.full(4, 10.0), f) for f in (x, 1000 * np.c_[x, x]))
    for env in worlds:
        run = jb.simulate(KEY, ConversionTS(), env, 20_000)
        chex.assert_tree_all_finite(run.state)
        assert run.info.failed == 0
        assert (run.arm[-2000:] == 3).mean() > 0.97
