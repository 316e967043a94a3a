"""What every agent must do."""

import dataclasses
from operator import itemgetter

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.agents.cohort_base import CohortAgent
from jaxbandit.agents.kernel_base import KernelAgent
from jaxbandit.agents.rate_ts import RateTS
from tests.plain import context, random_feedback

# The kernel agents differ only in their labels, so one stands for all, inside its wrapper.
KINDS = [getattr(jb.agents, name) for name in jb.agents.__all__]
AGENTS = [kind() for kind in KINDS if not issubclass(kind, KernelAgent | jb.agents.ZeroAfter)]
AGENTS += [
    jb.agents.OTFLinUCB(m=5, width="theorem"),
    jb.agents.ZeroAfter(6, jb.agents.KernelMinMax()),
]
QUICK = ["ConversionTS", "BootstrapLinTS", "OTFLinUCB", "OTFLinTS", "Greedy", "Random"]
ENV = jb.envs.Linear(dim=3, arms=3, delay=jb.envs.Geometric(4))
SPEC = ENV.spec(41, 2)
KEYS = jax.random.split(jax.random.key(7), 1200)
FEATURES = np.array([[0.9, 0.1, 0.4], [0.2, 0.8, 0.5], [0.5, 0.6, 0.6]])


@jax.jit
def update(agent, *args):
    with jax.numpy_rank_promotion("raise"):
        return agent.update(*args)


@jax.jit
def select_many(agent, state, request):
    return jax.vmap(lambda key: agent.select(key, state, request))(KEYS)


@pytest.fixture(scope="module")
def rounds():
    return random_feedback(ENV, 41, batch=2)[1]


@pytest.fixture(scope="module")
def last(rounds):
    return jax.tree.map(lambda a: a[40], rounds)


def case(agent):
    name = type(agent).__name__
    return pytest.param(agent, id=name, marks=[] if name in QUICK else [pytest.mark.slow])


def reads_features(agent):
    by_id = isinstance(agent, CohortAgent) and not isinstance(agent, RateTS)
    return not by_id and not isinstance(agent, jb.agents.Random)


@pytest.fixture(scope="module", params=list(map(case, AGENTS)))
def agent(request):
    return request.param


@pytest.fixture(scope="module")
def state(agent, rounds):
    state = agent.init(KEYS[0], SPEC)
    for index in range(40):
        state = update(agent, KEYS[index], state, jax.tree.map(itemgetter(index), rounds))[0]
    return state


def test_eager_equals_jit_and_vmap_equals_a_loop(agent, state, last):
    request = context(FEATURES)
    eager = [int(agent.select(key, state, request).arm) for key in KEYS[:8]]
    assert select_many(agent, state, request).arm[:8].tolist() == eager

    batched = jax.jit(jax.vmap(lambda key: agent.update(key, state, last)[0]))(KEYS[:2])
    for lane in range(2):
        jitted = update(agent, KEYS[lane], state, last)[0]
        one = jax.tree.map(lambda a, lane=lane: a[lane], batched)
        chex.assert_trees_all_close(one, jitted, atol=1e-3)
    eager = agent.update(KEYS[1], state, jax.device_put(last))[0]
    chex.assert_trees_all_close(eager, jitted, atol=1e-3)


def test_an_agent_made_again_compiles_nothing(agent, state, last, compiles):
    update(agent, KEYS[0], state, last)
    compiles.clear()
    update(dataclasses.replace(agent), KEYS[0], state, last)
    assert not compiles


@pytest.mark.parametrize("masked", range(3))
def test_masks_are_obeyed(agent, state, masked):
    decisions = select_many(agent, state, context(FEATURES, np.arange(3) != masked))
    assert set(decisions.arm.tolist()) <= {0, 1, 2} - {masked}
    if decisions.probabilities is not None:
        np.testing.assert_allclose(decisions.probabilities.sum(axis=1), 1, rtol=1e-6)
        assert not decisions.probabilities[:, masked].any()


def test_identical_arms_are_chosen_equally_often(agent, state):
    request = context(FEATURES[[2, 2, 2]])._replace(arm_id=jnp.zeros(3, jnp.int32))
    arms = select_many(agent, state, request).arm
    np.testing.assert_allclose(np.bincount(arms) / len(arms), 1 / 3, atol=0.05)


def test_every_arm_is_tried_before_any_feedback(agent):
    arms = select_many(agent, agent.init(KEYS[0], SPEC), context(np.eye(3))).arm[:100]
    assert set(arms.tolist()) == {0, 1, 2}


def test_empty_slots_teach_nothing(agent, state, last):
    def spoil(a):
        empty = ~last.arrived.valid.reshape(-1, *[1] * (a.ndim - 1))
        return a if a.dtype == bool else np.where(empty, 1, a)

    arrived, value, delay = jax.tree.map(spoil, (last.arrived, last.value, last.delay))
    spoilt = last._replace(arrived=arrived, value=value, delay=delay)
    chex.assert_trees_all_close(*(update(agent, KEYS[0], state, x)[0] for x in (last, spoilt)))


def test_nan_neither_wins_nor_enters_the_state(agent, state, last):
    if not reads_features(agent):
        pytest.skip("this agent reads no features")
    request = context(np.where(np.arange(3)[:, None] == 0, np.nan, FEATURES))
    assert 0 not in select_many(agent, state, request).arm.tolist()
    features = jnp.asarray(last.played.features).at[0, 0].set(np.nan)
    spoilt = last._replace(played=last.played._replace(features=features))
    after, info = update(agent, KEYS[0], state, spoilt)
    assert info.non_finite == 1
    chex.assert_tree_all_finite(after)
