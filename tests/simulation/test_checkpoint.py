import shutil
import signal
import threading
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from rich.progress import Progress

import jaxbandit as jb
from jaxbandit.agents import Greedy, Random
from jaxbandit.envs import Geometric, Linear, Pareto
from jaxbandit.simulation import archive, code, runner
from jaxbandit.simulation.fingerprint import fingerprint, settings_of

FIXTURES = Path(__file__).parent / "fixtures"
ENV = Linear(dim=2, arms=3, delay=Geometric(4))


def sweep(folder=None, **changes):
    """Two chunks of 10 lanes, in turn."""
    options = {"agents": {"a": Greedy(), "b": Greedy(ridge=9)}, "envs": {"world": ENV}}
    options |= {"horizon": 30, "replicas": 10, "points": 5, "workers": 1, "checkpoint_every": 0}
    return jb.sweep(**options | changes, checkpoint=folder, progress=False)


class Crash(Exception):
    pass


class Watch:
    """Makes segments one round long, counts them, and calls `act` after the `at`-th."""

    def __init__(self, monkeypatch):
        self.segments, self.at, self.act = 0, None, None
        monkeypatch.setattr(Progress, "advance", self.advance)
        monkeypatch.setattr(runner, "_SEGMENT_SECONDS", 0)
        monkeypatch.setattr(runner, "_PLAY_A_SAVE", 0)

    def advance(self, *_):
        self.segments += 1
        if self.segments == self.at:
            self.act()

    def crash(self, at, folder, **changes):
        def act():
            raise Crash

        self.segments, self.at, self.act = 0, at, act
        with pytest.raises(Crash):
            sweep(folder, **changes)
        self.segments, self.at = 0, None


@pytest.fixture
def watch(monkeypatch):
    return Watch(monkeypatch)


@pytest.fixture(scope="module")
def whole():
    return sweep()


def assert_same(results, expected):
    np.testing.assert_allclose(results.regret, expected.regret, rtol=1e-4, atol=1e-6)
    np.testing.assert_array_equal(results.info, expected.info)


def kinds(folder):
    return sorted(path.name.split("-")[0] for path in folder.iterdir())


def test_a_sweep_resumes_at_the_round_that_it_had_saved(whole, watch, tmp_path):
    watch.crash(23 + 11, tmp_path)  # the first chunk takes 8 rounds, and then 22 segments
    assert kinds(tmp_path) == ["done", "settings.npz", "state"]
    assert_same(sweep(tmp_path), whole)
    assert watch.segments == 1 + (30 - 10 - 8)
    assert kinds(tmp_path) == ["done", "done", "settings.npz"]

    watch.segments = 0
    assert_same(sweep(tmp_path), whole)
    assert watch.segments == 0


def test_ctrl_c_saves_at_once(whole, watch, tmp_path):
    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert stopping.wait(60)

    # The pool is shut down only after the workers have been told to stop.
    stopping, shutdown = threading.Event(), runner.ThreadPoolExecutor.shutdown
    watch.at, watch.act = 23 + 4, interrupt
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            runner.ThreadPoolExecutor,
            "shutdown",
            lambda *args, **how: (watch.segments and stopping.set(), shutdown(*args, **how)),
        )
        with pytest.raises(KeyboardInterrupt):
            sweep(tmp_path, checkpoint_every=1000)
    assert_same(sweep(tmp_path), whole)
    assert watch.segments == 23 + 4 + 1 + (30 - 4 - 8)


@pytest.mark.filterwarnings("error")
def test_a_state_may_hold_keys_and_narrow_floats(watch, tmp_path):
    @jb.pytree
    class Drifts:
        def init(self, key, spec):
            return key, jnp.zeros((), jnp.bfloat16)

        def select(self, key, state, context):
            return jb.Decision((jax.random.key_data(state[0])[0] + state[1].astype("uint32")) % 3)

        def update(self, key, state, feedback):
            return (state[0], state[1] + 1), jb.Info(iterations=1)

    watch.crash(5, tmp_path, agents=Drifts())
    resumed = sweep(tmp_path, agents=Drifts())
    assert watch.segments == 1 + (30 - 11 - 8)
    assert_same(resumed, sweep(agents=Drifts()))
    assert resumed.summary()[0]["iterations"] == 300


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "seed 0, not 1"),
        ({"horizon": 29}, "horizon 30, not 29"),
        ({"replicas": 11}, "replicas 10, not 11"),
        ({"batch": 2}, "batch 1, not 2"),
        ({"points": 6}, "points 5, not 6"),
        (
            {"agents": {"b": Greedy(ridge=9), "a": Greedy()}},
            r"agents \['a', 'b'\], not \['b', 'a'\]",
        ),
        ({"agents": {"a": Greedy(), "b": Greedy(ridge=9.001)}}, "other values in b"),
        ({"agents": {"a": Greedy(m=5), "b": Random()}}, "other values in a, b"),
        ({"envs": {"world": replace(ENV, delay=Pareto(4))}}, "other values in world"),
    ],
)
def test_other_settings_are_refused(tmp_path, changes, message):
    folder = shutil.copytree(FIXTURES / "checkpoint-1", tmp_path / "copy")
    with pytest.raises(jb.SettingError, match=f"made with other settings: {message}"):
        sweep(folder, **changes)
    assert kinds(folder) == ["done", "settings.npz", "state"]


