"""Exports as they really come give the clean log's answer, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb

HOW, DAY = {"start": "clicked", "converted": "bought", "within": "30d"}, np.timedelta64(1, "D")
LOG = jb.logs.make_log({"search": (0.05, 1), "social": (0.03, 4), "email": (0.06, 30)}, days=40)
CLICKS, ORDERS, TIMES = (
    LOG.drop(columns="bought"),
    LOG.dropna()[["id", "bought"]],
    list(HOW.values())[:2],
)
SEEDS = pytest.mark.parametrize("seed", range(4))


def rates(source, **how):
    report = jb.logs.fit(source, **{"by": "arm"} | HOW | how)
    return report.groups.set_index("group")["rate"].sort_index()


def drawn(seed):
    """A log of any size, length and pace, and more random numbers."""
    rng = np.random.default_rng(seed)
    arms = {name: (rng.uniform(0.05, 0.3), np.exp(rng.uniform(-2, 2.5))) for name in "abc"}
    sizes = {"rows": rng.integers(4000, 12_000), "days": rng.uniform(35, 90)}
    return jb.logs.make_log(arms, **sizes, seed=seed), rng


def test_orders_that_end_before_the_clicks_are_not_taken_for_failures():
    log = jb.logs.make_log({"A": (0.03, 2), "B": (0.04, 2), "C": (0.03, 2)}, rows=120_000, days=40)
    orders = log[log["bought"] < "2026-02-08"][["id", "bought"]]
    how = {"conversions": orders, "id": "id", "arm": "arm"}
    found = jb.logs.allocate(log.drop(columns="bought"), **how, **HOW)
    assert found.arms.set_index("arm")["share"]["B"] > 0.97
    assert "As of 2026-02-07T23" in repr(found)
    assert "taken as not yet reported" in repr(found)


@SEEDS
@pytest.mark.parametrize("strays", [0, 2])
def test_a_log_whose_conversions_are_cut_is_the_log_of_that_time(seed, strays):
    log, rng = drawn(seed)
    cut = log["clicked"].max() - rng.integers(2, 5) * DAY
    hidden = rng.permutation(log.index[log["bought"] > cut])[strays:]
    found = rates(log.assign(bought=log["bought"].drop(hidden)))
    np.testing.assert_allclose(found, rates(log, as_of=cut), rtol=0.02)


def test_a_whole_log_is_seldom_cut():
    logs = (jb.logs.read(drawn(seed)[0], **HOW) for seed in range(40))
    assert sum(log.silence is not None for log in logs) <= 1


def test_a_leader_that_stops_converting_is_no_gap_in_the_reports():
    broken = (LOG["arm"] != "social") & (LOG["bought"] > "2026-02-05")
    assert jb.logs.read(LOG.assign(bought=LOG["bought"].mask(broken)), **HOW).silence is None


def test_allocate_tries_other_arms_once_a_lone_leader_has_long_been_silent():
    log = jb.logs.make_log({"a": (0.1, 0.1), "b": (0.03, 0.1)}, rows=20_000, days=30)
    log = log[(log["arm"] == "a") | (log["clicked"] < "2026-01-05")]
    for last_day, least, most in [("2026-01-29", 0.95, 1), ("2026-01-25", 0, 0.9)]:
        silent = log.assign(bought=log["bought"].where(log["bought"] < last_day))
        arms = jb.logs.allocate(silent, arm="arm", **HOW).arms.set_index("arm")
        assert least <= arms["share"]["a"] <= most


def test_an_as_of_time_is_believed_only_as_far_as_the_log_bears_it_out():
    assert rates(LOG, as_of="2026-02-17").equals(rates(LOG))
    assert jb.logs.read(LOG, as_of="2026-02-10", **HOW).facts()["as_of"] == "2026-02-10T00:00:00Z"
    cut = LOG.assign(bought=LOG["bought"].where(LOG["bought"] < "2026-02-05"))
    overridden = jb.logs.read(cut, as_of="2026-02-08", **HOW)
    assert overridden.facts()["as_of"] == "2026-02-08T00:00:00Z"
    assert "taken as none, as asked" in repr(overridden)


@SEEDS
def test_a_shuffled_respelled_or_split_log_has_the_same_rates(seed, tmp_path):
    log, rng = drawn(seed)
    forms = ["%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%Y%m%d%H%M%S", "%d %b %Y %H:%M:%S +0000"]
    saved = {"date_format": forms[seed], "sep": rng.choice([*",;|\t"]), "index": False}
    mixed = log.sample(frac=1, random_state=seed).rename(columns=str.upper)
    mixed.to_csv(tmp_path / "log.csv", **saved)
    mixed.drop(columns="BOUGHT").to_csv(tmp_path / "clicks.csv", **saved)
    mixed.dropna().to_csv(tmp_path / "orders.csv", **saved)
    two = rates(tmp_path / "clicks.csv", conversions=tmp_path / "orders.csv", id="id")
    np.testing.assert_allclose([rates(tmp_path / "log.csv"), two], [rates(log)] * 2, rtol=1e-12)


@SEEDS
def test_a_few_stray_rows_move_no_rate(seed):
    log, rng = drawn(seed)
    strays = log.copy()
    for column, date in zip(
        rng.choice(TIMES, 3), ["2062-01-05", "2026-12-01", "2016-02-01"], strict=True
    ):
        strays.loc[rng.choice(log.index), column] = pd.Timestamp(date)
    np.testing.assert_allclose(rates(strays), rates(log), rtol=0.01)
    how = {"policy": "a", "arm": "arm", **HOW}
    found, clean = (
        jb.logs.evaluate(each.assign(propensity=1 / 3), **how) for each in (strays, log)
    )
    np.testing.assert_allclose(found["rate"], clean["rate"], rtol=0.01)


def test_numbers_in_the_wrong_unit_are_refused_and_digits_are_dates():
    seconds = LOG[TIMES].apply(lambda times: (times - pd.Timestamp(0)).dt.total_seconds())
    for factor, message in [(1e6, "may count ms, us or ns"), ([1, 1000], "may count ms")]:
        with pytest.raises(jb.SettingError, match=message):
            rates(seconds * factor, unit="s", by=None)
    with pytest.raises(jb.SettingError, match="use one unit"):
        rates(seconds * [1, 1000], within=2592000, by=None)
    with pytest.raises(jb.SettingError, match="Excel's numbers"):
        rates(seconds / 86400 + 25569, unit="d", as_of="2026-02-09", by=None)
    for form, step in [("%Y%m%d%H%M%S", "s"), ("%Y%m%d%H", "h"), ("%Y%m%d", "D")]:
        digits = LOG[TIMES].apply(lambda times, form=form: times.dt.strftime(form).astype(float))
        cut = LOG[TIMES].apply(lambda times, step=step: times.dt.floor(step))
        assert rates(digits, unit="s", by=None).equals(rates(cut, by=None))


def test_conversions_stamped_at_local_midnight_follow_their_clicks():
    days = LOG["bought"].dt.tz_localize("UTC").dt.tz_convert("America/New_York").dt.floor("D")
    assert jb.logs.read(LOG.assign(bought=days), **HOW).rejected.empty
    np.testing.assert_allclose(rates(LOG.assign(bought=days)), rates(LOG), rtol=0.03)


def test_a_row_for_each_order_counts_once_or_is_refused():
    again = [LOG.dropna().assign(bought=LOG["bought"] + np.timedelta64(n, "s")) for n in (1, 2)]
    assert rates(pd.concat([*again, LOG]), id="id").equals(rates(LOG))
    with pytest.raises(jb.SettingError, match=r"a row for each order.*`id`"):
        rates(pd.concat([LOG, *again]))


def test_a_person_s_first_exposure_counts_whatever_the_order_of_the_rows():
    later = LOG.assign(clicked=LOG["clicked"] + np.timedelta64(1, "s"))[:-1]
    elsewhere = later.dropna()[:20].assign(arm="social")
    for parts in ([LOG, elsewhere], [elsewhere, LOG], [later, LOG]):
        assert rates(pd.concat(parts), id="id").equals(rates(LOG))
    with pytest.raises(jb.SettingError, match="attribute='last'"):
        rates(pd.concat([LOG, later.assign(arm="other")]), id="id")


@SEEDS
@pytest.mark.parametrize("attribute", ["first", "last"])
def test_orders_go_to_a_person_s_first_or_last_click_within_the_horizon(seed, attribute):
    rng = np.random.default_rng(seed)
    clicks = pd.DataFrame({"id": rng.integers(30, size=150), "clicked": rng.uniform(0, 50, 150)})
    orders = pd.DataFrame({"id": rng.integers(30, size=60), "bought": rng.uniform(0, 50, 60)})
    expected = np.full(150, np.nan)
    for person, time in orders.to_numpy():
        delays = time - clicks["clicked"][clicks["id"] == person]
        if len(delays := delays[delays.between(0, 10)]):
            row = delays.idxmax() if attribute == "first" else delays.idxmin()
            expected[row] = np.fmin(expected[row], delays[row])

    how = HOW | {"id": "id", "attribute": attribute, "within": 10, "unmatched": 1}
    two, joined = {"conversions": orders}, clicks.merge(orders, how="left")
    for log in (jb.logs.read(clicks, **two, **how), jb.logs.read(joined, **how)):
        rows = (log.whole or log).limited_to(10).rows.sort_values("start")
        found = rows["time"].where(rows["converted"])
        np.testing.assert_allclose(found, expected[clicks["clicked"].argsort()])


def test_orders_before_their_people_s_clicks_are_refused_in_one_table_too():
    early = LOG.assign(bought=LOG["bought"] - 3 * DAY)
    with pytest.raises(jb.SettingError, match="in one zone"):
        rates(early, id="id", attribute="last")


def test_days_on_which_every_row_has_converted_are_no_repeated_orders():
    rng, days = np.random.default_rng(0), np.arange(3003) // 50
    ends = pd.Series(days + 1 + rng.geometric(0.2, len(days))).where(lambda ends: ends <= 60)
    log = jb.logs.read(pd.DataFrame({"clicked": days, "bought": ends}), **HOW | {"within": 30})
    assert len(log.rows) == 3003


def test_a_large_share_of_unmatched_conversions_is_refused_unless_it_is_expected():
    ids = 10**15 + CLICKS["id"] * 7
    with pytest.raises(jb.SettingError, match="15 digits"):
        rates(CLICKS.assign(id=ids), conversions=ORDERS.assign(id=ids // 10 * 10), id="id")
    organic = pd.concat([ORDERS, ORDERS.assign(id=None)])
    assert rates(CLICKS, conversions=organic, id="id", unmatched=0.6).equals(rates(LOG))


def test_a_table_of_counts_gives_what_its_rows_would_and_is_refused_without_its_weight():
    daily = LOG.drop(columns="id").assign(**{name: LOG[name].dt.floor("D") for name in TIMES})
    table = daily.value_counts(dropna=False).reset_index(name="n")
    how = {"by": "arm", "features": "device", "backtest": "2026-01-20", **HOW, "within": "14d"}
    found, expected = jb.logs.fit(table, weight="n", **how), jb.logs.fit(daily, **how)
    for name in ("groups", "backtest"):
        pd.testing.assert_frame_equal(getattr(found, name), getattr(expected, name))
    np.testing.assert_allclose(found.cohorts["rate"], expected.cohorts["rate"], rtol=1e-3)
    ratios = (report.effects["odds_ratio"].map(np.log).abs() for report in (found, expected))
    np.testing.assert_allclose(*ratios, rtol=1e-3)
    splits = (
        jb.logs.allocate(table, arm="arm", weight="n", **HOW),
        jb.logs.allocate(daily, arm="arm", **HOW),
    )
    pd.testing.assert_frame_equal(*(split.arms for split in splits))
    with pytest.raises(jb.SettingError, match=r"table of counts.*`weight`"):
        rates(table)


def test_a_status_of_1_and_2_is_refused():
    frame = pd.DataFrame({"t": range(1, 21), "status": [1] * 15 + [2] * 5})
    with pytest.raises(jb.SettingError, match="neither yes nor no"):
        jb.logs.fit(frame, duration="t", event="status")


@pytest.mark.parametrize(
    ("value", "blank"), [(LOG["id"] % 90, None), (LOG["id"], 0), ("card", None)]
)
def test_a_column_that_is_filled_in_on_conversion_is_refused(value, blank):
    column = pd.Series(value, LOG.index).where(LOG["bought"].notna(), blank)
    with pytest.raises(jb.SettingError, match="'paid' is filled in only where"):
        jb.logs.fit(LOG.assign(paid=column), features="paid", **HOW)


def test_rows_without_an_arm_get_no_share():
    unnamed = LOG.assign(arm=LOG["arm"].where(LOG["arm"] != "email"))
    arms = jb.logs.allocate(unnamed, arm="arm", **HOW).arms.set_index("arm")
    assert (arms["share"][""], arms["share"].idxmax()) == (0, "search")


def test_a_file_a_frame_and_a_store_are_one_log(tmp_path):
    frame = LOG[::4].assign(propensity=1 / 3)
    frame.to_csv(tmp_path / "log.csv")
    columns = {"start": "clicked", "converted": "bought"}
    with jb.logs.Live(tmp_path / "live.db", list(LOG["arm"].unique()), window="30d") as live:
        live.start_from(tmp_path / "log.csv", **columns)
        sources = [(frame, columns), (tmp_path / "log.csv", columns), (live, {})]
        sources += [(live.log(), {}), (tmp_path / "live.db", {})]
        reports = [jb.logs.fit(source, by="arm", **how) for source, how in sources]
        values = [jb.logs.evaluate(source, "email", **how) for source, how in sources]
        assert jb.logs.allocate(live).arms.equals(
            jb.logs.allocate(frame, arm="arm", **columns).arms
        )
    for report, value in zip(reports, values, strict=True):
        pd.testing.assert_frame_equal(report.groups, reports[0].groups)
        np.testing.assert_allclose(value["rate"]["ips"], values[0]["rate"]["ips"])
        assert value["within"]["ips"].total_seconds() == report.log.within
        assert value["as_of"]["ips"].timestamp() == report.log.as_of
