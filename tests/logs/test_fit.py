"""The rates, intervals, scores and effects of a report."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbandit as jb

COLUMNS = {"start": "clicked", "converted": "bought"}
OLIST = {"start": "first_contact_date", "converted": "won_date"}
OLIST |= {"as_of": "2018-05-31", "within": "90d"}
CAMPAIGN = jb.logs.make_log()


def of_durations(time, event, **how):
    frame = pd.DataFrame({"time": time, "event": event, "group": how.pop("group", "all")})
    return jb.logs.fit(frame, duration="time", event="event", by="group", **how)


def by_lifelines(frame, start, converted, as_of, days):
    from lifelines import KaplanMeierFitter

    start, end = pd.to_datetime(frame[start]), pd.to_datetime(frame[converted])
    seen = end <= pd.Timestamp(as_of)
    time = (end.where(seen, pd.Timestamp(as_of)) - start) / np.timedelta64(1, "D")
    return 1 - KaplanMeierFitter().fit(time[time >= 0], seen[time >= 0]).predict(days)


def drawn(rng, rows, rate, scale, oldest):
    """Times and flags, with Weibull delays inside a window of 30, and each row's true score."""
    by_30, age = -np.expm1(-((30 / scale) ** 0.8)), rng.uniform(0, oldest, rows)
    delay = scale * (-np.log1p(-rng.random(rows) * by_30)) ** 1.25
    event = (rng.random(rows) < rate) & (delay <= age)
    left = rate * np.maximum(1 + np.expm1(-((age / scale) ** 0.8)) / by_30, 0)
    time, score = np.where(event, delay, age), left / (1 - rate + left)
    return pd.DataFrame({"time": time, "event": event, "score": score})


def of_groups(seed, **groups):
    rng = np.random.default_rng(seed)
    frame = pd.concat([drawn(rng, *group).assign(group=name) for name, group in groups.items()])
    report = jb.logs.fit(frame, duration="time", event="event", by="group", within=30)
    return report.groups.set_index("group")


@pytest.fixture(scope="module")
def report():
    return jb.logs.fit(CAMPAIGN, by="arm", within="30d", backtest="2026-01-30", **COLUMNS)


def test_each_group_has_its_own_kaplan_meier_rate(report):
    as_of = CAMPAIGN[["clicked", "bought"]].max().max()
    for row in report.groups.itertuples():
        rows = CAMPAIGN[CAMPAIGN["arm"] == row.group]
        assert row.rate == pytest.approx(by_lifelines(rows, *COLUMNS.values(), as_of, 30), abs=2e-5)
        assert row.observed_rate == rows["bought"].notna().mean()
        assert row.low < {"search": 0.05, "social": 0.03, "email": 0.07}[row.group] < row.high


def test_scores_cohorts_and_groups_add_up(report):
    pending, groups = report.pending, report.groups.set_index("group")
    scores = pending.groupby("group", observed=True)["score"].sum()
    np.testing.assert_allclose(scores[groups.index], groups["to_come"], rtol=1e-3)
    assert report.cohorts["to_come"].sum() == pytest.approx(report.overall["to_come"], rel=1e-3)
    assert report.cohorts["rows"].sum() == len(CAMPAIGN)
    assert CAMPAIGN.loc[pending.index, "bought"].isna().all()
    assert pending["age"].max() < np.timedelta64(30, "D")


def test_a_backtest_is_the_earlier_fit_beside_what_happened(report):
    then = jb.logs.fit(CAMPAIGN, by="arm", within="30d", as_of="2026-01-30", **COLUMNS)
    same = ["group", "rows", "observed_rate", "rate", "low", "high"]
    pd.testing.assert_frame_equal(report.backtest[:-1][same], then.groups[same])
    total, early = report.backtest.iloc[-1], CAMPAIGN[CAMPAIGN["clicked"] <= "2026-01-30"]
    assert total["actual_rate"] == early["bought"].notna().mean()
    assert total["observed_rate"] < total["low"] < total["actual_rate"] < total["high"]
    with pytest.raises(jb.SettingError, match=r"must be 2026-01-30.* or earlier"):
        jb.logs.fit(report.log, backtest="2026-02-15")