def test_functions_are_told_apart_by_their_code_and_what_they_close_over():
    @jb.pytree
    class Shaped:
        shape: object = jb.static()

    def scaled(factor):
        return lambda x: factor * x

    functions = [scaled(2), scaled(2), scaled(3), lambda x: 2 + x, lambda x: 3 + x]
    settings = [str(settings_of({"a": Shaped(function)}, {})) for function in functions]
    assert [settings.index(each) for each in settings] == [0, 0, 2, 3, 4]


SOURCE = """
import jax, jaxbandit as jb
SIGN = 1
@jax.custom_jvp
def score(rows):
    return SIGN * rows.sum(axis=1)
score.defjvps(None)
class Base:
    def select(self, key, state, context):
        return jb.choose_best(key, score(context.rows), context.mask)
@jb.pytree
class Mine(Base):
    optimiser: object = jb.static(default=None)
    def init(self, key, spec):
        return 0.0
    def update(self, key, state, feedback):
        return state, jb.Info()
"""


def written(source, **settings):
    exec(source, names := {"__name__": __name__})
    return names["Mine"](**settings)


def test_a_fingerprint_sees_each_edit_and_no_address():
    edits = [("SIGN = 1", "SIGN = -1"), ("sum(", "max("), (" score(c", " -score(c"), ("0.0", "1.0")]
    agents = [written(SOURCE.replace(*edit)) for edit in edits]
    agents += [written(SOURCE, optimiser=optax.adam(rate)) for rate in (0.1, 0.2, 0.1)]
    agents += [written(SOURCE), written("rows = 'an attribute of that name is read'\n" + SOURCE)]
    prints = list(map(fingerprint, agents))
    assert list(map(prints.index, prints)) == [0, 1, 2, 3, 4, 5, 4, 7, 7]
    assert fingerprint(Greedy()).own_code == ""


def test_an_edited_agent_runs_again_and_its_old_replicas_stay_on_disk(watch, tmp_path):
    def regret(source, folder):
        watch.segments = 0
        return sweep(folder, agents=written(source, optimiser=optax.adam(0.1))).regret

    first, edited = regret(SOURCE, tmp_path), SOURCE.replace("SIGN = 1", "SIGN = -1")
    with pytest.warns(UserWarning, match="10 replicas .* were run by other code"):
        second = regret(edited, tmp_path)
    assert second.mean() > first.mean() + 1
    np.testing.assert_array_equal(regret(SOURCE, tmp_path), first)
    assert watch.segments == 0


@pytest.mark.filterwarnings("ignore:.*run by other code")
@pytest.mark.parametrize(("release", "segments"), [("99", 23), (code.release(), 23 + 30)])
def test_an_upgrade_keeps_whole_results_and_an_edited_library_none(
    whole, watch, tmp_path, monkeypatch, release, segments
):
    watch.crash(23 + 11, tmp_path)
    monkeypatch.setattr(code, "library_code", lambda: "other")
    monkeypatch.setattr(code, "release", lambda: release)
    assert_same(sweep(tmp_path), whole)
    assert watch.segments == segments


def test_an_agent_whose_scores_are_nan_is_named():
    with pytest.warns(UserWarning, match="NaN for every score.* 300 times"):
        results = sweep(agents=written(SOURCE.replace("SIGN = 1", "SIGN = float('nan')")))
    assert "every score was NaN" in repr(results)


