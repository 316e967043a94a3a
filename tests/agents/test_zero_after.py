import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.agents import Greedy, Random, ZeroAfter
from jaxbandit.cli.specs import parse
from tests import plain

ROUNDS, BATCH, WAIT = 40, 3, 6
ENV = jb.envs.Linear(delay=jb.envs.Geometric(6))


@jb.pytree
class Listener(Random):
    """Keeps, for each decision: how often it arrived, and its value, delay, clock and feature."""

    def init(self, key, spec):
        assert (spec.rewards, spec.window) == ("binary", WAIT)
        return jnp.zeros((spec.capacity, 5))

    def update(self, key, heard, feedback):
        arrived = feedback.arrived
        news = [
            arrived.valid,
            feedback.value,
            feedback.delay,
            arrived.valid * feedback.clock,
            arrived.features[:, 0],
        ]
        return heard.at[arrived.id].add(jnp.stack(news, axis=1)), jb.Info()


learn = jax.jit(plain.learn)


def test_every_decision_is_answered_once_by_its_conversion_or_by_a_zero():
    _, rounds, truth = plain.random_feedback(ENV, ROUNDS, BATCH)
    state, info = learn(ZeroAfter(WAIT, Listener()), ENV.spec(ROUNDS, BATCH), rounds)
    converts = (truth.reward > 0) & (truth.delay <= WAIT)
    assert (truth.delay[truth.reward > 0][:, None] == [WAIT, WAIT + 1]).any(axis=0).all()
    delay = np.where(converts, truth.delay, WAIT)
    clock = rounds.played.time + delay + 1
    expected = np.stack(
        [clock > 0, converts, delay, clock, rounds.played.features[..., 0]], axis=-1
    )
    np.testing.assert_allclose(
        state.agent, (expected * (clock <= ROUNDS)[..., None]).reshape(-1, 5)
    )
    assert not info.overflowed.any()


def test_a_clock_that_lags_delays_the_zeros_and_one_that_stops_is_reported():
    rounds, agent = plain.random_feedback(ENV, ROUNDS, BATCH)[1], ZeroAfter(WAIT, Listener())
    lagging = rounds._replace(clock=rounds.clock // 5 * 5)
    state, info = learn(agent, ENV.spec(ROUNDS, BATCH), lagging)
    assert (state.agent[: 28 * BATCH, 0] == 1).all()
    assert not info.overflowed.any()
    info = learn(agent, ENV.spec(ROUNDS, BATCH), rounds._replace(clock=0 * rounds.clock))[1]
    assert info.overflowed.sum() == (ROUNDS - 2 * (WAIT + 1)) * BATCH


def test_its_spec_holds_another():
    assert parse("agent", "zero-after:9,agent=greedy:m=3,ridge=2") == ZeroAfter(9, Greedy(3, 2))


def test_it_needs_a_wait():
    with pytest.raises(jb.SettingError, match="needs the ticks to wait"):
        jb.sweep(ZeroAfter(), ENV)
