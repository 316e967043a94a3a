from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from jaxbandit.models import KaplanMeier, Linear, Log, converts_later, fit_em, poisson_weights
from tests import plain

ROWS = 800
PAPER = {"tolerance": 1e-3}


def fit(log, **settings):
    return fit_em(log, Linear(), KaplanMeier(), **settings)


@pytest.mark.usefixtures("form")
class TestAgainstOtherCode:
    @pytest.mark.parametrize(
        ("case", "settings"),
        [("after_5_iterations", {"tolerance": 0, "max_iterations": 5}), ("paper_stop_rule", PAPER)],
    )
    def test_matches_the_authors_code(self, data, reference, case, settings):
        table = np.loadtxt(data / "em_linear.csv", delimiter=",", skiprows=1)
        expected = reference["em_linear"][case]
        result = fit(Log.of(table[:, :5], table[:, 5], table[:, 6]), **settings)
        assert result.iterations == expected["iterations"]
        np.testing.assert_allclose(result.conversion.theta, expected["theta"], atol=1e-4)
        times, survival = zip(*expected["survival_at"].items(), strict=True)
        np.testing.assert_allclose(result.delay(np.float32(times)), survival, atol=1e-4)

    @pytest.mark.parametrize("promised", [False, True])
    @pytest.mark.parametrize(
        ("seed", "mean_delay", "rate"), [(0, 5, 1), (1, 100, 0.8), (2, 900, 0.2)]
    )
    def test_matches_float64_to_the_iteration(self, promised, seed, mean_delay, rate):
        x, time, converted = plain.conversion_log(seed, ROWS, mean_delay=mean_delay, rate=rate)
        rng = np.random.default_rng(seed)
        time[:10], weight = rng.integers(0, 500, 10), rng.poisson(1, ROWS)
        weight[-100 * seed - 1 :] = 0
        log = Log.of(x, time, converted, weight)
        if promised:
            log = replace(log, time=jnp.int32(time), ticks=ROWS, ordered_from=10)
        every = 4 if promised else 1
        theta, survival, iterations = plain.em(x, time, converted, weight, check_every=every)
        result = fit(log, check_every=every, **PAPER)
        assert (result.iterations, result.converged) == (iterations, True)
        np.testing.assert_allclose(result.conversion.theta, theta, atol=1e-4)
        np.testing.assert_allclose(result.delay(time), survival, atol=1e-4)

    def test_vmap_equals_a_loop_and_weights_equal_repeated_rows(self):
        x, time, converted = plain.conversion_log(3, ROWS)
        weights = np.random.default_rng(3).multinomial(ROWS, np.full(ROWS, 1 / ROWS), size=3)
        fits = jax.jit(jax.vmap(lambda weight: fit(Log.of(x, time, converted, weight), **PAPER)))(
            weights
        )
        for lane, weight in enumerate(weights):
            rows = np.random.default_rng(lane).permutation(np.repeat(np.arange(ROWS), weight))
            alone = fit(Log.of(x[rows], time[rows], converted[rows]), **PAPER)
            assert fits.iterations[lane] == alone.iterations
            np.testing.assert_allclose(
                fits.conversion.theta[lane], alone.conversion.theta, atol=1e-4
            )


def test_recovers_the_rate_within_a_horizon_in_any_unit_of_time():
    x, time, converted = plain.conversion_log(4, ROWS, mean_delay=400)
    truth = (0.8 * x.sum(axis=1) / 5**0.5).mean() * stats.geom(1 / 400).cdf(601)
    days, seconds = (
        fit(Log.of(x, time * unit, converted)).within(x, 600 * unit).mean().item()
        for unit in (1, 86400)
    )
    assert days == pytest.approx(truth, abs=0.04)
    assert converted.mean() < truth - 0.08
    assert seconds == pytest.approx(days, abs=1e-6)


