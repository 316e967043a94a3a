"""What the rows of a log mean: joins, faults, the as-of time and the horizon."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb

DAY = 86400
CAMPAIGN = jb.logs.make_log(rows=3000)
COLUMNS = {"start": "clicked", "converted": "bought"}
DECISIONS = pd.DataFrame({"id": [1, 2, 3], "clicked": [0, 1, 2], "arm": list("abc")})


def numeric(clicked, bought, **how):
    return jb.logs.read(pd.DataFrame({"clicked": clicked, "bought": bought}), **COLUMNS, **how)


def joined(*conversions, **how):
    arrivals = pd.DataFrame(conversions, columns=["id", "bought"])
    return jb.logs.read(DECISIONS, conversions=arrivals, id="id", by="arm", **COLUMNS, **how)


def states(log):
    return log.rows[["time", "converted"]].to_numpy().tolist()


def test_each_conversion_credits_its_own_decision_in_any_order():
    log = joined((3, 4), (1.0, 6), as_of=7, within=10)
    assert states(log) == [[6, True], [6, False], [2, True]]
    assert log.rows["group"][log.pending].tolist() == ["b"]
    assert log.rows.equals(joined((1, 6), (3, 4), as_of=7, within=10).rows)


def test_repeated_unknown_and_impossible_conversions_are_named():
    log = joined((1, 6), (1, 5), (9, 5), (3, 1), within=10)
    assert states(log) == [[5, True], [4, False]]
    assert dict(zip(log.rejected["id"], log.rejected["reason"], strict=True)) == {
        "1": "repeated conversion, counted once",
        "9": "conversion for an unknown id",
        "3": "converted before its start",
    }
    assert "row 3: id '3', bought '1'" in repr(log)


def test_a_row_that_a_join_doubled_counts_once():
    frame = pd.DataFrame({"id": list("aab"), "clicked": [0, 0, 1], "bought": [5, 3, None]})
    log = jb.logs.read(frame, id="id", as_of=9, **COLUMNS)
    assert (states(log), log.rejected["row"].tolist()) == ([[3, True], [8, False]], [0])


@pytest.mark.parametrize("origin", [0, 6.1])
def test_a_conversion_at_the_horizon_counts_and_one_after_it_is_late(origin):
    log = numeric([origin] * 2, [origin + 10, origin + 11], within=10)
    assert log.rows[["converted", "late"]].to_numpy().tolist() == [[True, False], [False, True]]
    assert not log.pending.any()
    assert "Too late to count: 1 conversion." in repr(log)


def test_a_delay_of_minus_one_is_named_and_one_of_zero_counts():
    frame = pd.DataFrame({"days": [-1, 0, 4], "sold": ["yes", "yes", "no"]})
    log = jb.logs.read(frame, duration="days", event="sold")
    assert states(log) == [[0, True], [4, False]]
    assert log.rejected[["row", "reason"]].to_numpy().tolist() == [
        [0, "converted before its start"]
    ]


def test_delays_beside_dates_need_a_unit_unless_they_have_one():
    delay = CAMPAIGN["bought"] - CAMPAIGN["clicked"]
    frame = CAMPAIGN.assign(delay=delay, hours=delay.dt.total_seconds() / 3600)
    expected = jb.logs.read(frame, **COLUMNS).rows["time"]
    for how in ({"duration": "delay"}, {"duration": "hours", "unit": "hours"}):
        np.testing.assert_allclose(
            jb.logs.read(frame, start="clicked", **how).rows["time"], expected
        )
    with pytest.raises(jb.SettingError, match="`unit`"):
        jb.logs.read(frame, start="clicked", duration="hours")


def test_unix_times_take_dates_and_durations_once_their_unit_is_given():
    times = [1767225600_000, 1767312000_000], [1767229200_000, None]
    log = numeric(*times, unit="ms", as_of="2026-01-03", within=timedelta(hours=12))
    assert (states(log), log.within) == ([[3600_000, True], [86400_000, False]], 43200_000)
    with pytest.raises(jb.SettingError, match="`unit`"):
        numeric(*times, within="12h")


def test_compact_dates_are_not_taken_for_numbers():
    assert numeric([20260131], [20260201]).rows["time"].item() == DAY


def test_a_conversion_known_by_its_date_does_not_precede_that_day_s_click():
    log = numeric(["2026-01-01 15:00"] * 3, ["2026-01-01", "2026-01-03", "2025-12-31"], within="9d")
    assert (states(log), len(log.rejected)) == ([[0, True], [2 * DAY, True]], 1)


def test_nothing_after_the_as_of_time_is_used():
    cut = pd.Timestamp("2026-02-01")
    then = CAMPAIGN.assign(bought=CAMPAIGN["bought"].where(CAMPAIGN["bought"] <= cut))
    now, earlier = (
        jb.logs.read(frame, as_of=cut, by="arm", features="device", **COLUMNS)
        for frame in (CAMPAIGN, then[then["clicked"] <= cut])
    )
    assert now.rows.equals(earlier.rows)
    assert now.features.equals(earlier.features)
    assert now.within == earlier.within
    assert now.later_rows == (CAMPAIGN["clicked"] > cut).sum() > 0


def test_by_default_the_log_ends_at_its_last_event_and_covers_its_horizon():
    log = jb.logs.read(CAMPAIGN, **COLUMNS)
    assert log.as_of == CAMPAIGN[["clicked", "bought"]].max().max().timestamp()
    assert 25 * DAY <= log.within <= 30 * DAY
    assert jb.logs.read(CAMPAIGN, as_of="2026-01-11", **COLUMNS).within <= 5 * DAY


@pytest.mark.parametrize(
    ("column", "rows", "date"),
    [("bought", 1, "2026-03-25"), ("clicked", 2, "2062-01-01"), ("bought", 2000, "2099-12-31")],
)
def test_a_stray_date_does_not_age_the_whole_log(column, rows, date):
    frame = CAMPAIGN.copy()
    frame.loc[frame.index[frame["bought"].isna()][:rows], column] = pd.Timestamp(date)
    log = jb.logs.read(frame, **COLUMNS)
    assert log.as_of == jb.logs.read(CAMPAIGN, **COLUMNS).as_of
    assert log.later_rows + log.later_conversions == rows


@pytest.mark.parametrize(
    ("filler", "message"), [("not yet", "unreadable"), ("1970-01-01 00:00:00", "before its start")]
)
def test_a_fault_in_many_rows_is_refused_with_its_remedy(filler, message):
    frame = CAMPAIGN.assign(bought=CAMPAIGN["bought"].astype("string").fillna(filler))
    with pytest.raises(jb.SettingError, match=f"{message}.*{filler}.*`missing`"):
        jb.logs.read(frame, **COLUMNS)
    log = jb.logs.read(frame, missing=filler, **COLUMNS)
    assert log.rows.equals(jb.logs.read(CAMPAIGN, **COLUMNS).rows)


def test_two_files_without_an_id_in_common_are_refused():
    with pytest.raises(jb.SettingError, match="spell their ids alike"):
        joined(*((f"order {n}", 5) for n in range(9)))
