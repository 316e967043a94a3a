import collections
import json
import subprocess
import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxbandit as jb
from jaxbandit.agents.kernel_base import KernelAgent
from jaxbandit.logs.saving import archive as saving
from jaxbandit.logs.saving.archive import load, save
from tests.logs.live_helpers import Coin, Notes, small_files

FIXTURES = Path(__file__).parent / "fixtures"
SPEC = jb.Spec(arms=3, arm_dim=2, capacity=32, window=4)
KINDS = [getattr(jb.agents, name) for name in jb.agents.__all__]
AGENTS = [jb.agents.ZeroAfter(agent=k()) if issubclass(k, KernelAgent) else k() for k in KINDS]


@pytest.fixture
def path(tmp_path):
    save(tmp_path / "agent.npz", jb.agents.Greedy(), np.arange(500.0))
    return tmp_path / "agent.npz"


def rewrite(path, change=lambda header: header, **arrays):
    with np.load(path) as file:
        arrays = dict(file) | arrays
    header = change(arrays["jaxbandit"].tobytes().decode())
    np.savez(path, **arrays | {"jaxbandit": np.frombuffer(header.encode(), np.uint8)})


def same(first, second):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    chex.assert_trees_all_equal(first, second, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS, ids=lambda a: type(getattr(a, "agent", a)).__name__)
def test_every_agent_comes_back_the_same(agent, path):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: agent.init(jax.random.key(0), SPEC))
    state = jax.tree.map(lambda a: rng.uniform(0, 9, a.shape).astype(a.dtype), shapes)
    save(path, agent, state)
    loaded = load(path)
    assert loaded[0] == agent
    same(loaded[1], state)


def test_every_kind_of_leaf_keeps_its_type_and_value(path):
    key, grid = jax.random.key(3), jb.agents.Greedy(m=4)
    grid = jax.tree.map(lambda _: np.array([1.0, 2.0]), grid)
    state = {
        "a": [np.float64(0.1), jnp.ones(2, jnp.bfloat16)],
        "b": {1: (None, np.inf, 2**70, "é")},
    }
    save(path, grid, (key, state))
    agent, (loaded_key, loaded) = load(path)
    same(agent, grid)
    assert loaded_key == key
    assert repr(loaded) == repr(state)


def test_classes_and_functions_of_your_own_come_from_like(path):
    def kernel(params, x, y):
        return params * x @ y

    def both(number):
        agent = jb.agents.KernelUCB(kernel=jb.models.Kernel(kernel, number))
        ordered = collections.OrderedDict(z=np.full(2, number), a=optax.EmptyState())
        return agent, (Coin(number), Notes(*[number] * len(Notes._fields)), ordered)

    save(path, *both(0.5))
    with pytest.raises(jb.SettingError, match=r"needs kernel.*like="):
        load(path)
    same(load(path, like=both(0.25)), both(0.5))


def test_any_static_setting_is_checked_against_like(path):
    @jb.pytree
    class Picky:
        banned: frozenset = jb.static()

    save(path, Picky(frozenset("ab")), None)
    assert load(path, like=(Picky(frozenset("ba")), None))[0].banned == {"a", "b"}
    with pytest.raises(jb.SettingError, match="like="):
        load(path, like=(Picky(frozenset("c")), None))


@pytest.mark.parametrize("name", ["this.s", "os.system", "jaxbandit.logs.live.Live", "Popen"])
def test_a_name_in_a_file_is_never_imported_or_called(path, name):
    rewrite(path, lambda header: header.replace("jaxbandit.agents.Greedy", name))
    with pytest.raises(jb.SettingError, match=f"needs {name}"):
        load(path)
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"\xf0?", b"\xf1?")), "CRC"),
        (lambda path: np.savez(path, other=1), "not saved by this"),
        (lambda path: rewrite(path, **{"0": np.array([{}])}), "allow_pickle"),
        (lambda path: rewrite(path, lambda _: '{"version": 99}'), "format 99.*upgrade"),
        (lambda path: rewrite(path, lambda text: text.replace("ridge", "edge")), "has no edge"),
    ],
)
def test_a_file_that_cannot_be_read_is_left_as_it_was(path, spoil, message):
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(jb.SettingError, match=message):
        load(path)
    assert path.read_bytes() == before


def test_a_setting_newer_than_the_file_takes_its_default(path):
    rewrite(path, lambda header: header.replace(', ["ridge", 1.0]', ""))
    assert b"ridge" not in path.read_bytes()
    assert load(path)[0] == jb.agents.Greedy()


