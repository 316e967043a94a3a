"""A live store across restarts, faults and other writers."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import chex
import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb
from jaxbandit.logs.live import learner as live_learner
from jaxbandit.logs.live import ledger, store
from jaxbandit.logs.live.agent import Live
from jaxbandit.logs.saving.archive import load
from tests.logs.live_helpers import ARMS, Witness, number_decisions_from_0, small_files

ROOT, FIXTURES = Path(__file__).parents[2], Path(__file__).parent / "fixtures"


@pytest.fixture(autouse=True, scope="module")
def plain_ids():
    with pytest.MonkeyPatch.context() as patch:
        number_decisions_from_0(patch)
        yield


def opened(path):
    return Live(path, ARMS, agent=Witness(), features=["x"], window=10, batch=16)


def play(live, times):
    """Five decisions a tick, and a conversion of an earlier one."""
    choices = []
    for tick in times:
        choices += live.decide(np.ones((5, 1)), time=tick).to_numpy().tolist()
        assert live.convert(max(5 * tick - 6, tick), tick) == "accepted"
    return choices


def change(path, statement):
    with closing(sqlite3.connect(path)) as sql, sql:
        sql.execute(statement)


@pytest.fixture
def path(tmp_path):
    with opened(tmp_path / "live.db") as live:
        play(live, range(10))
    return tmp_path / "live.db"


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    with opened(tmp_path_factory.mktemp("live") / "live.db") as live:
        return play(live, range(30))[50:], live.state


@pytest.mark.parametrize("seconds", [0, 1e9], ids=["from a snapshot", "by replay"])
def test_reopening_changes_no_decision(tmp_path, uninterrupted, monkeypatch, seconds):
    monkeypatch.setattr(live_learner, "_REPLAY_SECONDS", seconds)
    monkeypatch.setattr(live_learner, "_SNAPSHOT_BYTES_A_SECOND", 1e18)
    choices = []
    for ticks in (range(10), range(10, 11), range(11, 30)):
        with opened(tmp_path / "live.db") as live:
            choices += play(live, ticks)
            state = live.state
    assert choices[50:] == uninterrupted[0]
    chex.assert_trees_all_equal(state, uninterrupted[1])


def test_reopening_just_after_the_slots_ran_out_changes_no_decision(path):
    copy = shutil.copy(path, path.with_name("copy.db"))
    with opened(path) as running, opened(copy) as stopped:
        for live in (running, stopped):
            play(live, [10])
            for number in range(6):
                live.add_arm(f"new {number}")
        choices = play(running, range(11, 15))
    with opened(copy) as live:
        assert play(live, range(11, 15)) == choices


@pytest.mark.slow
def test_a_new_process_makes_the_same_next_hundred_decisions(path, uninterrupted):
    script = "import sys; from tests.logs.test_live_store import *; number_decisions_from_0(); "
    script += "print(json.dumps(play(opened(sys.argv[1]), range(10, 30))))"
    printed = subprocess.check_output([sys.executable, "-c", script, path], cwd=ROOT)
    assert json.loads(printed) == uninterrupted[0]


def test_two_writers_in_turn_act_as_one(path, uninterrupted):
    with opened(path) as first, opened(path) as second:
        choices = [c for t in range(10, 30) for c in play(first if t % 3 else second, [t])]
        assert choices == uninterrupted[0]
        second.add_arm("d")
        assert first.decide([0], time=30, among="d").arm == "d"


def test_writers_at_once_lose_nothing(tmp_path):
    def open_and_write(number):
        with Live(
            tmp_path / "live.db", ARMS, agent=Witness(), features=["x"], window="10s", batch=16
        ) as own:
            return write(own)

    def write(live):
        choices = [live.decide([1]) for _ in range(20)]
        assert set(live.convert([choice.id for choice in choices])) <= {"accepted", "late"}
        return [choice[:2] for choice in choices]

    with ThreadPoolExecutor(3) as pool:
        told = list(pool.map(open_and_write, range(3)))
        with Live(tmp_path / "live.db", agent=Witness()) as shared:
            told += pool.map(write, [shared] * 3)
            assert sorted(c for part in told for c in part) == list(enumerate(shared.log()["arm"]))
            assert shared.state.breaches == 0


def test_a_writer_that_never_lets_go_gives_a_clear_error(path, monkeypatch):
    monkeypatch.setattr(store, "PATIENCE", 0.02)
    with opened(path) as live, closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(jb.RunError, match=r"not recorded.*another writer"):
            live.decide([1], time=10)
        assert len(live.log()) == 50


def test_a_full_disk_gives_an_error_and_changes_nothing(path, uninterrupted):
    with opened(path) as live:
        live._ledger.sql.execute("PRAGMA max_page_count = 1")
        with pytest.raises(jb.RunError, match=r"not recorded.*full"):
            live.decide(np.ones((1000, 1)), time=11)
        live._ledger.sql.execute("PRAGMA max_page_count = 1000000")
        assert play(live, range(10, 30)) == uninterrupted[0]


def test_writes_that_the_system_refuses_leave_the_store_sound(path, uninterrupted):
    with opened(path) as live:
        with small_files(), pytest.raises(jb.RunError, match=r"not recorded.*full"):
            live.decide(np.ones((1000, 1)), time=11)
        assert play(live, range(10, 20)) == uninterrupted[0][:50]
    with opened(path) as live:
        assert play(live, range(20, 30)) == uninterrupted[0][50:]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE snapshot SET state = substr(state, 1, 100)",
        "UPDATE snapshot SET maker = 'another release'",
        "DELETE FROM snapshot",
    ],
)
def test_the_events_alone_restore_the_agent(path, uninterrupted, statement):
    change(path, statement)
    with opened(path) as live:
        play(live, range(10, 30))
        np.testing.assert_array_equal(live.state.delay, uninterrupted[1].delay)
        assert live.state.breaches == 0


def test_a_state_with_a_new_layout_is_rebuilt(path):
    @jb.pytree
    class Witness:
        def init(self, key, spec):
            return {"arrivals": 0}

        def select(self, key, state, context):
            return jb.Decision(0, context.mask)

        def update(self, key, state, feedback):
            return {"arrivals": state["arrivals"] + feedback.arrived.valid.sum()}, jb.Info()

    with Live(path, agent=Witness()) as live:
        live.decide([0], time=10)
        assert live.state == {"arrivals": live.log()["converted"].count()}


def test_an_agent_with_other_code_never_gets_the_old_state(tmp_path):
    def counting(step):
        @jb.pytree
        class Counter:
            add: object = jb.static()

            def init(self, key, spec):
                return 0

            def select(self, key, state, context):
                return jb.Decision(0, context.mask)

            def update(self, key, state, feedback):
                return state + self.add(feedback.played.valid.sum()), jb.Info()

        with Live(tmp_path / "live.db", ARMS, agent=Counter(step), tick=1, batch=16) as live:
            for _ in range(2):
                live.decide(5, time=live.decisions)
            return live.state

    assert [counting(lambda n: n), counting(lambda n: -n)] == [5, -15]


def test_other_writers_carry_on_during_a_rebuild(path, monkeypatch):
    monkeypatch.setattr(store, "PATIENCE", 0.05)
    rebuild, outcomes = live_learner.Learner._rebuild, []

    def interrupted(*arguments):
        with ThreadPoolExecutor(1) as pool:  # one shares the object, and one only the file
            outcomes.extend(pool.map(Live.convert, (live, other), (48, 49), (10, 10), timeout=20))
        rebuild(*arguments)

    with opened(path) as live, opened(path) as other:
        live.decide(np.ones((5, 1)), time=10)
        for number in range(6):
            live.add_arm(f"new {number}")
        monkeypatch.setattr(live_learner.Learner, "_rebuild", interrupted)
        assert live.decide(np.ones((5, 1)), time=11)["id"].tolist() == [55, 56, 57, 58, 59]
        assert (outcomes, live.state.delay[48:50].tolist()) == (["accepted"] * 2, [1, 1])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("inherited", [False, True])
def test_a_child_loses_nothing_when_its_parent_closes(path, inherited):
    parent, (ready, say_ready), (closed, say_closed) = opened(path), os.pipe(), os.pipe()
    if (child := os.fork()) == 0:
        try:
            own = parent if inherited else opened(path)
            own.convert(44, 10), os.write(say_ready, b"."), os.read(closed, 1)
            own.convert([45, 46, 47, 48, 49], 10)
        finally:
            os.write(say_ready, b"."), os._exit(0)
    os.read(ready, 1), parent.close(), os.write(say_closed, b"."), os.waitpid(child, 0)
    with opened(path) as live:
        assert live.log()["converted"][44:].tolist() == [10] * 6


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_during_a_migration_loses_nothing(tmp_path):
    path = shutil.copy(FIXTURES / "store-1.db", tmp_path)
    if (child := os.fork()) == 0:  # it dies with the new tables made, and the settings still old
        ledger.Ledger.set_settings = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        try:
            Live(path)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    before = jb.logs.read(path).frame()  # which leaves the format as it is
    with closing(sqlite3.connect(path)) as sql:
        assert sql.execute("PRAGMA user_version").fetchone() == (1,)
    with Live(path) as live:
        pd.testing.assert_frame_equal(jb.logs.read(live).frame(), before)
        assert live.log()["id"].tolist() == [0, 1, 2, 3, 4]


def test_the_path_alone_reopens_the_library_s_agents(path):
    with pytest.raises(jb.SettingError, match=r"pass agent=.*needs Witness"):
        Live(path)
    Live(path, agent=jb.agents.Random()).close()
    with Live(path) as live:
        assert (live.agent, live.arms, live.decisions) == (jb.agents.Random(), ARMS, 50)
    with pytest.raises(jb.RunError, match="has been closed"):
        live.convert(0, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"window": 11}, "window 10.0, which cannot change"), ({"arms": ["z"]}, "add_arm")],
)
def test_settings_that_differ_from_the_store_s_are_refused(path, settings, message):
    with pytest.raises(jb.SettingError, match=message):
        Live(path, agent=Witness(), **settings)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: os.truncate(path, path.stat().st_size - 4096), "damaged"),
        (lambda path: os.truncate(path, path.stat().st_size - 1), "damaged"),
        (lambda path: path.write_bytes(b"id,arm\n1" * 512), "no jaxbandit store"),
        (lambda path: change(path, "PRAGMA application_id = 0"), "no jaxbandit store"),
        (lambda path: change(path, "PRAGMA user_version = 99"), "format 99.*upgrade"),
    ],
)
def test_a_file_that_cannot_be_read_is_left_as_it_was(path, spoil, message):
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(jb.SettingError, match=message):
        opened(path)
    assert path.read_bytes() == before


def test_a_mistyped_path_makes_no_store(tmp_path):
    with pytest.raises(jb.SettingError, match="there is no store"):
        Live(tmp_path / "typo.db")
    with pytest.raises(jb.SettingError, match="check its folder"):
        Live(tmp_path / "absent" / "live.db", ARMS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("version", range(1, store.VERSION + 1))
def test_a_store_of_every_format_opens_whole(tmp_path, version):
    with Live(shutil.copy(FIXTURES / f"store-{version}.db", tmp_path)) as live:
        assert (live.agent, live.arms) == (jb.agents.Greedy(ridge=2), ["b", "c"])
        expected = pd.read_csv(FIXTURES / "store.csv", index_col=0)
        for name in ("start", "converted", "late"):
            expected[name] = pd.to_datetime(expected[name], format="ISO8601", utc=True)
        assert live.log().to_csv() == expected.astype(live.log().dtypes).to_csv()
        assert live.convert([0, 1], "2026-01-05").tolist() == ["duplicate", "accepted"]
        assert live.decide({"x": 1}, time="2026-01-20").id == 5
        # The sum of the converted decisions' rows
        np.testing.assert_allclose(live.state.moment.value, [7, 1, 2])


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_every_acknowledged_event_survives_200_kills(tmp_path):
    rng, arms, conversions, saved = np.random.default_rng(0), {}, {}, None
    command = [sys.executable, "-m", "tests.logs.live_victim", tmp_path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as server:
        for kill in range(200):
            print(kill, file=server.stdin, flush=True)
            # The first kills come while the store is being made or opened.
            last_heard = 0 if kill < 10 else rng.integers(4, 10)
            for heard, line in enumerate(server.stdout):
                match json.loads(line):
                    case "started", worker:
                        pass
                    case "decided", ids, chosen:
                        assert not arms.keys() & ids
                        arms.update(zip(ids, chosen, strict=True))
                    case "converted", id, when, outcome:
                        assert outcome == "accepted"
                        conversions[id] = when
                    case "saved", saved:
                        pass
                    case "ended", code:
                        assert code == -signal.SIGKILL
                        break
                if heard == last_heard:
                    time.sleep(rng.uniform(0, 0.02))
                    os.kill(worker, signal.SIGKILL)

            # On a copy, so that the next worker too has to recover from the kill.
            copy = tmp_path / "copy"
            shutil.rmtree(copy, ignore_errors=True)
            shutil.copytree(tmp_path, copy, ignore=shutil.ignore_patterns("programs", "*.tmp"))
            with opened(copy / "live.db") as live:
                assert live._ledger.one("PRAGMA integrity_check") == ("ok",)
                log = live.log().set_index("id")
                live.decide([0], time=len(log) + 1)
                notes = live.state
            assert log["arm"][list(arms)].to_dict() == arms
            assert log["converted"][list(conversions)].to_dict() == conversions
            delays = (log["converted"] - log["start"]).fillna(-1)
            np.testing.assert_array_equal(np.asarray(notes.delay)[: len(log)], delays)
            assert notes.breaches == 0
            if saved is not None:
                [number] = pd.unique(load(tmp_path / "agent.npz", like=(Witness(), None))[1])
                assert number >= saved
    assert len(conversions) > 200
