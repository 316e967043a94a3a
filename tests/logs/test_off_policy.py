import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbandit as jb
from experiments import off_policy_coverage
from jaxbandit.logs.live.agent import Live
from jaxbandit.logs.off_policy.evaluation import evaluate
from tests.logs.live_helpers import ARMS

NO_DELAYS = {"start": None, "converted": "click"}


@pytest.fixture(scope="module")
def log():
    return off_policy_coverage.simulate(np.random.default_rng(0), 3000, 0.3)[0]


@pytest.mark.parametrize("name", ["random", "bts"])
def test_open_bandit_logs_match_a_direct_calculation(data, name):
    log = pd.read_csv(data / f"obd_{name}_men.csv.gz")
    shares = np.arange(1, 35) / np.arange(1, 35).sum()
    columns = {"arm": "item_id", "propensity": "propensity_score"}
    result = evaluate(log, dict(enumerate(shares)), **NO_DELAYS, **columns)
    w = shares[log["item_id"]] / log["propensity_score"]
    expected = [(w * log["click"]).mean(), (w * log["click"]).sum() / w.sum()]
    np.testing.assert_allclose(result["rate"][["ips", "snips"]], expected, rtol=1e-12)
    np.testing.assert_allclose(result["effective_rows"], w.sum() ** 2 / (w**2).sum())


def test_a_pending_log_by_hand():
    # Only two of the four rows are old enough to show a delay of 5, so that one counts twice.
    columns = {"start": [0, 2, 8, 9], "converted": [5, None, 9, None], "arm": "a", "propensity": 1}
    result = evaluate(pd.DataFrame(columns), "a", within=6, as_of=10)
    np.testing.assert_allclose(result["rate"][["ips", "snips"]], 3 / 4)
    np.testing.assert_allclose(result["observed_rate"], 2 / 4)


@pytest.mark.parametrize("clicks", [0, 1, 30, 499])
def test_equal_weights_give_jeffreys_interval(clicks):
    log = pd.DataFrame({"click": np.arange(500) < clicks, "arm": "a", "propensity": 1.0})
    expected = stats.beta.interval(0.9, clicks + 0.5, 500.5 - clicks)
    interval = evaluate(log, "a", level=0.9, **NO_DELAYS).loc["snips", ["low", "high"]]
    np.testing.assert_allclose(interval.astype(float), expected, rtol=0.01, atol=1e-5)


@pytest.mark.parametrize(
    ("logs", "rows", "base", "names"),
    [
        (200, 1000, 0.2, ["by request"]),
        pytest.param(300, 4000, 0.03, None, marks=pytest.mark.slow),
    ],
)
def test_intervals_cover_with_half_of_the_conversions_pending(logs, rows, base, names):
    table = off_policy_coverage.study(logs, rows, base, names=names)
    means = table.groupby(["policy", "estimator"]).mean()
    np.testing.assert_allclose(means["pending"], 0.5, atol=0.05)
    np.testing.assert_allclose(means["covered"], 0.9, atol=3 * np.sqrt(0.09 / logs))
    np.testing.assert_allclose(means["ratio"], 1, atol=0.06)
    assert (means["uncorrected"] < 0.6).all()


def test_a_policy_that_moves_to_a_slow_arm_is_not_undercounted():
    rng, rows = np.random.default_rng(0), 100_000
    start, slow = rng.uniform(0, 100, rows), rng.random(rows) < 0.5
    end = np.where(rng.random(rows) < 0.2, start + np.where(slow, 40, 0), np.nan)
    arms = np.where(slow, "slow", "fast")
    log = pd.DataFrame({"start": start, "converted": end, "arm": arms, "propensity": 0.5})
    policy = pd.Series(np.where(start > 40, "slow", "fast"))
    np.testing.assert_allclose(evaluate(log, policy, within=41, as_of=100)["rate"], 0.2, rtol=0.04)


def test_features_that_predict_narrow_the_doubly_robust_interval():
    rng = np.random.default_rng(0)
    x, arm = rng.choice([0.05, 0.95], 5000), rng.choice(ARMS, 5000, p=[0.1, 0.1, 0.8])
    columns = {"x": 1e6 * x, "same": 3, "arm": arm, "propensity": np.where(arm == "c", 0.8, 0.1)}
    log = pd.DataFrame(columns | {"click": rng.random(5000) < np.where(arm == "a", x, 0.3)})
    result = evaluate(log, "a", features=["x", "same"], **NO_DELAYS)
    width = result["high"] - result["low"]
    assert width["dr"] < 0.6 * width["snips"]
    assert result["low"]["dr"] < 0.5 < result["high"]["dr"]