def test_a_failed_save_leaves_the_old_file_and_no_other(path):
    before = path.read_bytes()
    with pytest.raises(jb.SettingError, match="cannot be saved"):
        save(path, jb.agents.Greedy(), {"set": {1}})
    with small_files(), pytest.raises(OSError, match="too large"):
        save(path, jb.agents.Greedy(), np.ones(10_000))
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("version", range(1, saving.VERSION + 1))
def test_a_file_of_every_format_loads(version):
    agent, state = load(FIXTURES / f"agent-{version}.npz")
    assert agent == jb.agents.OTFLinUCB(m=3, ridge=4)
    assert jax.tree.structure(state) == jax.tree.structure(jax.eval_shape(agent.init, None, SPEC))
    np.testing.assert_array_equal(state.ridge.root.value, np.eye(2) / 2)


def knows_its_best_arm(agent, state, spec, features):
    """Straight from the file, and again after it has refitted on what the file held."""
    chex.assert_trees_all_equal_shapes_and_dtypes(state, jax.eval_shape(agent.init, None, spec))
    key, slots = jax.random.key(0), np.zeros(20, np.int32)
    request = jb.Context(jnp.zeros(0), features, jnp.ones(2, bool), jnp.arange(2))
    nothing = jb.Plays(slots > 0, slots, slots, slots, np.zeros((20, 0)), features[slots])

    @jax.jit
    def chances(state):
        later = agent.update(key, state, jb.Feedback(nothing, nothing, slots, slots, 30))[0]
        return [agent.select(key, each, request).probabilities[1] for each in (state, later)], later

    found, later = chances(state._replace(rounds=jnp.int32(0)))
    assert min(found) > 0.9
    return later


def test_a_saved_conversion_ts_keeps_its_arms_own_delays():
    """In 40 even rounds of 1,000, one arm converted 5% at once, and one 6% after about 10 ticks."""
    agent, state = load(FIXTURES / "unequal-delays-1.npz")
    beliefs = agent.beliefs(state)
    np.testing.assert_allclose(beliefs.converted_by[:, 1], [0.91, 0.1], atol=0.07)
    np.testing.assert_allclose(beliefs.rate, [0.05, 0.06], rtol=0.12)
    assert beliefs.rate[1] > beliefs.rate[0]
    assert beliefs.chance_of_change < 0.1


def test_a_saved_conversion_ts_still_knows_its_best_arm():
    """It has seen 30 rounds of 20 requests in Arms([0.1, 0.6], delays of mean 1, window 4)."""
    agent, state = load(FIXTURES / "conversion-ts-1.npz")
    state = knows_its_best_arm(agent, state, jb.Spec(2, batch=20, window=4), np.zeros((2, 0)))
    beliefs = agent.beliefs(state)
    np.testing.assert_allclose(beliefs.rate[beliefs.arm_id == 1], [0.6], atol=0.05)


@pytest.mark.slow
def test_the_other_cohort_agents_of_format_1_carry_on():
    """They met the same arms. For the last, those had the years 2020 and 2026 as a feature."""
    agents, states = load(FIXTURES / "cohort-agents-1.npz")
    assert [type(a).__name__ for a in agents] == ["DTS", "DelayedUCB", "WaitTS", "ConversionTS"]
    for agent, state in zip(agents, states, strict=True):
        features = np.float32([[2020], [2026]])[:, : len(state.cohorts.origin)]
        spec = jb.Spec(2, features.shape[1], batch=20, window=4)
        knows_its_best_arm(agent, state, spec, features)
        np.testing.assert_allclose(
            state.cohorts.delays.sum(axis=1), state.cohorts.conversions.sum(axis=0), rtol=1e-5
        )
    assert state.cohorts.fences.low < 2020 < 2026 < state.cohorts.fences.high


def test_a_class_that_moves_keeps_its_tag(path, monkeypatch):
    monkeypatch.setattr(jb.Spec, "__module__", "jaxbandit.somewhere.else")
    save(path, None, SPEC)
    assert b"jaxbandit.core.records.Spec" in path.read_bytes()
    assert load(path)[1] == SPEC


@pytest.mark.slow
def test_a_new_process_makes_the_same_next_hundred_decisions(path):
    agent, env = jb.agents.ConversionTS(), jb.envs.Linear(delay=jb.envs.Geometric(20))
    state = jb.simulate(jax.random.key(0), agent, env, horizon=50).state
    save(path, agent, state)
    script = (
        "import sys; from tests.logs.test_saving import *; print(next_arms(*load(sys.argv[1])))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, path], cwd=FIXTURES.parents[2])
    assert json.loads(printed) == next_arms(agent, state)


def next_arms(agent, state):
    def choose(key):
        features = jax.random.uniform(key, (10, 5))
        request = jb.Context(jnp.zeros(0), features, jnp.ones(10, bool), jnp.arange(10))
        return agent.select(key, state, request).arm

    return jax.jit(jax.vmap(choose))(jax.random.split(jax.random.key(1), 100)).tolist()