def test_a_row_censored_at_an_event_s_time_is_still_at_risk():
    assert of_durations([1, 1, 2, 3], [1, 0, 0, 0], within=1).overall["rate"] == 0.25
    report = of_durations([1, 1, 2, 3], [1, 0, 0, 0], within=3)
    assert report.overall["rate"] == pytest.approx(0.25)


def test_a_lead_that_is_half_way_through_its_delay():
    report = of_durations([1] * 15 + [3] * 15 + [9] * 70 + [2], [1] * 30 + [0] * 71, within=5)
    assert report.pending["score"].item() == pytest.approx(0.17647, abs=1e-5)


def test_neither_the_unit_nor_the_order_of_the_rows_matters():
    frame = drawn(np.random.default_rng(0), 3000, 0.2, 5, 60)
    shuffled = frame.sample(frac=1, random_state=0)
    days = of_durations(frame["time"], frame["event"]).groups
    seconds = of_durations(shuffled["time"] * 86400, shuffled["event"]).groups
    same = ["rate", "low", "high", "to_come"]
    np.testing.assert_allclose(days[same], seconds[same], rtol=1e-9)


@pytest.mark.parametrize("conversions", [0, 1, 12, 40])
def test_a_complete_count_gets_about_the_exact_binomial_interval(conversions):
    event = np.arange(40) < conversions
    row = of_durations(np.where(event, 1, 9), event, within=5).overall
    exact = stats.binomtest(conversions, 40).proportion_ci()
    assert (row["rate"], row["poorly_determined"]) == (conversions / 40, conversions < 10)
    np.testing.assert_allclose([row["low"], row["high"]], exact, atol=0.01)


def test_a_log_whose_rows_have_all_just_begun_says_nothing():
    row = of_durations([0] * 5, [0] * 5, within=30).overall
    assert (row["low"], row["high"], row["extrapolated"]) == (0, 1, True)


def test_a_young_group_borrows_only_what_it_cannot_show():
    groups = of_groups(
        0, old=(40_000, 0.05, 5, 90), alike=(40_000, 0.1, 5, 5), fast=(40_000, 0.1, 0.5, 8)
    )
    assert groups["extrapolated"].to_dict() == {"old": False, "alike": True, "fast": True}
    assert groups.loc["alike", "observed_rate"] < 0.05
    np.testing.assert_allclose(groups.loc[["alike", "fast"], "rate"], 0.1, rtol=0.1)


def test_a_horizon_past_the_log_s_age_is_extrapolated_and_marked():
    row = of_groups(0, only=(100_000, 0.05, 5, 15)).iloc[0]
    assert row["extrapolated"]
    assert row["rate"] == pytest.approx(0.05, rel=0.1)
    assert row["low"] < 0.05 < row["high"]


@pytest.mark.slow
def test_intervals_cover_whatever_the_delays_and_ages():
    groups = {"fast": (4000, 0.05, 1, 60), "slow": (4000, 0.07, 20, 60), "few": (100, 0.03, 5, 60)}
    groups |= {"high": (500, 0.6, 8, 35), "young and slow": (5000, 0.1, 20, 8)}
    fits = pd.concat([of_groups(seed, **groups) for seed in range(200)])
    true = fits.index.map({name: group[1] for name, group in groups.items()})
    assert (((fits["low"] < true) & (true < fits["high"])).groupby("group").mean() >= 0.92).all()
    # Nor are they much wider than the estimates' own scatter.
    slow = fits.loc["slow"]
    assert (slow["high"] - slow["low"]).mean() < 1.25 * 3.92 * slow["rate"].std()


def with_features(seed, rows):
    """The slow kind converts more often, which a shared delay law would hide."""
    rng = np.random.default_rng(seed)
    x, slow = rng.normal(size=rows), rng.random(rows) < 0.4
    frame = drawn(rng, rows, 1 / (1 + np.exp(2 - 0.5 * x - 0.7 * slow)), np.where(slow, 20, 2), 40)
    frame["x"] = np.where(rng.random(rows) < 0.02, np.nan, 1e6 + 100 * x)
    frame["kind"] = np.where(slow, "slow", "fast")
    how = {"duration": "time", "event": "event", "features": ["x", "kind"], "within": 30}
    return frame, jb.logs.fit(frame, **how)