@pytest.mark.parametrize("kind", ["done", "state"])
def test_a_damaged_file_only_costs_its_work(whole, tmp_path, kind):
    folder = shutil.copytree(FIXTURES / "checkpoint-1", tmp_path / "copy")
    [path] = folder.glob(f"{kind}-*")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.warns(UserWarning, match="is damaged"):
        assert_same(sweep(folder), whole)


def test_a_file_from_another_sweep_is_not_mixed_in(tmp_path):
    [foreign] = (FIXTURES / "checkpoint-1").glob("done-*")
    shutil.copy(foreign, tmp_path)
    with pytest.warns(UserWarning, match="belongs to a sweep with other settings"):
        assert_same(sweep(tmp_path, seed=1), sweep(seed=1))


def test_a_state_of_other_shapes_runs_again(whole, tmp_path):
    folder = shutil.copytree(FIXTURES / "checkpoint-1", tmp_path / "copy")
    [path] = folder.glob("state-*")
    header, arrays = archive.read(path, "checkpoint")
    archive.write(path, "checkpoint", header, arrays | {"0": arrays["0"][:, :1]})
    with pytest.warns(UserWarning, match="a saved state is of no use"):
        assert_same(sweep(folder), whole)


@pytest.mark.filterwarnings("error")
def test_the_first_formats_still_load(watch, tmp_path):
    stored = jb.Results.load(FIXTURES / "results-1.npz")
    assert (stored.envs, stored.agents) == (["world"], ["a", "b"])
    assert stored.rounds.tolist() == [6, 12, 18, 24, 30]
    assert_same(sweep(shutil.copytree(FIXTURES / "checkpoint-1", tmp_path / "copy")), stored)
    assert watch.segments == 1 + (30 - 10 - 8)


@pytest.mark.slow
def test_a_rebuilt_agent_s_old_replicas_are_kept_whole_or_not_at_all(tmp_path):
    def resumed():
        agents = {"ours": jb.agents.ConversionTS(), "random": jb.agents.Random()}
        sizes = {"horizon": 10, "batch": 5, "replicas": 2, "points": 2}
        env = {"campaign": jb.envs.Campaign(2, rate=0.3)}
        return sweep(folder, agents=agents, envs=env, **sizes).regret[0, :, :, -1]

    folder = shutil.copytree(FIXTURES / "campaign-checkpoint-1", tmp_path / "copy")
    stored = np.float32([[3.7627544, 4.9619484], [3.1356285, 5.413035]])
    np.testing.assert_array_equal(resumed(), stored)

    [path] = folder.glob("done-*")
    with np.load(path) as file:
        np.savez(
            path, **{name: a if name == "header" else a[::2] for name, a in dict(file).items()}
        )
    again = resumed()
    assert again[0, 0] != stored[0, 0]
    np.testing.assert_allclose(again[1], stored[1], rtol=1e-5)  # the world draws as it did


def test_results_come_back_as_they_were_saved(whole, tmp_path):
    results = replace(
        whole, agents=["é, b", "c"], info=np.arange(whole.info.size).reshape(1, 2, -1)
    )
    results.save(tmp_path / "results")
    loaded = jb.Results.load(tmp_path / "results")
    assert (loaded.summary(), loaded.table()) == (results.summary(), results.table())


def test_a_failed_save_leaves_the_old_file(whole, tmp_path, monkeypatch):
    def full(file, **arrays):
        file.write(b"PK")
        raise OSError("no space left")

    whole.save(tmp_path / "results.npz")
    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(OSError, match="no space"):
        whole.save(tmp_path / "results.npz")
    assert kinds(tmp_path) == ["results.npz"]
    assert_same(jb.Results.load(tmp_path / "results.npz"), whole)


def test_other_files_are_named(whole, tmp_path, monkeypatch):
    (tmp_path / "text").write_text("regret")
    replace(whole, regret=np.array([{}])).save(tmp_path / "pickle")
    with monkeypatch.context() as patch:
        patch.setitem(archive.VERSIONS, "results", 2)
        whole.save(tmp_path / "newer")
    for path, message in [
        (tmp_path / "text", "is damaged, or is no results file"),
        (tmp_path / "pickle", "allow_pickle=False"),
        (tmp_path / "newer", "has format 2, and this jaxbandit reads up to 1"),
        (FIXTURES / "checkpoint-1" / "settings.npz", "is a checkpoint file, not a results file"),
    ]:
        with pytest.raises(jb.SettingError, match=message):
            jb.Results.load(path)
    with pytest.raises(jb.SettingError, match="a checkpoint is a folder"):
        sweep(tmp_path / "text")
