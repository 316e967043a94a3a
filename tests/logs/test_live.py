"""What a live agent is told, and what it tells its user."""

import datetime
import itertools

import chex
import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb
from jaxbandit.logs.live.agent import Live
from tests.logs.live_helpers import ARMS, Coin, Witness, number_decisions_from_0

RANDOM = jb.agents.Random()


@pytest.fixture(autouse=True, scope="module")
def plain_ids():
    with pytest.MonkeyPatch.context() as patch:
        number_decisions_from_0(patch)
        yield


@pytest.fixture
def make(tmp_path):
    """Most stores here have the same shapes, and so share their compiled programs."""
    opened, numbers = [], itertools.count()

    def make(arms=ARMS, **settings):
        usual = {"agent": Witness(), "features": ["x"], "window": 10, "batch": 16}
        opened.append(Live(tmp_path / f"{next(numbers)}.db", arms, **usual | settings))
        return opened[-1]

    yield make
    for live in opened:
        live.close()


def requests(count):
    return pd.DataFrame({"x": np.arange(count, dtype=float)})


def notes_at(live, time):
    live.decide([0], time=time)
    assert live.state.breaches == 0
    return live.state


def test_conversions_credit_their_own_arm_and_context(make):
    live = make()
    first, _, third = (live.decide({"x": 7 + t}, time=t, among=ARMS[t]) for t in range(3))
    assert [live.convert(third.id, 3), live.convert(first.id, 5)] == ["accepted"] * 2
    notes = notes_at(live, 6)
    assert notes.delay[:3].tolist() == [5, -1, 1]
    assert notes.credited[:3].tolist() == [[0, 7, 1], [0, 0, 0], [2, 9, 1]]
    np.testing.assert_array_equal(live.log()["converted"], [5, np.nan, 3, np.nan])


def test_the_order_of_reports_changes_nothing(make):
    rng, states = np.random.default_rng(0), []
    times = rng.integers(0, 5, 40)
    for order in (np.arange(40), rng.permutation(40)):
        live = make()
        live.decide(requests(50), time=0)
        live.convert(order[:30], times[order[:30]])
        for id in order[30:]:
            live.convert(id, times[id])
        states.append(notes_at(live, 6))
    chex.assert_trees_all_equal(*states)


def test_every_report_gets_its_outcome_by_name(make):
    live = make()
    live.decide(requests(5), time=100)
    reports = pd.DataFrame(
        [
            (0, 104, "duplicate"),
            (0, 103, "accepted"),
            (1, 99, "before-its-decision"),
            (1, 100, "accepted"),
            (2, 110, "accepted"),
            (3, 111, "late"),
            (5, 103, "unknown"),
            (-1, 103, "unknown"),
            ("4", 101, "accepted"),
            ("4 OR 1", 101, "unknown"),
            (2**70, 101, "unknown"),
            (None, 101, "unknown"),
        ],
        index=range(20, 32),
        columns=["id", "time", "outcome"],
    )
    pd.testing.assert_series_equal(live.convert(reports["id"], reports["time"]), reports["outcome"])
    assert [live.convert(0, 102), live.convert(3, 112)] == ["duplicate", "late"]
    assert notes_at(live, 120).delay[:5].tolist() == [3, 0, 10, -1, 1]
    assert live.log()["late"].dropna().to_dict() == {3: 111}
    assert live.convert(3, 109) == "accepted"


def test_the_clock_waits_for_a_backlog(make):
    rng = np.random.default_rng(1)
    start, delay = np.sort(rng.integers(0, 30, 400)), rng.integers(0, 11, 400)
    start, converts = start - start[0], rng.random(400) < 0.7
    live = make(lag=0)
    live.decide(requests(400), time=start)
    live.convert(np.flatnonzero(converts), (start + delay)[converts])
    notes = notes_at(live, 41)
    np.testing.assert_array_equal(notes.time[:400], start)
    np.testing.assert_array_equal(notes.delay[:400], np.where(converts, delay, -1))
    early = (start + delay - notes.told_at[:400])[converts]
    assert early.min() == 0
    assert early.max() <= 11
    assert notes.clock == 41


