"""From a log to a traffic split."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxbandit as jb
from jaxbandit.cli import app

HOW = {"start": "clicked", "converted": "bought", "within": "30d"}
RACE = jb.logs.make_log({"fast": (0.1, 0.5), "slow": (0.2, 20)}, rows=20_000, days=12)


def split(frame, **how):
    return jb.logs.allocate(frame, arm="arm", **HOW | how).arms.set_index("arm")


def with_a_change(before, after, day, rows=30_000):
    """120 days of two arms, whose rates change on that day."""
    old, new = (
        jb.logs.make_log({"a": (a, 2), "b": (b, 2)}, rows=rows, days=120)
        for a, b in (before, after)
    )
    early = old["clicked"] < old["clicked"].min() + np.timedelta64(day, "D")
    return pd.concat([old[early], new[~early]])


def test_a_slow_arm_beats_a_fast_one_that_has_converted_more_so_far():
    arms = split(RACE)
    assert arms["observed_rate"]["slow"] < arms["observed_rate"]["fast"]
    assert arms["share"]["slow"] > 0.95
    fitted = jb.logs.fit(RACE, by="arm", **HOW).groups.set_index("group")
    assert arms.drop(columns="share").to_dict() == fitted.to_dict()


def test_a_mistyped_arm_is_pointed_out():
    printed = repr(jb.logs.allocate(RACE, by="arm", among=["fast", "Slow"], **HOW))
    assert printed.endswith("Not in the log, and so explored as new: 'Slow'.")


def test_shares_are_about_each_arm_s_chance_of_being_the_best():
    rows, conversions = 4000, np.array([200, 212, 190])
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"arm": np.repeat(list("abc"), rows), "clicked": rng.random(3 * rows)})
    converts = (np.arange(rows) < conversions[:, None]).ravel()
    frame["bought"] = frame["clicked"][converts] + rng.uniform(0.5, 0.51, converts.sum())
    shares = split(frame, within=1, as_of=5)["share"].sort_index()
    best = rng.beta(conversions, rows - conversions, (50_000, 3)).argmax(axis=1)
    np.testing.assert_allclose(shares, np.bincount(best) / len(best), atol=0.12)
    assert shares.sum() == pytest.approx(1)


@pytest.mark.parametrize("rate", [0, 0.1])
def test_arms_with_identical_data_get_a_third_each(rate):
    one = jb.logs.make_log({"a": (rate, 3)}, rows=900)
    arms = split(pd.concat([one.assign(arm=name) for name in "abc"]))
    np.testing.assert_allclose(arms["share"], 1 / 3, atol=0.04)


@pytest.mark.slow
def test_equal_arms_whose_delays_differ_eightfold_both_keep_traffic():
    arms = {"fast": (0.05, 1), "slow": (0.05, 8)}
    frames = (jb.logs.make_log(arms, rows=600_000, days=30, seed=seed) for seed in (5, 6, 7))
    assert 0.1 < np.mean([split(frame)["share"]["fast"] for frame in frames]) < 0.9


@pytest.mark.slow
def test_a_log_of_bare_dates_is_split_like_one_of_exact_times():
    exact = jb.logs.make_log({"a": (0.05, 1), "b": (0.05, 1)}, rows=60_000, days=45)
    dates = exact.assign(**{name: exact[name].dt.floor("D") for name in ("clicked", "bought")})
    np.testing.assert_allclose(split(dates)["share"], split(exact)["share"], atol=0.1)


@pytest.mark.slow
def test_neither_the_unit_nor_the_order_of_the_rows_matters():
    frame = jb.logs.make_log({"a": (0.05, 2), "b": (0.05, 2)}, rows=20_000, days=8)
    origin = frame["clicked"].min().floor("D")
    days = frame.assign(**{c: (frame[c] - origin).dt.days for c in ("clicked", "bought")})
    seconds = days.assign(clicked=86400 * days["clicked"], bought=86400 * days["bought"])
    expected = split(days, within=7)
    assert expected["share"].min() > 0.02
    found = split(seconds.sort_values(["bought", "arm"]), within=7 * 86400)
    np.testing.assert_allclose(found[["share", "rate"]], expected[["share", "rate"]], rtol=1e-9)


def test_traffic_follows_a_change_that_the_whole_log_s_rates_hide():
    found = jb.logs.allocate(with_a_change((0.1, 0.05), (0.04, 0.07), day=90), arm="arm", **HOW)
    arms, changed = found.arms.set_index("arm"), pd.Timestamp(found.forgot_before, unit="s")
    assert abs(changed - pd.Timestamp("2026-04-01")) < pd.Timedelta(days=7)
    assert f"changed against each other around {changed:%Y-%m-%d}" in repr(found)
    assert arms["rate"]["a"] > arms["rate"]["b"]
    assert arms["share"]["b"] > 0.9


def test_traffic_that_moved_while_the_rate_fell_stays_with_the_better_arm():
    """B is 15% better on every day. It has a tenth of the good days, and most of the bad ones."""
    early, late = (
        jb.logs.make_log({"A": (p, 1), "B": (1.15 * p, 1)}, rows=200_000, days=60, seed=seed)
        for seed, p in enumerate((0.04, 0.025))
    )
    few = np.arange(200_000) % 9 == 0
    early = early[(early["clicked"] < "2026-01-31") & (few | (early["arm"] == "A"))]
    late = late[(late["clicked"] >= "2026-01-31") & (few | (late["arm"] == "B"))]
    found = jb.logs.allocate(pd.concat([early, late]), arm="arm", **HOW)
    assert found.arms.set_index("arm")["share"]["B"] > 0.9
    assert found.forgot_before is None


@pytest.mark.slow
def test_a_half_life_favours_recent_rows_before_any_change_is_certain():
    frame = with_a_change((0.1, 0.05), (0.05, 0.1), day=95, rows=4000)
    assert split(frame)["share"]["b"] < 0.2
    assert split(frame, half_life="10d")["share"]["b"] > 0.5


def test_only_arms_on_offer_get_traffic_and_a_new_one_is_tried():
    arms = split(RACE, among=["fast", "new"])
    assert arms["share"]["slow"] == 0
    assert arms["share"]["new"] > 0.1
    assert arms.loc["new", ["rows", "low", "high"]].tolist() == [0, 0, 1]


def test_the_command_prints_the_library_s_split(tmp_path):
    frame = RACE.assign(arm=RACE["arm"].map({"fast": "007", "slow": "\x1b[31m"}))
    frame.to_csv(tmp_path / "log.csv", index=False)
    options = "--start clicked --converted bought --within 30d --arm arm --as-of 2026-01-10"
    command = ["allocate", str(tmp_path / "log.csv"), *options.split()]
    printed = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert printed["arms"] == split(frame, as_of="2026-01-10").reset_index().to_dict("records")
    text = CliRunner().invoke(app, [*command, "--among", "new"], color=True).stdout
    assert "As of 2026-01-10" in text
    assert "\x1b" not in text
    printed = json.loads(CliRunner().invoke(app, [*command, "--among", "new", "--json"]).stdout)
    assert (printed["arms"][0]["share"], printed["arms"][0]["rate"]) == (1, None)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"arm": None}, "`arm`"),
        ({"arm": "id"}, "1 to 5,000 arms, not 20,000"),
        ({"among": []}, "arms, not 0"),
        ({"features": "device"}, "no features"),
        ({"half_life": 7}, "like 90d"),
        ({"start": None, "converted": None, "duration": "id", "event": "won"}, "needs `start`"),
        ({"converted": None, "duration": "one", "event": "won"}, "left the log unconverted"),
    ],
)
def test_mistakes_are_named(how, message):
    frame = RACE.assign(won=RACE["bought"].notna(), one=1)
    with pytest.raises(jb.SettingError, match=message):
        jb.logs.allocate(frame, **{"arm": "arm", "unit": "d"} | HOW | how)


@pytest.mark.slow
def test_olist_s_traffic_goes_to_its_best_origins(data):
    how = {"start": "first_contact_date", "converted": "won_date", "as_of": "2018-05-31"}
    arms = jb.logs.allocate(data / "olist_joined.csv", arm="origin", within="90d", **how).arms
    assert arms["arm"][0] == "unknown"
    assert arms.set_index("arm")["share"][""] == 0  # rows without an origin
