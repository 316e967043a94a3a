import os
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.agents import Greedy, OTFLinTS, Random
from jaxbandit.envs import Fixed, Geometric, Linear

KEY = jax.random.key(0)
ENV = Linear(delay=Geometric(10))


def test_goes_inside_jit_vmap_and_scan():
    def regret(key, sigma, mean):
        return jb.simulate(key, OTFLinTS(sigma=sigma), Linear(delay=Geometric(mean)), 60).regret

    rows = jax.random.split(KEY, 3), jnp.array([0.2, 0.5, 1]), jnp.array([2.0, 5, 20])
    looped = np.array([regret(*row) for row in zip(*rows, strict=True)])
    assert (np.diff(looped) >= -1e-5).all()
    np.testing.assert_allclose(jax.jit(jax.vmap(regret))(*rows), looped, rtol=1e-4)
    np.testing.assert_allclose(jax.lax.map(lambda row: regret(*row), rows), looped, rtol=1e-4)


def test_all_agents_face_the_same_world():
    a, b = (jb.simulate(KEY, agent, ENV, 200, batch=3) for agent in (Greedy(), Random()))
    np.testing.assert_array_equal(a.delay, b.delay)
    np.testing.assert_array_equal(a.reward[a.arm == b.arm], b.reward[a.arm == b.arm])
    assert a.regret[-1] < b.regret[-1]


def test_a_reward_is_first_usable_one_round_after_its_delay():
    def arms(delay):
        return jb.simulate(KEY, Greedy(), Linear(arms=1000, delay=Fixed(delay)), 30).arm[:, 0]

    first = jnp.argmax(jb.simulate(KEY, Greedy(), Linear(arms=1000), 30).reward[:, 0])
    assert jnp.argmax(arms(7) != arms(1000)) == first + 7 + 1


def test_an_illegal_choice_is_counted_and_spoils_the_regret():
    @jb.pytree
    class IgnoresMasks(Random):
        def select(self, key, state, context):
            return jb.Decision(jnp.int32(0))

    env = Linear(available=0.5)
    rollout = jb.simulate(KEY, IgnoresMasks(), env, 40)
    assert rollout.info.illegal > 5
    assert jnp.isnan(rollout.regret[-1])
    with pytest.raises(RuntimeError, match="ignores-masks chose an arm that was not on offer"):
        jb.sweep(IgnoresMasks(), env, 40, replicas=2)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"select": lambda *_: jnp.int32(0)}, "Slip.select must return Decision"),
        ({"select": lambda *_: jb.Decision(jb.Decision(0))}, "one integer arm"),
        ({"select": lambda *_: jb.Decision(jnp.zeros(1, int))}, r"not Decision\(arm='int32\[1\]'"),
        ({"update": lambda *_: (1, 2)}, r"Slip.update must return \(state, "),
        ({"init": lambda *_: 0, "update": lambda *_: (0.5, jb.Info())}, r"int32\[\] into float32"),
        ({"__annotations__": {"mode": str}, "mode": "a"}, "Slip.mode is no number or array"),
    ],
)
def test_slips_in_a_users_agent_are_named(methods, message):
    agent = jb.pytree(type("Slip", (Random,), methods))()
    for run in (jb.sweep, partial(jb.simulate, KEY)):
        with pytest.raises(jb.SettingError, match=message):
            run(agent, ENV, 5)


def test_a_negative_delay_is_an_error():
    @jb.pytree
    class Backwards:
        def sample(self, key, size):
            return jnp.full(size, -1)

    with pytest.raises(RuntimeError, match="was given a negative delay"):
        jb.sweep(Random(), Linear(delay=Backwards()), 10, replicas=2)


@pytest.mark.slow
def test_works_with_float64_switched_on():
    script = """
import jax, jaxbandit as jb
env = jb.envs.Linear(theta="random", delay=jb.envs.Uniform(0, 9))
assert jb.sweep(jb.agents.OTFLinUCB(), env, 20, batch=20, replicas=2).regret[..., -1].min() > 0
# A stray float64 breaks a loop when it is traced.
for agent, world in [
    (jb.agents.BootstrapLinTS(), env),
    (jb.agents.OTFLinTS(), env),
    (jb.agents.KernelMinMax(), jb.envs.Kernel()),
    (jb.agents.ZeroAfter(3, jb.agents.GPUCBSDF(landmarks=9)), jb.envs.Dataset([[0], [1]], [0, 1])),
    (jb.agents.BootstrapTS(), jb.envs.Logistic(window=5)),
]:
    jax.eval_shape(lambda key: jb.simulate(key, agent, world, 20), jax.random.key(0))
"""
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"JAX_ENABLE_X64": "1"}, check=True
    )


@pytest.mark.parametrize(
    ("agent", "env", "sizes", "message"),
    [
        (Greedy(), ENV, {"horizon": 0}, "horizon must be at least 1, not 0"),
        (Greedy(), ENV, {"horizon": 10, "batch": -1}, "batch must be at least 1"),
        (Greedy(), ENV, {"horizon": 10**6, "batch": 10**6}, "horizon x batch must be below"),
        (Greedy(), Linear(arms=10**7, dim=10**4), {"horizon": 10}, "not enough memory"),
        (Greedy, ENV, {"horizon": 10}, "is no agent"),
        ("greedy", ENV, {"horizon": 10}, "is no agent"),
        (ENV, Greedy(), {"horizon": 10}, "is no environment"),
        (type("Bare", (), {"select": 0})(), ENV, {"horizon": 10}, "decorate Bare"),
    ],
)
def test_impossible_runs_are_refused_before_compiling(compiles, agent, env, sizes, message):
    with pytest.raises(jb.SettingError, match=message):
        jb.simulate(KEY, agent, env, **sizes)
    with pytest.raises(jb.SettingError, match=message):
        jb.sweep(agent, env, **sizes)
    assert not compiles