def test_a_sparse_past_comes_in_finer_steps_towards_the_present(make):
    live, start = make(), np.arange(0, 1000, 10)
    live.decide(requests(100), time=start)
    ages = pd.Series(990 - start).groupby(np.asarray(notes_at(live, 990).update)[:100])
    assert (ages.min() >= 7 / 8 * ages.max()).all()
    assert len(ages) < 30


def test_a_conversion_waits_for_its_time_and_a_late_report_still_counts(make):
    live = make()
    live.decide(requests(2), time=0)
    live.convert(0, 8)
    assert notes_at(live, 7).delay[0] == -1
    assert notes_at(live, 500).delay[0] == 8
    live.convert(1, 2)
    assert notes_at(live, 500).delay[1] == 2


def test_the_clock_stays_behind_by_the_lag(make):
    live = make(lag=3)
    assert [int(notes_at(live, time).clock) for time in (10, 12, 20)] == [0, 0, 7]


def test_a_conversion_waits_for_the_lag_to_pass(make):
    live = make(lag=3)
    live.convert(live.decide([1], time=0).id, 2)
    assert [notes_at(live, time).delay[0] for time in (4, 5)] == [-1, 2]


def test_a_mistyped_year_is_refused_and_bars_nothing(make):
    live = make(window="10s")
    live.decide([0], time="2025-03-15")
    with pytest.raises(jb.SettingError, match="over half a year after"):
        live.decide([0], time="2052-03-16")
    assert live.decide([0], time="2025-03-16").id == 1


def test_a_list_of_mappings_is_a_batch(make):
    live = make()
    live.decide([{"x": 3}, {"x": 4}], time=0)
    assert live.log()["x"].tolist() == [3, 4]


def test_a_retired_arm_is_credited_without_a_recompile(make, compiles):
    live = make(["a", "b"])
    id = live.decide([1], time=0, among=["a"]).id
    notes_at(live, 1)
    live.decide(requests(2), time=1)
    compiles.clear()
    live.retire_arm("a")
    live.add_arm("c")
    assert set(live.decide(requests(40), time=2)["arm"]) <= {"b", "c"}
    new = live.decide([1], time=2, among="c").id
    live.convert([id, new], 3)
    notes = notes_at(live, 4)
    assert not compiles
    assert np.asarray(notes.credited)[[id, new], 0].tolist() == [0, 2]
    assert live.arms == ["b", "c"]
    assert live.log()["arm"][id] == "a"


def test_a_history_and_the_slots_are_outgrown_without_loss(make):
    live = make()
    for time in range(3):
        live.convert(live.decide(requests(400), time=time)["id"][::7], time + 1)
    for number in range(6):
        live.add_arm(f"new {number}")
    live.decide([0], time=3, among="new 5")
    notes, log = notes_at(live, 4), live.log()[:-1]
    np.testing.assert_array_equal(notes.time[:1201], log["start"])
    np.testing.assert_array_equal(notes.delay[:1201], (log["converted"] - log["start"]).fillna(-1))
    assert notes.arm_id[1200] == 8


def test_arms_without_feedback_are_all_tried_and_equally_often(make):
    live = make(agent=RANDOM)
    assert {live.decide([0], time=0).arm for _ in range(100)} == set(ARMS)
    choices = live.decide(requests(3000), time=0)
    np.testing.assert_allclose(choices["arm"].value_counts(normalize=True), 1 / 3, atol=0.03)
    np.testing.assert_allclose(choices["propensity"], 1 / 3, rtol=1e-6)
    assert choices["id"].tolist() == list(range(100, 3100))


def test_arms_on_offer_may_differ_by_request(make):
    live, even = make(agent=RANDOM), np.arange(40) % 2 == 0
    choices = live.decide(requests(40), time=0, among={"a": even, "c": True})
    assert set(choices["arm"][even]) == {"a", "c"}
    assert set(choices["arm"][~even]) == {"c"}
    np.testing.assert_array_equal(choices["propensity"], np.where(even, 0.5, 1))


def test_arm_features_may_differ_by_request(make):
    live = make({"a": [1], "b": [2]}, agent=RANDOM)
    own = np.arange(20.0)[:, None] + 10
    live.decide(requests(20), time=0, arm_features={"b": own})
    log = live.log()
    np.testing.assert_array_equal(log["arm_feature_0"], np.where(log["arm"] == "b", own[:, 0], 1))
    np.testing.assert_array_equal(log["x"], np.arange(20))