def test_traffic_that_the_log_could_not_have_had_widens_the_interval():
    # The log's agent never explored: "a" had only the requests that it converts badly on.
    hard = np.arange(4000) % 2 == 0
    columns = {"arm": np.where(hard, "a", "b"), "click": np.arange(4000) % 20 == 0, "propensity": 1}
    result = evaluate(pd.DataFrame(columns), "a", **NO_DELAYS)
    assert (result["overlap"] == 0.5).all()
    assert (result["low"] < 0.05).all()
    assert (result["high"] > 0.55).all()


def test_an_arm_that_rests_on_a_few_rows_is_marked():
    rng = np.random.default_rng(0)
    arm = rng.choice(["usual", "rare"], 6000, p=[0.998, 0.002])
    columns = {"arm": arm, "propensity": np.where(arm == "rare", 0.002, 0.998)}
    log = pd.DataFrame(columns | {"click": rng.random(6000) < 0.2})
    assert evaluate(log, "rare", **NO_DELAYS)["poorly_determined"].all()
    assert not evaluate(log, "usual", **NO_DELAYS)["poorly_determined"].any()


def test_units_order_and_the_future_change_nothing(log):
    expected = evaluate(log, "c", within=30, as_of=80)
    origin, times = pd.Timestamp("2026-01-01"), ["start", "converted"]
    cut = log[log["start"] <= 80].assign(converted=log["converted"].where(log["converted"] <= 80))
    dated = cut.assign(**{name: origin + pd.to_timedelta(cut[name], "D") for name in times})
    result = evaluate(
        dated[::-1], {"c": 1, "a": 0}, within="30d", as_of=origin + pd.Timedelta("80D")
    )
    np.testing.assert_allclose(
        *(each.iloc[:, :-2].astype(float) for each in (result, expected)), rtol=1e-6
    )


def test_it_takes_an_export_that_the_reader_read(log, tmp_path):
    log.rename(columns={"arm": "ad"}).to_csv(tmp_path / "log.csv", sep=";", decimal=",")
    how = {"start": "start", "converted": "converted", "by": "ad", "features": "propensity"}
    result = evaluate(jb.logs.read(tmp_path / "log.csv", as_of=80, within=30, **how), "c")
    pd.testing.assert_frame_equal(result, evaluate(log, "c", within=30, as_of=80))
    direct = evaluate(tmp_path / "log.csv", "c", arm="ad", within=30, as_of=80)
    pd.testing.assert_frame_equal(result, direct)


def test_it_takes_a_live_store_as_it_is(tmp_path):
    rng, rates = np.random.default_rng(0), {"a": 0.1, "b": 0.2, "c": 0.4}
    settings = {"agent": jb.agents.Random(), "features": ["x"], "window": 10, "batch": 16, "lag": 2}
    with Live(tmp_path / "live.db", ARMS, **settings) as live:
        live.start_from(pd.DataFrame({"start": [-1], "converted": [0], "arm": ["c"], "x": [0]}))
        start = np.arange(6000) // 200
        choices = live.decide(np.zeros((6000, 1)), time=start)
        end = start + rng.integers(0, 11, 6000)
        # The last two ticks' conversions have not been reported yet.
        reported = (rng.random(6000) < choices["arm"].map(rates)) & (end <= 27)
        live.convert(choices["id"][reported], end[reported])
        result = evaluate(live, "c")
        with pytest.raises(jb.SettingError, match="at most the window"):
            evaluate(live.log(), "c", within=11)
    np.testing.assert_allclose(result["rate"], 0.4, atol=0.03)
    assert result.loc["dr", ["rows", "within", "as_of"]].tolist() == [5600, 10, 27]


@pytest.mark.parametrize(
    ("columns", "arguments", "message"),
    [
        ({}, {"policy": "z"}, r"plays \['z'\], which the log never did"),
        ({}, {"policy": {"a": 0.5}}, "add up to 1"),
        ({}, {"policy": {"a": np.nan}}, "finite"),
        ({}, {"policy": pd.DataFrame({"a": [1.0]})}, "same index"),
        ({}, {"within": 101}, "`within` must be at most"),
        ({}, {"within": "7d"}, "as a number"),
        ({}, {"as_of": "2026-01-01"}, "`as_of` must be one"),
        ({}, {"as_of": -1}, "no row had started"),
        ({}, {"arm": "ad"}, "no column 'ad'"),
        ({}, {"start": None}, "neither yes nor no"),
        ({"converted": 1}, {}, "converted before its start"),
        ({"propensity": 0}, {}, "above 0 and at most 1"),
        ({"propensity": np.nan}, {}, "missing in 3,000"),
        ({"x": np.nan}, {"features": ["x"]}, "'x' must be finite"),
    ],
)
def test_bad_input_is_named(log, columns, arguments, message):
    with pytest.raises(jb.SettingError, match=message):
        evaluate(log.assign(**columns), **{"policy": "a"} | arguments)
