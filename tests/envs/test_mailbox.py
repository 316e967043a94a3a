import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.envs import NEVER, Mailbox

HORIZON = 120


def deliveries(reward, delay, slots=None, **rules):
    """Decision i has the features (i, -i) and the arm id i + 1."""
    batch = delay.shape[1]
    spec = jb.Spec(arms=1, shared_dim=1, arm_dim=1, batch=batch, horizon=HORIZON, **rules)

    def step(mailbox, row):
        ids = row[0][:, None]
        contexts = jb.Context(1.0 * ids, -1.0 * ids[:, None], ids >= 0, ids + 1)
        return mailbox.exchange(contexts, jnp.zeros(batch, jnp.int32), *row[1:])

    rows = jnp.arange(delay.size).reshape(delay.shape), jnp.float32(reward), jnp.int32(delay)
    return jax.device_get(jax.lax.scan(step, Mailbox.empty(spec, slots), rows)[1])


@pytest.mark.usefixtures("form")
@pytest.mark.parametrize(
    ("batch", "window", "rewards"),
    [(1, None, "conversions"), (1, 0, "conversions"), (3, 10, "values"), (200, 10, "conversions")],
)
def test_each_reward_arrives_once_on_time_with_its_decision(batch, window, rewards):
    rng = np.random.default_rng(batch)
    reward = rng.integers(0, 2, (HORIZON, batch)) * (-2.5 if rewards == "values" else 1)
    delay = rng.choice([0, 1, 2, 10, 11, 50, NEVER], (HORIZON, batch))
    seen = deliveries(reward, delay, window=window, rewards=rewards)

    due = np.arange(HORIZON)[:, None] + delay
    shown = (due < HORIZON) & (delay <= (NEVER if window is None else window))
    shown &= (reward > 0) | (rewards == "values")
    valid, arrived = seen.arrived.valid, seen.arrived
    ids = arrived.id[valid]
    assert sorted(ids) == np.flatnonzero(shown).tolist()
    np.testing.assert_array_equal(np.nonzero(valid)[0], due.ravel()[ids])
    np.testing.assert_array_equal(seen.clock, np.arange(HORIZON) + 1)
    np.testing.assert_array_equal(seen.value[valid], reward.ravel()[ids])
    np.testing.assert_array_equal(seen.delay[valid], delay.ravel()[ids])
    np.testing.assert_array_equal(arrived.time[valid], ids // batch)
    np.testing.assert_array_equal(arrived.arm_id[valid], ids + 1)
    np.testing.assert_array_equal(arrived.shared[valid][:, 0], ids)
    np.testing.assert_array_equal(arrived.features[valid][:, 0], -ids)
    assert not any(a[~valid].any() for a in [*arrived, seen.value, seen.delay]), "a slot leaks"


@pytest.mark.usefixtures("form")
@pytest.mark.parametrize("window", [None, 19])
def test_a_burst_is_spread_over_the_next_rounds_and_the_clock_waits(window):
    time = np.arange(HORIZON)[:, None].repeat(2, axis=1)
    delay = np.where(time < 80, 19 - time % 20, NEVER)  # 40 rewards fall due together
    seen = deliveries(np.ones_like(delay), delay, slots=3, window=window)
    rounds, ids = np.nonzero(seen.arrived.valid)[0], seen.arrived.id[seen.arrived.valid]
    due = (time + delay).ravel()
    assert sorted(ids) == list(range(160))
    assert (rounds >= due[ids]).all()
    for now, clock in enumerate(seen.clock):
        assert set(np.flatnonzero(due < clock)) <= set(ids[rounds <= now])
    assert (seen.clock[25], seen.clock[-1]) == (19, HORIZON)