def test_many_arms_and_batches_of_any_size_compile_once(make, compiles):
    live = make([f"arm {number}" for number in range(2000)], agent=RANDOM, batch=256)
    live.decide(requests(256), time=0)
    live.decide(requests(256), time=1)
    compiles.clear()
    for time, count in enumerate([256, 3, 1500, 0, 256], 2):
        assert len(live.decide(requests(count), time=time)) == count
    assert not compiles


def test_propensities_are_estimated_for_an_agent_that_gives_none(make):
    choices = make(agent=Coin(0.2)).decide(requests(2000), time=0)
    inverse = (1 / choices["propensity"]).groupby(choices["arm"]).mean()
    np.testing.assert_allclose(inverse, [1 / 0.8, 1 / 0.2], rtol=0.02)


def test_an_arm_that_was_not_on_offer_is_never_recorded(make):
    live = make(agent=Coin())
    with pytest.raises(jb.RunError, match="not on offer"):
        live.decide(requests(20), time=0, among=["c"])
    assert live.decisions == 0


def test_rewards_keep_their_values(make):
    live = make(rewards="values", agent=RANDOM)
    live.decide(requests(3), time=0)
    with pytest.raises(jb.SettingError, match="needs its value"):
        live.convert(0, 1)
    live.convert([0, 2], 1, value=[-2.5, 0])
    np.testing.assert_array_equal(live.log()["value"], [-2.5, np.nan, 0])


def test_dates_in_any_zone_and_unix_seconds_agree(make):
    live = make(window="10h", tick="1h")
    live.decide(requests(5), time="2026-03-01 00:30")
    noon_in_paris = pd.Timestamp("2026-03-01 11:30", tz="Europe/Paris")
    assert live.convert(0, noon_in_paris) == "accepted"
    assert live.convert(1, noon_in_paris.timestamp()) == "accepted"
    assert live.convert(2, datetime.datetime(2026, 3, 1, 10, 30, 0, 1)) == "late"
    assert (
        live.convert([3, 4], ["2026-03-01T01:10Z", "2026-03-01T03:10+02:00"]).eq("accepted").all()
    )
    assert notes_at(live, np.datetime64("2026-03-02")).delay[:5].tolist() == [10, 10, -1, 1, 1]
    assert live.log()["converted"][0] == noon_in_paris


def test_time_is_the_system_s_by_default_and_never_runs_backwards(make, monkeypatch):
    live, before = make(window="10s"), pd.Timestamp.now("UTC")
    assert live.convert(live.decide([0]).id) == "accepted"
    monkeypatch.setattr("time.time_ns", lambda: 0)
    live.decide([0])
    first, second = live.log()["start"]
    assert before <= first == second <= pd.Timestamp.now("UTC")


def test_it_starts_from_a_log(make):
    past = pd.DataFrame(
        {
            "shown": [5, 1, 3, 2, 4],
            "bought": [7, None, 2, 30, 4],
            "ad": ["a", "gone", "b", "c", "gone"],
            "x": [1, 2, 3, 4, 5],
        },
        index=list("vwxyz"),
    )
    live = make()
    rows = live.start_from(past, start="shown", converted="bought", arm="ad")
    assert rows["id"].to_dict() == {"v": 3, "w": 0, "x": -1, "y": 1, "z": 2}
    assert list(rows["outcome"]) == [
        "accepted",
        "pending",
        "left-out",
        "late",
        "accepted",
    ]
    assert live.convert(rows["id"]["w"], 9) == "accepted"
    notes = notes_at(live, 9)
    assert notes.delay[:4].tolist() == [8, -1, 0, 2]
    assert notes.credited[2].tolist() == [3, 5, 1]
    assert live.arms == ARMS
    with pytest.raises(jb.SettingError, match="only an empty store"):
        live.start_from(live.log())
    copy = make()
    copy.start_from(live.log())
    pd.testing.assert_frame_equal(copy.log(), live.log())


