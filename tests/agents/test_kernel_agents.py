from functools import cache

import jax
import numpy as np
import pytest

import jaxbandit as jb
from experiments.benchmark import plain_minmax
from jaxbandit.agents import GPBUCB, GPUCBSDF, KernelMinAvg, KernelMinMax, KernelUCB
from jaxbandit.core import draws
from tests import plain

pytestmark = pytest.mark.slow
ROUNDS, BATCH, ALPHA, RIDGE = 70, 5, 0.4, 0.1  # over 128 rewards are awaited, in several tiles
SETTINGS = {"alpha": ALPHA, "ridge": RIDGE}
KERNEL, KEYS = plain_minmax.rbf(0.5), jax.random.split(jax.random.key(1), ROUNDS)
ARMS = np.random.default_rng(0).random((6, 3))


@cache
def feedback(longest):
    env = jb.envs.Kernel(delay=jb.envs.Uniform(0, longest + 1))
    return plain.random_feedback(env, ROUNDS, BATCH)[1]


@jax.jit
def follow(agent, rounds):
    """After each round: the scores of some arms, the ids in the slots, and the info."""

    def step(state, round):
        state, info = agent.update(round[0], state, round[1])
        return state, (agent.scores(state, ARMS), state.ids, info)

    return jax.lax.scan(
        step, agent.init(KEYS[0], jb.envs.Kernel().spec(ROUNDS, BATCH)), (KEYS, rounds)
    )[1]


def histories(rounds):
    """Each round that has a returned reward: all rows played, and the returned ids and rewards."""
    rows, arrived = rounds.played.features.reshape(-1, 3).astype(float), rounds.arrived
    for now in range(ROUNDS):
        valid = arrived.valid[: now + 1]
        if valid.any():
            yield (
                now,
                rows[: BATCH * (now + 1)],
                arrived.id[: now + 1][valid],
                rounds.value[: now + 1][valid],
            )


@pytest.mark.parametrize(
    ("agent", "tolerance"),
    [
        (KernelMinMax(**SETTINGS), 2e-4),
        (KernelMinAvg(**SETTINGS), 2e-4),
        (KernelMinAvg(landmarks=128, **SETTINGS), 0.02),
    ],
    ids=["minmax", "minavg", "fixed-size"],
)
def test_scores_are_equations_1_to_5_through_a_whole_run(agent, tolerance):
    rounds = feedback(60)
    scores, slots, _ = jax.device_get(follow(agent, rounds))
    assert (slots >= 0).sum(axis=1).max() > 128
    assert rounds.arrived.valid.sum(axis=1).max() > 3
    uniform = np.array(jax.jit(jax.vmap(lambda key: draws.uniform(key, slots.shape[1], 32)))(KEYS))
    for now, rows, ids, rewards in histories(rounds):
        filled = slots[now] >= 0
        assert sorted([*ids, *slots[now][filled]]) == list(range(len(rows)))
        known = rows[ids], rewards, rows[slots[now][filled]], uniform[now][filled]
        expected = plain_minmax.scores(
            KERNEL, RIDGE, ALPHA, *known, ARMS, isinstance(agent, KernelMinMax)
        )
        np.testing.assert_allclose(scores[now], expected, atol=tolerance)


def test_the_baselines_follow_their_formulas():
    rounds, reach = feedback(60), ALPHA + RIDGE
    agents = (
        KernelUCB(**SETTINGS),
        GPBUCB(**SETTINGS),
        GPUCBSDF(minimum=-1, bound=0.5, m=7, **SETTINGS),
    )
    ucb, bucb, sdf = (np.array(follow(agent, rounds)[0]) for agent in agents)
    for now, rows, ids, rewards in histories(rounds):
        returned, every = (plain_minmax.Ridge(KERNEL, x, RIDGE) for x in (rows[ids], rows))
        mean, labels = returned.mean(rewards, ARMS), np.full(len(rows), -1.0)
        np.testing.assert_allclose(ucb[now], mean + reach * returned.width(ARMS), atol=2e-4)
        np.testing.assert_allclose(bucb[now], mean + reach * every.width(ARMS), atol=2e-4)
        labels[ids], wider = rewards, reach + 0.5 * RIDGE * every.width(rows[-7:]).sum()
        np.testing.assert_allclose(
            sdf[now], every.mean(labels, ARMS) + wider * every.width(ARMS), atol=5e-4
        )


@pytest.mark.parametrize("agent", [KernelMinMax, KernelMinAvg, GPBUCB])
def test_with_nothing_pending_an_agent_is_kernel_ucb(agent):
    ours, ucb = (follow(cls(**SETTINGS), feedback(0))[0] for cls in (agent, KernelUCB))
    np.testing.assert_allclose(ours, ucb, atol=1e-4)


def test_minavg_tends_to_gp_bucb_as_samples_grow():
    bucb = follow(GPBUCB(**SETTINGS), feedback(60))[0]
    few, many = (
        follow(KernelMinAvg(samples=n, **SETTINGS), feedback(60))[0] - bucb for n in (32, 2048)
    )
    assert np.std(np.array(few)) / np.std(np.array(many)) == pytest.approx(8, rel=0.3)


def test_a_full_buffer_or_history_is_reported_and_nothing_is_overwritten():
    agent, spec = (
        GPUCBSDF(pending=32, m=1),
        jb.Spec(10, 3, batch=BATCH, capacity=128, rewards="values"),
    )
    learn = jax.jit(plain.learn)
    state, info = learn(agent, spec, feedback(10**6))
    assert (state.ids.tolist(), info.overflowed.sum()) == (list(range(32)), ROUNDS * BATCH - 32)
    state, info = learn(agent, spec, feedback(0))
    assert info.overflowed.sum() == ROUNDS * BATCH - 128
    np.testing.assert_array_equal(
        state.form.basis.points, feedback(0).played.features.reshape(-1, 3)[:128]
    )


def test_a_ridge_too_small_for_float32_is_reported():
    fine, too_fine = (
        follow(KernelUCB(0.1, ridge), feedback(0))[2].imprecise for ridge in (1e-4, 1e-5)
    )
    assert (fine.sum(), too_fine.sum()) == (0, ROUNDS * BATCH)


def test_the_papers_alpha_is_there_by_name():
    state = jax.jit(KernelUCB("paper").init)(KEYS[0], jb.envs.Kernel().spec(100, 1))
    assert state.alpha == pytest.approx(np.sqrt(np.log(2 * 10 * 100 / 0.1) / 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.sweep(KernelMinMax(), jb.envs.Linear()), r"wrap it: ZeroAfter\(ticks, agent\)"),
        (lambda: KernelUCB(alpha="wide"), "alpha must be a number or paper"),
        (lambda: KernelUCB(kernel="linear", length_scale=1), "no length scale"),
        (lambda: jb.sweep(KernelMinMax(), jb.envs.Kernel(), 10**6), "not enough memory"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(jb.SettingError, match=message):
        call()
