import jax
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.agents import Greedy, OTFLinTS, OTFLinUCB
from jaxbandit.agents.common import Recent
from jaxbandit.core.lanes import on_cpu
from jaxbandit.core.linalg import add_to_inverse_root
from jaxbandit.models.ridge import Ridge
from tests.plain import context, learn, random_feedback

ENV = jb.envs.Linear(dim=3, delay=jb.envs.Geometric(15))
HORIZON, M = 200, 20
ARMS = np.random.default_rng(0).random((4, 3))


@pytest.fixture(scope="module", params=[1, 16], ids="batch {}".format)
def rounds(request):
    return random_feedback(ENV, HORIZON, batch=request.param)[1]


def state_of(agent, rounds):
    return learn(agent, ENV.spec(HORIZON, rounds.played.id.shape[1]), rounds)[0]


def by_hand(rounds, penalty):
    """The plays, inv(V) before and after each round, and the final theta."""
    plays = rounds.played.features.astype(float)
    grams = np.cumsum([penalty * np.eye(3), *(x.T @ x for x in plays)], axis=0)
    moment = rounds.arrived.features[rounds.arrived.valid & (rounds.delay <= M)].sum(axis=0)
    return plays, np.linalg.inv(grams), np.linalg.solve(grams[-1], moment)


def variance(rows, inverse):
    return np.einsum("...i,...ij,...j", rows, inverse[..., None, :, :], rows)


@pytest.mark.parametrize("width", ["released", "theorem"])
def test_ucb_index(rounds, width):
    plays, inverses, theta = by_hand(rounds, penalty=2)
    level = 2 * np.log(1 / 0.05) + 3 * np.log(1 + plays[..., 0].size / (3 * 2))
    if width == "released":
        frozen = variance(plays, inverses[:-1])[-M:].sum()
        bonus = (np.sqrt(2 + level) + frozen) * variance(ARMS, inverses[-1])
    else:
        today = np.sqrt(variance(plays[-M:], inverses[-1])).sum()
        bonus = (2 * (np.sqrt(2) + np.sqrt(level)) + today) * np.sqrt(variance(ARMS, inverses[-1]))
    agent = OTFLinUCB(m=M, ridge=2, delta=0.05, width=width)
    scores = agent.scores(state_of(agent, rounds), np.float32(ARMS))
    np.testing.assert_allclose(scores, ARMS @ theta + bonus, rtol=1e-4)


def test_ts_picks_arms_as_often_as_its_gaussian_would(rounds):
    plays, inverses, theta = by_hand(rounds, penalty=0.7**2)
    stored = []
    for value in variance(plays, inverses[1:]).sum(axis=1):
        stored.append(value / (0.7 + sum(stored[-M:])))
    covariance = (0.7 + sum(stored[-M:])) * inverses[-1]
    arms = ARMS / (ARMS @ theta)[:, None] * [[1], [1.02], [0.98], [1.01]]
    draws = np.random.default_rng(1).multivariate_normal(theta, covariance, 40_000)
    expected = np.bincount((draws @ arms.T).argmax(axis=1), minlength=4) / 40_000

    agent = OTFLinTS(m=M, sigma=0.7)
    state, keys = state_of(agent, rounds), jax.random.split(jax.random.key(0), 40_000)
    chosen = jax.vmap(lambda key: agent.select(key, state, context(arms)).arm)(keys)
    assert state.recent.total == pytest.approx(sum(stored[-M:]), rel=1e-3)
    np.testing.assert_allclose(np.bincount(chosen, minlength=4) / 40_000, expected, atol=0.012)


def test_greedy_is_ridge_regression(rounds):
    means = state_of(Greedy(m=M, ridge=3), rounds).mean(np.float32(ARMS))
    np.testing.assert_allclose(means, ARMS @ by_hand(rounds, penalty=3)[2], rtol=1e-4)


def test_arms_without_features_are_refused():
    with pytest.raises(jb.SettingError, match="these arms have none"):
        Greedy().init(jax.random.key(0), jb.Spec(arms=3, shared_dim=2))


def test_large_early_values_leave_no_trace_in_the_recent_sum():
    values = np.float32([1e7, 3e6, *np.random.default_rng(0).random(48) / 10])
    push = jax.jit(Recent.push)
    recent = Recent.empty(10)
    for count, value in enumerate(values, 1):
        recent = push(recent, value)
        assert recent.total >= 0
        if count >= 20:
            assert recent.total == pytest.approx(values[count - 10 : count].sum(), rel=1e-5)


def test_ridge_does_not_drift_in_five_million_updates():
    rows = np.random.default_rng(0).random((5_000_000, 1, 2), np.float32)

    def add(ridge, row):
        root = add_to_inverse_root(ridge.root, row)
        return Ridge(root, ridge.moment.plus(row[0] * row.sum())), None

    if not on_cpu():
        pytest.skip("five million steps in turn take minutes on an accelerator")
    ridge, _ = jax.lax.scan(add, Ridge.empty(2, 1.0), rows)
    np.testing.assert_allclose(ridge.mean(np.eye(2, dtype=np.float32)), 1, rtol=1e-4)


def test_a_window_of_zero_is_a_window():
    spec = jb.Spec(arms=2, arm_dim=1, window=0)
    assert len(OTFLinUCB().init(jax.random.key(0), spec).recent.values) == 1