def test_names_stay_text(make):
    names = ["'); DROP TABLE arms; --", 'é"\n', "007"]
    live = make(names, agent=RANDOM)
    live.decide(requests(50), time=0)
    assert set(live.log()["arm"]) == set(names)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda live: live.decide({"x": np.nan}, time=6), "'x' must be finite"),
        (lambda live: live.decide({"x": 1e30}, time=6), "'x' must be below"),
        (lambda live: live.decide({"x": "red"}, time=6), "'x' must be numbers"),
        (lambda live: live.decide({"y": 1}, time=6), "'x' is missing"),
        (lambda live: live.decide(3, time=6), "needs its features: x"),
        (lambda live: live.decide([1, 2], time=6), r"shape \[1\]"),
        (lambda live: live.decide([1], time=4), "order of time, but 4.0 follows 5.0"),
        (lambda live: live.decide([1]), "give the time"),
        (lambda live: live.decide([1], time="2026-01-01"), "must be a number"),
        (lambda live: live.decide([1], time=2e9), "same unit"),
        (lambda live: live.decide([1], time=[6, 7]), "one value or 1"),
        (lambda live: live.decide([1], time=6, among=[]), "no arm to choose"),
        (lambda live: live.decide([1], time=6, among=["z"]), "'z' is unknown"),
        (lambda live: live.convert([0, 0], [6, None]), "missing in 1 of 2"),
        (lambda live: live.convert(0, "03/04/2026"), "text like"),
        (lambda live: live.convert(0, 2e9), "same unit"),
        (lambda live: live.convert(0, 6, value=3), "rewards='values'"),
        (lambda live: live.convert([True], 6), "whole numbers"),
        (lambda live: live.add_arm("a"), "already"),
        (lambda live: live.add_arm("d", [1]), "needs 0 features"),
        (lambda live: live.retire_arm("z"), "unknown"),
    ],
)
def test_bad_input_is_named_and_leaves_no_trace(make, call, message):
    live, twin = make(), make()
    for each in (live, twin):
        each.decide([1], time=5)
    with pytest.raises(jb.SettingError, match=message):
        call(live)
    chex.assert_trees_all_equal(notes_at(live, 7), notes_at(twin, 7))
    pd.testing.assert_frame_equal(live.log(), twin.log())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arms": "abc"}, "list of names"),
        ({"arms": ["a", "a"]}, "named twice"),
        ({"arms": {"a": [1], "b": [1, 2]}}, "needs 1 features"),
        ({"window": "soon"}, "a duration like"),
        ({"window": "3 months"}, "takes the units"),
        ({"window": -1}, "0 or more"),
        ({"tick": "1h"}, "all have a unit"),
        ({"tick": 0}, "at least a millionth"),
        ({"features": ["arm"]}, "cannot be called"),
        ({"agent": jb.agents.Greedy}, "pass an instance"),
        ({"agent": jb.agents.Greedy()}, "these arms have none"),
    ],
)
def test_bad_settings_are_named(make, settings, message):
    with pytest.raises(jb.SettingError, match=message):
        make(**settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [
        jb.agents.BootstrapTS("per-arm", "exponential"),
        jb.agents.OTFLinTS(),
        jb.agents.ZeroAfter(agent=jb.agents.KernelUCB(landmarks=8)),
    ],
    ids=lambda agent: type(agent).__name__,
)
def test_real_agents_outgrow_their_room_and_find_the_best_arm(make, agent):
    rng, rates = np.random.default_rng(0), {"a": 0.1, "b": 0.6, "c": 0.2}
    live = make(
        dict(zip(ARMS, np.eye(3), strict=True)), agent=agent, features=[], window=3, batch=32
    )
    for time in range(16):
        choices = live.decide(100, time=time)
        live.convert(choices["id"][rng.random(100) < choices["arm"].map(rates)], time + 2)
    assert (choices["arm"] == "b").mean() > 0.9


@pytest.mark.slow
def test_an_agent_that_cannot_grow_says_so_and_another_takes_over(tmp_path):
    path, arms = tmp_path / "live.db", {"a": [0], "b": [1]}
    small = jb.agents.GPBUCB(landmarks=4, pending=32)
    with Live(path, arms, agent=small, rewards="values", batch=16, tick=1) as live:
        live.decide(100, time=0)
        with pytest.raises(jb.RunError, match="no room for more than 32"):
            live.decide(2, time=1)
        live.convert(np.arange(100), 1, value=live.log()["arm"] == "a")
    with Live(path, agent=jb.agents.Greedy()) as live:
        assert live.decide(time=2)[:2] == (100, "a")
