"""The live agent as it comes: ConversionTS, on a clock of seconds."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb
from jaxbandit.logs import Live
from tests.logs.live_helpers import ARMS

DAY, START = 86_400, pd.Timestamp("2026-01-01").timestamp()


@pytest.fixture
def live(tmp_path):
    with Live(tmp_path / "live.db", ARMS, window="30d") as live:
        yield live


def serve(live, arms, days, requests=1000):
    """Each arm has a rate and a mean delay in days. Gives the shares on the last day."""
    rng = np.random.default_rng(days[0])
    for day in days:
        chosen = live.decide(requests, time=START + day * DAY)
        rate, delay = np.transpose(chosen["arm"].map(arms).tolist())
        end = START + DAY * (day + np.minimum(rng.exponential(delay), 29))
        converts = rng.random(requests) < rate
        live.convert(chosen["id"][converts], end[converts])
    return chosen["arm"].value_counts(normalize=True).reindex(list(arms), fill_value=0)


def test_every_arm_is_tried_before_any_feedback(live):
    assert live.agent == jb.agents.ConversionTS()
    assert set(live.decide(100)["arm"]) == set(ARMS)


def test_traffic_ends_on_a_slow_arm_and_then_on_a_better_newcomer(live, compiles):
    arms = {"a": (0.1, 0.1), "b": (0.2, 10), "c": (0.02, 1), "new": (0.4, 3)}
    assert serve(live, arms, range(40))["b"] > 0.9
    compiles.clear()
    live.retire_arm("a")
    live.add_arm("new")
    assert serve(live, arms, range(40, 60))["new"] > 0.9
    assert not compiles


def test_beliefs_are_by_name_and_in_the_store_s_own_times(live):
    assert live.beliefs().days.empty
    serve(live, {"a": (0.1, 0.1), "b": (0.2, 2), "c": (0.02, 1)}, range(35))
    live.retire_arm("c")
    live.add_arm("new")
    beliefs = live.beliefs(level=0.99)
    assert beliefs.arms.index.tolist() == beliefs.delays.columns.tolist() == ["a", "b", "new"]
    low, high = beliefs.arms["low"], beliefs.arms["high"]
    assert 0.18 < low["b"] < 0.2 < high["b"] < 0.22
    assert low["new"] < 0.05 < 0.2 < high["new"]
    assert beliefs.delays["b"].asof(pd.Timedelta(days=2)) == pytest.approx(0.6, abs=0.06)
    assert beliefs.days["start"].iloc[0] == pd.Timestamp("2026-01-01", tz="UTC")
    np.testing.assert_allclose(beliefs.days["effect"], 1, atol=0.1)
    assert beliefs.forgot_at is None


def test_only_conversion_ts_has_beliefs(tmp_path):
    with Live(tmp_path / "live.db", ARMS, agent=jb.agents.Random()) as live:  # noqa: SIM117
        with pytest.raises(jb.SettingError, match="not Random"):
            live.beliefs()


@pytest.mark.slow
@pytest.mark.parametrize("stray_day", [0, 15])
def test_one_stray_feature_changes_nothing(tmp_path, stray_day):
    rng = np.random.default_rng(0)
    with Live(tmp_path / "live.db", ["a", "b"], window="7d", features=["x"]) as live:
        for day in range(40):
            x = rng.random(2000)
            given = np.where((day == stray_day) & (np.arange(2000) == 0), 999_999, x)
            made = live.decide(given[:, None], time=START + day * DAY)
            won = rng.random(2000) < np.where(made["arm"] == "a", 0.02 + 0.08 * x, 0.1 - 0.08 * x)
            live.convert(made["id"][won], START + DAY * (day + rng.exponential(0.5, won.sum())))
    assert ((made["arm"] == "a") == (x > 0.5)).mean() > 0.95


def test_propensities_are_the_shares_that_arms_get(live):
    serve(live, dict.fromkeys(ARMS, (0.1, 1)), range(2), requests=300)
    chosen = live.decide(20_000, time=START + 2 * DAY).groupby("arm")["propensity"]
    assert chosen.nunique().eq(1).all()
    np.testing.assert_allclose(chosen.size() / 20_000, chosen.first(), atol=0.012)


def test_it_starts_from_an_export_that_the_reader_read(live, tmp_path):
    arms = {"a": (0.1, 0.5), "b": (0.2, 20)} | {f"old {n}": (0.1, 3) for n in range(9)}
    past = jb.logs.make_log(arms, rows=40_000, days=15).sort_values("bought")
    past.to_csv(tmp_path / "past.csv", sep=";", date_format="%d.%m.%Y", index=False)
    how = {"start": "clicked", "converted": "bought", "by": "arm", "id": "id"}
    log = jb.logs.read(tmp_path / "past.csv", **how)
    rows = live.start_from(log)
    assert (rows["outcome"] == "accepted").sum() == past["bought"].count()
    stored = live.log().set_index("id", drop=False).loc[rows["id"]]
    assert stored["arm"].tolist() == past["arm"].tolist()
    # The file has all conversions first, which an agent must not take for a fall in the rate.
    first_day = stored[stored["start"] == stored["start"].min()]
    assert abs(first_day["id"].corr(first_day["converted"].notna())) < 0.1
    chosen = live.decide(1000, time=log.as_of, among=["a", "b"])
    assert (chosen["arm"] == "b").mean() > 0.8


def test_the_events_alone_restore_it_after_an_upgrade(live, tmp_path):
    arms = {"a": (0.1, 1), "b": (0.2, 3), "c": (0.1, 1)}
    serve(live, arms, range(15))
    before = live.log()
    live.close()
    with closing(sqlite3.connect(tmp_path / "live.db")) as sql, sql:
        assert b"ConversionTS" not in sql.execute("SELECT agent FROM settings").fetchone()[0]
        assert sql.execute("UPDATE snapshot SET maker = 'another release'").rowcount == 1
    with Live(tmp_path / "live.db") as reopened:
        pd.testing.assert_frame_equal(reopened.log(), before)
        assert serve(reopened, arms, [15])["b"] > 0.9


def next_hundred(path):
    with Live(path) as live:
        assert live.convert(live.log()["id"][0], START + 5 * DAY) in ("accepted", "duplicate")
        return [live.decide(time=START + 5 * DAY + second)[1:] for second in range(100)]


@pytest.mark.slow
def test_a_new_process_makes_the_same_next_hundred_decisions(live, tmp_path):
    serve(live, dict.fromkeys(ARMS, (0.1, 3)), range(3), requests=200)
    live.close()
    copy = shutil.copy(tmp_path / "live.db", tmp_path / "copy.db")
    script = "from tests.logs.test_live_default import *; "
    script += "print(json.dumps(next_hundred(sys.argv[1])))"
    command = [sys.executable, "-c", script, copy]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    assert list(map(tuple, json.loads(printed))) == next_hundred(tmp_path / "live.db")


@pytest.mark.slow
def test_it_learns_the_best_arm_for_each_request_without_a_window(tmp_path):
    rng = np.random.default_rng(0)
    with Live(tmp_path / "live.db", ["young", "old"], features=["age"]) as live:
        for day in range(12):
            people = pd.DataFrame({"age": rng.choice([20, 70], 1000)})
            chosen = live.decide(people, time=START + day * DAY)
            suits = (chosen["arm"] == "old") == (people["age"] == 70)
            ids = chosen["id"][rng.random(1000) < np.where(suits, 0.2, 0.1)]
            live.convert(ids, START + DAY * (day + rng.exponential(2, len(ids))))
    assert suits.mean() > 0.9


@pytest.mark.slow
def test_two_thousand_arms_in_batches_of_256_compile_once(tmp_path, compiles):
    arms = {f"arm {number}": (0.1, 1) for number in range(2000)}
    with Live(tmp_path / "live.db", list(arms), window="30d", batch=256) as live:
        serve(live, arms, range(2), requests=256)
        compiles.clear()
        assert serve(live, arms, range(2, 12), requests=256).max() < 0.1
    assert not compiles
