"""A live store under traffic as it really comes: stray stamps, retries, text and late reports."""

import datetime
import shutil
import time

import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb
from jaxbandit.logs import Live
from tests.logs.live_helpers import ARMS, Witness

HOUR, DAY, T0 = 3600, 86_400, 1.7e9


@pytest.fixture
def make(tmp_path):
    opened = []

    def make(name="live.db", **settings):
        usual = {"agent": Witness(), "features": ["x"], "window": "30d", "batch": 16}
        opened.append(Live(tmp_path / name, ARMS, **usual | settings))
        return opened[-1]

    yield make
    for live in opened:
        live.close()


def decide(live, at=None, count=2, **more):
    return live.decide(np.zeros((count, 1)), time=at, **more)["id"]


def test_workers_may_be_a_moment_apart(make):
    live = make()
    decide(live, T0)
    assert live.convert(decide(live, [T0 - 0.1, T0 - 60]), T0 - 0.05).eq("accepted").all()
    with pytest.raises(jb.SettingError, match="order of time"):
        decide(live, T0 - HOUR * 24 * 365 * 40)


def test_coarse_stamps_count_and_local_ones_are_named(make):
    live = make()
    ids = decide(live, "2026-03-02 10:00:00.700", 4)
    coarse = ["2026-03-02 10:00:00Z", "2026-03-02 00:00Z", "2026-03-02 00:00+05:30"]
    assert live.convert(ids[:3], coarse).eq("accepted").all()
    assert live.convert(ids[3], "2026-03-01") == "before-its-decision"
    with pytest.raises(jb.SettingError, match="without a zone is UTC"):
        live.convert(ids[3], datetime.datetime(2026, 3, 2, 5, 7, 31))
    decide(live, "2026-03-03")
    assert live.state.delay[:4].tolist() == [0, 0, 0, -1]


@pytest.mark.parametrize("seed", range(6))
def test_a_stray_stamp_leaves_the_clock_as_it_would_have_been(make, seed):
    rng, live, other = np.random.default_rng(seed), make(), make()
    times, stray_after = T0 + np.cumsum(rng.integers(1, HOUR, 12)), rng.integers(11) * (seed > 0)
    for call, now in enumerate(times):
        if call == stray_after:
            decide(other, now + rng.integers(2, 400) * DAY)
        assert live.convert(decide(live, now), now + 5).eq("accepted").all()
    log, notes = live.log(), other.state
    assert log["start"].max().timestamp() == times[-1]
    assert (notes.breaches, notes.clock) == (0, live.state.clock)
    assert notes.clock <= times[-1] - times[0]
    assert (np.asarray(notes.delay) == 5).sum() == 22
    assert live.status().restamped == (2 if stray_after else 4)  # at first it takes two calls


@pytest.mark.parametrize("calls_before", [0, 1])
@pytest.mark.parametrize("error", [400 * DAY, -T0])
def test_a_system_clock_that_is_wrong_once_is_harmless(make, monkeypatch, calls_before, error):
    live, true = make(), time.time_ns
    ids = [decide(live) for _ in range(calls_before)]
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: true() + int(error * 1e9))
        ids.append(decide(live))
    ids.append(decide(live))
    assert live.convert(pd.concat(ids), time.time() + 1).eq("accepted").all()
    assert live.status().healthy


def test_one_stamp_from_the_past_rewrites_no_batch(make):
    live = make()
    for week in range(3):
        batch = decide(live, T0 + 7 * DAY * week, 50)
        decide(live, T0 + 7 * DAY * (week - 1) + 600, 1)
    decide(live, T0 + 14 * DAY + 60)
    assert (
        live.log()
        .set_index("id")["start"][batch]
        .map(pd.Timestamp.timestamp)
        .eq(T0 + 14 * DAY)
        .all()
    )


def test_two_small_calls_outweigh_a_stray_batch_whose_conversions_move_with_it(make):
    live = make()
    decide(live, T0)
    live.convert(decide(live, T0 + 90 * DAY, 50), T0 + 90 * DAY + 7)
    for minutes in (10, 20):
        decide(live, T0 + 60 * minutes)
    log = live.log()
    assert log["start"].max().timestamp() == T0 + 1200
    assert (log["converted"] - log["start"]).dt.total_seconds().dropna().tolist() == [7] * 50