def test_effects_and_scores_recover_the_truth_when_a_feature_changes_the_delay():
    frame, report = with_features(0, 8000)
    effects = report.effects.set_index("value")
    assert effects.index.tolist() == ["+100", "(missing)", "slow"]
    true = np.exp([0.5, 0, 0.7])
    assert ((effects["low"] < true) & (true < effects["high"])).all()
    assert effects.loc["slow", "high"] / effects.loc["slow", "low"] < 1.5
    scores = report.pending["score"]
    assert scores.corr(frame["score"]) > 0.97
    assert scores.sum() == pytest.approx(report.overall["to_come"], rel=1e-3)
    assert "Odds ratio" in repr(report)


@pytest.mark.slow
def test_the_effects_intervals_match_their_scatter():
    effects = pd.concat([with_features(seed, 4000)[1].effects for seed in range(80)])
    for _, effect in effects[effects["value"] != "(missing)"].groupby("value"):
        error = np.log(effect["high"] / effect["low"]).mean() / 3.92
        assert error == pytest.approx(np.log(effect["odds_ratio"]).std(), rel=0.2)


@pytest.mark.slow
def test_a_feature_takes_no_credit_for_the_group():
    rng = np.random.default_rng(0)
    frames = [
        drawn(rng, 3000, rate, 5, 60).assign(group=rate, phone=rng.random(3000) < phones)
        for rate, phones in [(0.05, 0.2), (0.3, 0.8)]
    ]
    how = {"duration": "time", "event": "event", "by": "group", "features": "phone"}
    (effect,) = jb.logs.fit(pd.concat(frames), **how).effects.itertuples()
    assert effect.low < 1 < effect.high


@pytest.mark.parametrize(
    ("column", "message"), [("x", "same in every row"), ("name", "200 different texts")]
)
def test_useless_features_are_named(column, message):
    frame = CAMPAIGN[:200].assign(x=1.5, name=[f"user {n}" for n in range(200)])
    with pytest.raises(jb.SettingError, match=message):
        jb.logs.fit(frame, features=column, **COLUMNS)


def test_plots_draw_the_report_and_keep_names_as_text():
    frame = CAMPAIGN[::20].assign(arm=lambda f: f["arm"].map(lambda arm: rf"_$\{arm}{{$"))
    report = jb.logs.fit(frame, by="arm", **COLUMNS)
    delays, cohorts = jb.plots.delays(report), jb.plots.cohorts(report)
    delays.savefig(io.BytesIO())
    assert [text.get_text() for text in delays.legends[0].get_texts()] == list(
        report.groups["group"]
    )
    assert delays.axes[0].lines[0].get_ydata()[-1] == pytest.approx(report.groups["rate"][0])
    tops = [bar.get_y() + bar.get_height() for bar in cohorts.axes[0].containers[0]]
    np.testing.assert_allclose(tops, report.cohorts["rate"])


@pytest.mark.parametrize("form", ["joined", "leads", "leads_semicolon"])
def test_olist_agrees_with_lifelines_in_every_form(data, form):
    second = {"conversions": data / f"olist_{form.replace('leads', 'deals')}.csv", "id": "mql_id"}
    report = jb.logs.fit(
        data / f"olist_{form}.csv", **OLIST, **({} if form == "joined" else second)
    )
    joined = pd.read_csv(data / "olist_joined.csv")
    expected = by_lifelines(joined, "first_contact_date", "won_date", "2018-05-31", 90)
    assert report.overall["rate"] == pytest.approx(expected, abs=1e-5)
    assert report.rejected["reason"].tolist() == ["converted before its start"]


def test_building_violations_fit_by_borough(data):
    how = {"start": "issue_date", "converted": "disposition_date", "as_of": "2018-01-01"}
    report = jb.logs.fit(data / "dob_violations.csv", by="boro", within="3650d", **how)
    boroughs = pd.read_csv(data / "dob_violations.csv").fillna({"boro": ""}).groupby("boro")
    expected = {name: by_lifelines(rows, *how.values(), 3650) for name, rows in boroughs}
    assert report.groups.set_index("group")["rate"].to_dict() == pytest.approx(expected, abs=3e-4)
    assert report.log.later_conversions == 121