@pytest.mark.parametrize("conversions", [0, 1, ROWS])
def test_degenerate_logs_give_finite_fits(conversions):
    x, time, _ = plain.conversion_log(5, ROWS)
    x[:, 0] = 1  # an intercept
    result = fit(Log.of(x, time, np.arange(ROWS) < conversions))
    assert result.within(x, ROWS).mean() == pytest.approx(conversions / ROWS, abs=0.01)


@pytest.mark.parametrize("columns", ["1, year", "z, 1 - z, year", "1, z, 1 - z, year, year"])
def test_offset_and_collinear_features_fit_as_in_float64(columns):
    rng = np.random.default_rng(0)
    year, z = rng.integers(2018, 2025, 100_000), rng.integers(0, 2, 100_000)
    named = {"1": np.ones_like(z), "z": z, "1 - z": 1 - z, "year": year}
    x = np.stack([named[name] for name in columns.split(", ")], axis=1)
    converted = rng.random(len(x)) < 0.1 * (year - 2017)
    result = fit(Log.of(x, np.where(converted, 0, 9), converted, np.full(len(x), 0.37)))
    expected = x @ np.linalg.lstsq(x, converted, rcond=None)[0]
    np.testing.assert_allclose(result.within(x, 9), expected, atol=2e-3)


def test_the_default_tolerance_suits_a_rate_of_half_a_percent():
    _, time, converted = plain.conversion_log(7, 20_000, mean_delay=8000, rate=0.005)
    ones = np.ones((len(time), 1))
    expected = 1 - plain.kaplan_meier(time, converted, ones[:, 0], 15_000)
    result = fit(Log.of(ones, time, converted))
    assert result.within(ones[0], 15_000).item() == pytest.approx(expected, rel=0.005)


def test_rates_take_features_of_any_rank():
    x, theta = np.random.default_rng(0).random((2, 3, 3)), np.array([0.1, 0.2, 0.3])
    np.testing.assert_allclose(jb.models.LinearRate(theta)(x), x @ theta, rtol=1e-5)


def test_rows_of_no_weight_may_hold_nan_under_jit():
    x, time, converted = plain.conversion_log(8, ROWS)
    weight = np.where(np.arange(ROWS) < 2, [0, 1e-50] * (ROWS // 2), 1)
    expected = fit(Log.of(x, time, converted, weight)).conversion.theta
    x[0] = np.nan
    result = jax.jit(lambda x: fit(Log.of(x, time, converted, weight)))(x)
    np.testing.assert_allclose(result.conversion.theta, expected, atol=1e-4)


def test_a_fit_that_runs_out_of_iterations_says_so():
    result = fit(Log.of(*plain.conversion_log(6, ROWS)), tolerance=1e-6, max_iterations=2)
    assert (result.iterations, result.converged) == (2, False)


def test_equation_1():
    assert converts_later(0.3, 0.5) == pytest.approx(0.17647, abs=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time": [0, -1]}, "time must be at least 0, not -1"),
        ({"features": [[1], [np.nan]]}, "features must be finite"),
        ({"features": [1, 2]}, r"shape \[rows, dim\]"),
        ({"converted": [0, 2]}, "converted must be at most 1"),
        ({"converted": ["yes", "no"]}, "converted must be a number"),
        ({"weight": [1, 1, 1]}, r"weight must have shape \(2,\)"),
    ],
)
def test_bad_logs_are_named(change, message):
    with pytest.raises(jb.SettingError, match=message):
        Log.of(**{"features": [[1], [2]], "time": [0, 1], "converted": [1, 0], **change})


def test_bootstrap_weights_are_poisson():
    counts = np.bincount(np.int32(poisson_weights(jax.random.key(0), 1_000_000)).clip(0, 6))
    expected = np.append(stats.poisson(1).pmf(range(6)), stats.poisson(1).sf(5)) * 1e6
    assert stats.chisquare(counts, expected).pvalue > 0.001