def test_stragglers_long_after_the_last_click_are_imported(make):
    log = jb.logs.make_log(dict.fromkeys(ARMS, (0.1, 0.2)), rows=3000, days=10).assign(x=0)
    log.loc[[0, 1], "bought"] = pd.to_datetime(["2026-01-19", "2026-01-28"])
    rows = make().start_from(log, start="clicked", converted="bought")
    assert rows["outcome"].eq("accepted").equals(log["bought"].notna())


def test_milliseconds_and_mistyped_years_never_set_the_clock(make):
    live = make()
    with pytest.raises(jb.SettingError, match="looks like milliseconds"):
        decide(live, 1000 * T0)
    log = jb.logs.make_log(dict.fromkeys(ARMS, (0.1, 1)), rows=500).assign(x=0)
    log.loc[5, "clicked"] = pd.Timestamp("1926-01-05")
    with pytest.raises(jb.SettingError, match="runs from 1926"):
        live.start_from(log, start="clicked", converted="bought")
    log.loc[5, ["clicked", "bought"]] = pd.Timestamp("2062-01-05"), pd.NaT
    rows = live.start_from(log, start="clicked", converted="bought")
    assert rows.index[rows["outcome"] == "left-out"].tolist() == [5]
    assert len(decide(live, "2026-03-03")) == 2


def test_a_retry_gets_the_first_answer_and_converts_by_its_own_id(make):
    live, other = make(), make()
    first = live.decide(np.zeros((4, 1)), time=T0, request_id=["a", 7, "b", "a"])
    decide(live, T0 + DAY)
    again = other.decide(np.ones((3, 1)), time=T0, request_id=["b", "7", "a"])
    assert again.to_numpy().tolist() == first.to_numpy()[[2, 1, 3]].tolist()
    assert live.decide([0], time=T0, request_id="a") == tuple(first.iloc[0])
    outcomes = live.convert(request_id=[7.0, "c"], time=T0 + 9).tolist()
    assert (live.decisions, outcomes) == (5, ["accepted", "unknown"])
    assert live.log().dropna(subset="converted")["request_id"].tolist() == ["7"]

    moved = make("moved.db")
    moved.start_from(live)
    pd.testing.assert_frame_equal(moved.log(), live.log())


def test_a_log_s_own_ids_convert_even_past_its_last_report(make):
    live, log = make(), jb.logs.make_log(dict.fromkeys(ARMS, (0.3, 1)), rows=900, days=9)
    reported = log.assign(bought=log["bought"].where(log["bought"] < "2026-01-08"), x=0)
    live.start_from(reported, start="clicked", converted="bought", id="id")
    rest = log[log["bought"] >= "2026-01-08"]
    assert live.convert(request_id=rest["id"], time=rest["bought"]).eq("accepted").all()


def test_ids_of_a_lost_or_copied_store_are_unknown(make, tmp_path):
    live = make()
    kept = decide(live, T0)
    live.close()
    shutil.copy(tmp_path / "live.db", tmp_path / "copy.db")
    lost, copy, fresh = decide(make(), T0), make("copy.db"), make("fresh.db")
    for each in (copy, fresh):
        assert decide(each, T0, 9).max() < 10**15
        assert each.convert(lost, T0).eq("unknown").all()
    assert copy.convert(kept, T0).eq("accepted").all()


def test_rewards_of_0_are_not_imported_as_conversions(make):
    days, old, new = pd.date_range("2026-01-01", periods=5), make(rewards="binary"), make("new.db")
    past = {"start": days[:4], "converted": days[1:], "arm": "a", "value": [0, 0, 0, 1], "x": 0}
    old.start_from(pd.DataFrame(past))
    assert new.start_from(old.log())["outcome"].tolist() == ["pending"] * 3 + ["accepted"]
    with pytest.raises(jb.SettingError, match="binary rewards"):
        jb.logs.fit(old)


def test_texts_are_flags_to_the_agent_and_stay_texts_in_the_log(make):
    live, names = make(features=["country", "x"]), ["FR", "US", None, "DE", "JP", "BR"]
    with pytest.raises(jb.SettingError, match="a number written as text"):
        live.decide({"country": "FR", "x": "3.5"}, time=T0)
    for number, name in enumerate(names):
        live.convert(live.decide([[name, 10 * number]] * 2, time=T0 + number)["id"], T0 + number)
    live.decide({"country": "FR", "x": 0}, time=T0 + 9)
    assert live.state.credited[:12:2, 1].tolist() == [1, 11, 21, 31, 41, 51]
    assert live.log()["country"][:12:2].tolist() == [name or "" for name in names]
    moved = make("moved.db", features=["country", "x"])
    moved.start_from(live.log())
    assert moved.log().astype(str).equals(live.log().astype(str))


