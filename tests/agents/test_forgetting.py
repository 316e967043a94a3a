import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb

BATCH = 8


@pytest.mark.slow
def test_an_arm_unseen_through_10000_steps_is_back_at_its_prior():
    """Arm 0 fails for 100 steps, arm 1 then converts one in eight, and arm 2 is never played."""
    agent, key = jb.agents.ConversionTS(half_life=50, members=1024), jax.random.key(0)
    nothing, slots = jnp.zeros((BATCH, 0)), jnp.arange(BATCH)
    request = jb.Context(nothing[0], nothing[:3], jnp.ones(3, bool), jnp.arange(3))

    def step(state, time):
        arm = jnp.where((time < 100) & (slots > 3), 0, 1)
        played = jb.Plays(slots >= 0, BATCH * time + slots, 0 * slots + time, arm, nothing, nothing)
        arrived = played._replace(valid=slots == 0)
        feedback = jb.Feedback(played, arrived, jnp.ones(BATCH), 0 * slots, time + 1)
        return agent.update(jax.random.fold_in(key, time), state, feedback)[0]

    @jax.jit
    def after(steps):
        first = agent.init(key, jb.Spec(arms=3, batch=BATCH, window=10))
        state = jax.lax.fori_loop(0, steps, lambda time, state: step(state, time), first)
        return state, agent.select(key, state, request).probabilities

    assert after(100)[1][0] < 0.01
    state, chances = after(10_100)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
    assert chances[0] > 0.1
    assert chances[0] == pytest.approx(chances[2], abs=0.08)
