"""The paper's own pair of models, in its general and its condensed form."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbandit import models
from jaxbandit.models import EM, KaplanMeier, Linear, Log, condensed
from tests import plain

ROWS = 800
PAPER = EM(tolerance=1e-3)
WORLDS = [(0, 5, 1), (1, 100, 0.8), (2, 900, 0.2)]


def fit(x, time, converted, weight=None, method=PAPER):
    log = Log.of(x, time, converted, weight, resolution=0)
    return models.fit(log, Linear(intercept=False), KaplanMeier(), method)


def resampled_history(seed, mean_delay, rate):
    x, time, converted = plain.conversion_log(seed, ROWS, mean_delay=mean_delay, rate=rate)
    rng = np.random.default_rng(seed)
    time[:10], weight = rng.integers(0, 500, 10), rng.poisson(1, ROWS)
    weight[-100 * seed - 1 :] = 0
    return x, time, converted, weight


@pytest.mark.parametrize(
    ("case", "method"), [("after_5_iterations", EM(0, 5)), ("paper_stop_rule", PAPER)]
)
def test_matches_the_authors_code(data, reference, case, method):
    table = np.loadtxt(data / "em_linear.csv", delimiter=",", skiprows=1)
    expected = reference["em_linear"][case]
    result = fit(table[:, :5], table[:, 5], table[:, 6], method=method)
    assert (result.iterations, result.converged) == (expected["iterations"], method == PAPER)
    np.testing.assert_allclose(result.conversion.coefficients, expected["theta"], atol=1e-4)
    times, survival = zip(*expected["survival_at"].items(), strict=True)
    np.testing.assert_allclose(result.delay(np.float32(times)), survival, atol=1e-4)


@pytest.mark.parametrize("world", WORLDS)
def test_matches_float64_to_the_iteration(world):
    rows = resampled_history(*world)
    theta, survival, iterations = plain.em(*rows)
    result = fit(*rows)
    assert (result.iterations, result.converged) == (iterations, True)
    np.testing.assert_allclose(result.conversion.coefficients, theta, atol=1e-4)
    np.testing.assert_allclose(result.delay(rows[1]), survival, atol=1e-4)


def test_so_does_the_condensed_form(form):
    for world in WORLDS:
        rows = resampled_history(*world)
        log = replace(Log.of(*rows, resolution=1), time=jnp.int32(rows[1]))
        rate, iterations, _ = condensed.fit_rate(EM(1e-3, check_every=4), log, ROWS, 10)
        theta, _, expected = plain.em(*rows, check_every=4)
        assert iterations == expected
        np.testing.assert_allclose(rate.coefficients, theta, atol=1e-4)


def test_vmap_equals_a_loop_and_weights_equal_repeated_rows(form):
    x, time, converted = plain.conversion_log(3, ROWS)
    weights = np.random.default_rng(3).multinomial(ROWS, np.full(ROWS, 1 / ROWS), size=3)
    x[0], weights[:, 0] = np.nan, 0  # traced padding may hold anything
    fit_each = jax.jit(jax.vmap(fit, (None, None, None, 0)))
    fits = fit_each(x, time, converted, weights)
    spoilt = fit_each(x, time - 5, converted, weights)
    assert not spoilt.converged.any()  # some times are negative
    for lane, weight in enumerate(weights):
        rows = np.repeat(np.arange(ROWS), weight)
        theta, _, iterations = plain.em(x[rows], time[rows], converted[rows], np.ones(len(rows)))
        assert fits.iterations[lane] == iterations
        np.testing.assert_allclose(fits.conversion.score.coefficients[lane], theta, atol=1e-4)


@pytest.mark.parametrize("intercept", [False, True])
def test_offset_and_collinear_features_fit_as_in_float64(intercept):
    rng = np.random.default_rng(0)
    year, z = rng.integers(2018, 2025, 100_000), rng.integers(0, 2, 100_000)
    converted = rng.random(len(z)) < 0.1 * (year - 2017)
    x = np.stack([np.ones_like(z), z, 1 - z, year, year], axis=1)
    log = Log.of(x, np.where(converted, 0, 9), converted, np.full(len(x), 0.37))
    result = models.fit(log, Linear(intercept), KaplanMeier())
    expected = x @ np.linalg.lstsq(x, converted, rcond=None)[0]
    np.testing.assert_allclose(result.within(9, x), expected, atol=2e-3)
    if intercept:  # and copies share a coefficient, not two huge ones
        coefficients = result.conversion.coefficients
        np.testing.assert_allclose(
            coefficients[jnp.array([1, 3])], coefficients[2::2] * jnp.array([-1, 1]), atol=0.01
        )


def test_the_default_tolerance_suits_a_rate_of_half_a_percent():
    _, time, converted = plain.conversion_log(7, ROWS, mean_delay=300)
    weight, ones = np.where(converted, 1, 200), np.ones((ROWS, 5))
    expected = 1 - plain.kaplan_meier(time, converted, weight, 600)
    result = fit(ones, time, converted, weight, EM())
    assert result.within(600, ones[0]).item() == pytest.approx(expected, rel=0.005)