@pytest.mark.slow
def test_the_default_agent_learns_each_country_s_arm_new_ones_too(tmp_path):
    rng, best = np.random.default_rng(0), dict(zip("ABCDEF", "abcbca", strict=True))
    with Live(tmp_path / "live.db", ARMS, features=["country"], window="7d") as live:
        for day in range(24):
            people = pd.DataFrame({"country": rng.choice([*best][: 3 + 3 * (day >= 8)], 1000)})
            made = live.decide(people, time=T0 + day * DAY)
            suits = made["arm"] == people["country"].map(best)
            ids = made["id"][rng.random(1000) < np.where(suits, 0.15, 0.05)]
            live.convert(ids, T0 + DAY * (day + rng.exponential(0.5, len(ids))))
    assert suits.groupby(people["country"]).mean().min() > 0.9


def served(live, reported_at, steps=60, requests=16, rates=None):
    """Every two hours. Gives the arms, and how many hours each call was past `complete_to`."""
    rng, arms, behind = np.random.default_rng(0), [], []
    ids, times, reports = np.zeros(0, int), np.zeros(0), np.zeros(0)
    for now in T0 + 2 * HOUR * np.arange(steps):
        due = (reports <= now) & (reports > now - 2 * HOUR)
        live.convert(ids[due], times[due])
        made = live.decide(np.zeros((requests, 0 if rates else 1)), time=now)
        won = made["id"][rng.random(requests) < (made["arm"].map(rates) if rates else 1)]
        ends = now + rng.exponential(2 * HOUR, len(won))
        ids, times = np.append(ids, won), np.append(times, ends)
        reports = np.append(reports, reported_at(ends, rng))
        arms.append(made["arm"])
        behind.append((now - live.status().complete_to.timestamp()) / HOUR)
    return np.array(arms), np.array(behind)


def nightly(times, rng):
    return T0 + np.ceil((times - T0) / DAY) * DAY


def test_the_clock_waits_only_as_long_as_the_reports_need(make):
    assert served(make(), lambda times, rng: times)[1].max() < 0.5
    behind = served(make("nightly.db"), nightly)[1]
    np.testing.assert_allclose(behind[48:], 2 * np.arange(12), atol=2)
    scattered = served(make("scattered.db"), lambda t, rng: t + rng.uniform(0, 12 * HOUR, len(t)))
    assert 6 < scattered[1][-1] < 14


def test_the_status_tells_of_reports_that_stop_or_go_astray(make):
    live = make()
    served(live, lambda times, rng: np.where(times < T0 + 2 * DAY, times, np.inf))
    live.convert(np.arange(100), T0)
    stray, stopped = live.status().problems
    assert stray.endswith("name no decision of this store")
    assert stopped.startswith("conversions have stopped since 2023-11-16")
    assert repr(live).startswith("<Live live.db: 960 decisions")
    assert stopped in repr(live)


@pytest.mark.slow
def test_nightly_uploads_leave_the_traffic_on_the_best_arm(tmp_path):
    with Live(tmp_path / "live.db", ARMS, window="7d") as live:
        arms = served(live, nightly, 144, 400, {"a": 0.03, "b": 0.045, "c": 0.02})[0]
    assert (arms[48:] == "b").mean() > 0.95


@pytest.mark.slow
def test_a_leader_that_breaks_is_not_waited_for_without_end(tmp_path):
    rng, rates, shares = np.random.default_rng(0), {"a": 0.1, "b": 0.03, "c": 0.02}, []
    with Live(tmp_path / "live.db", ARMS, window="7d") as live:
        for step in range(120):
            made = live.decide(250, time=(now := T0 + 6 * HOUR * step))
            won = made["id"][rng.random(250) < made["arm"].map(rates | {"a": 0.1 * (step < 80)})]
            live.convert(won, now + rng.exponential(HOUR, len(won)))
            shares.append((made["arm"] == "a").mean())
    assert np.mean(shares[100:]) < 0.1
