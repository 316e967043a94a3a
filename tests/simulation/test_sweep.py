import re
import signal
import threading
from functools import partial

import jax
import numpy as np
import pytest
from rich.progress import Progress

import jaxbandit as jb
from jaxbandit.agents import BootstrapLinTS, Greedy, OTFLinTS, OTFLinUCB, Random
from jaxbandit.core.lanes import on_cpu
from jaxbandit.envs import Geometric, Linear
from jaxbandit.simulation import hardware, program
from jaxbandit.simulation.rollout import checked_footprint

ENV = Linear(delay=Geometric(10), theta="random")
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(("agent", "batch"), [(OTFLinTS(), 20), slow(BootstrapLinTS(), 1)])
def test_a_replica_is_simulate_with_its_own_key(form, agent, batch):
    results = jb.sweep(agent, ENV, 25, batch=batch, replicas=5, seed=3, points=7)
    assert results.rounds.tolist() == [4, 8, 12, 16, 20, 24, 25]
    for replica in (0, 4):
        key = jax.random.fold_in(jax.random.key(3), replica)
        expected = jb.simulate(key, agent, ENV, 25, batch).regret[results.rounds - 1]
        np.testing.assert_allclose(results.regret[0, 0, replica], expected, rtol=1e-4)


@pytest.mark.slow
def test_replicas_do_not_depend_on_their_number_the_cores_or_the_chunks(form, monkeypatch):
    def regret(**sizes):
        return jb.sweep(OTFLinTS(), ENV, 50, **sizes).regret[0, 0]

    many = regret(replicas=37, workers=3)
    assert len(np.unique(many[:, -1])) == 37
    np.testing.assert_allclose(regret(replicas=2, workers=1), many[:2], rtol=1e-4)
    room = 5 * checked_footprint(OTFLinTS(), ENV, ENV.spec(50, 1)).peak
    monkeypatch.setattr(hardware, "device_memory", lambda: 4 * room)
    np.testing.assert_allclose(regret(replicas=37), many, rtol=1e-4)


def test_a_grid_of_8_settings_and_32_seeds_compiles_once(compiles):
    traces = []

    @jb.pytree
    class Counted(OTFLinTS):
        def update(self, *args):
            traces.append(self)
            return super().update(*args)

    sigmas = np.geomspace(0.05, 5, 8)
    results = jb.sweep(jb.grid(Counted(), sigma=sigmas), ENV, 50, replicas=32)
    assert len(traces) == 1
    alone = jb.sweep(OTFLinTS(sigma=sigmas[5]), ENV, 50, replicas=32)
    np.testing.assert_allclose(results.regret[0, 5], alone.regret[0, 0], rtol=1e-4)

    assert compiles
    compiles.clear()
    envs = jb.grid(ENV, delay=[Geometric(2), Geometric(40)], available=[0.5, 1])
    again = jb.sweep(jb.grid(Counted(), sigma=sigmas + 1), envs, 50, replicas=32, seed=9)
    assert (len(traces), compiles) == (1, [])
    assert len(np.unique(again.regret[:, 0, :, -1].mean(axis=1))) == 4


@pytest.mark.parametrize(
    "agent",
    [slow(BootstrapLinTS()), slow(jb.agents.ConversionTS()), OTFLinUCB(), OTFLinTS(), Greedy()],
)
def test_the_main_agents_compile_to_one_cpu_kernel(agent):
    if not on_cpu():
        pytest.skip("native kernels are for CPUs")
    env = Linear(window=50)
    spec = env.spec(300, 1)
    compiled = program.first_that_fits(
        program.drafts(agent, env, spec, 1, checked_footprint(agent, env, spec), share=1)
    )
    # A product of two matrices would turn it back into many kernels, and XLA would not say so.
    assert not re.search(r"\[(?!1,\d+\])[\d,]+,(?!1\])\d+\]\S* dot\(", compiled.advance.as_text())
    assert 'xla_cpu_small_call="true"' in compiled.advance.as_text()
    assert compiled.width > 1


def test_statistics_and_labels():
    envs = {"slow": Linear(delay=Geometric(50)), "fast": Linear(delay=Geometric(2))}
    results = jb.sweep([Greedy(ridge=2), Random(), Random()], envs, 40, replicas=6, points=4)
    assert results.agents == ["greedy:ridge=2", "random", "random (2)"]
    greedy, random, _ = results.regret[1].astype(float)
    for curve, replicas in [
        (results.curve("greedy:ridge=2", "fast"), greedy),
        (results.difference("greedy:ridge=2", "random", "fast"), greedy - random),
    ]:
        np.testing.assert_allclose(curve.mean, replicas.mean(axis=0), atol=1e-6)
        np.testing.assert_allclose(curve.se, replicas.std(axis=0, ddof=1) / 6**0.5, atol=1e-6)
    assert not results.difference("random", "random (2)", "slow").se.any()
    assert len(results.table()) == 2 * 3 * 4
    assert results.table()[15].items() - results.summary()[3].items() == {("round", 40)}
    assert f"{greedy[:, -1].mean():.1f} ±" in repr(results)
    with pytest.raises(jb.SettingError, match="env must be one of"):
        results.curve("random")


def test_trouble_is_reported():
    @jb.pytree
    class Fails(Random):
        def update(self, key, state, feedback):
            return state, jb.Info(failed=1)

    with pytest.warns(UserWarning, match="fails had a fit with no finite result, 30 times"):
        jb.sweep(Fails(), ENV, 10, replicas=3)


def test_ctrl_c_stops_a_sweep_that_would_take_hours(monkeypatch):
    once = threading.Lock()

    def interrupt(*_):
        if once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr(Progress, "advance", interrupt)
    with pytest.raises(KeyboardInterrupt):
        jb.sweep(Greedy(), Linear(window=5), 10**9, replicas=100, progress=False)
    assert not [thread for thread in threading.enumerate() if "ThreadPool" in thread.name]


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: jb.sweep([], ENV), "at least one agent"),
        (lambda: jb.sweep(Greedy(), ENV, replicas=0), "replicas must be at least 1"),
        (lambda: jb.sweep(Greedy(), ENV, seed=-1), "seed must be at least 0"),
        (lambda: jb.sweep(Greedy(), ENV, replicas=10**9), "not enough memory: the results"),
        (lambda: jb.sweep(Greedy(), ENV, checkpoint_every=-1), "checkpoint_every must be at least"),
        (lambda: jb.grid(ENV, theta="random"), "needs a list of values for theta"),
        (lambda: jb.grid(Greedy(), rigde=[1]), "no setting 'rigde'"),
        (lambda: jb.grid(Greedy(), ridge=[1, 0]), "ridge must be above 0"),
    ],
)
def test_bad_sweeps_are_named(run, message):
    with pytest.raises(jb.SettingError, match=message):
        run()
