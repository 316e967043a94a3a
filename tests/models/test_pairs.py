"""What every pair of models must do, by both methods."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, special, stats

import jaxbandit as jb
from jaxbandit import models as m
from tests import plain
from tests.worlds import DELAY_EFFECTS, RATE_EFFECTS, ROWS, clicks, true_within

X, TIME, CONVERTED, GROUP = clicks(0)
METHODS = [m.EM(), m.Gradient()]


class Case(NamedTuple):
    conversion: object
    delay: object
    tick: float

    def fit(self, method, x=X, time=TIME, converted=CONVERTED, weight=None, unit=1):
        time = unit * (np.floor(time) if self.tick else time)
        log = m.Log.of(x, time, converted, weight, group=GROUP, resolution=self.tick * unit)
        return jax.device_get(m.fit(log, self.conversion, self.delay, method, horizon=60 * unit))


WEIBULL = Case(m.Logistic(), m.Weibull(), 0)
BY_ARM = Case(m.PerArm(), m.KaplanMeier(by="group"), 0)
CASES = [
    WEIBULL,
    BY_ARM,
    Case(m.Logistic(), m.StepHazard("features"), 0),
    Case(m.Logistic(), m.Cox(), 1),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: type(case.delay).__name__)
@pytest.mark.slow
class TestEveryPair:
    @pytest.mark.parametrize("rate", [0.02, 0.7])
    def test_both_methods_agree(self, case, rate):
        em, gradient = (case.fit(method, *clicks(1, rate)[:3]) for method in METHODS)
        assert em.converged & gradient.converged
        assert em.log_likelihood == pytest.approx(gradient.log_likelihood, abs=0.02)
        np.testing.assert_allclose(
            em.within(60, X, GROUP), gradient.within(60, X, GROUP), atol=5e-4
        )

    def test_recovers_the_rate_that_counting_misses(self, case):
        fit, truth = case.fit(m.Gradient()), true_within(60 + case.tick, X)
        assert fit.rate == pytest.approx(truth.mean(), abs=0.015)
        assert fit.rate == pytest.approx(fit.within(60, X, GROUP).mean().item(), rel=1e-4)
        assert CONVERTED.mean() < truth.mean() - 0.03
        if case is not BY_ARM:
            assert np.abs(fit.within(60, X) - truth).mean() < 0.025
            assert abs(fit.delay.coefficients[1]) > 0.25

    def test_em_never_lowers_the_likelihood(self, case):
        values = [case.fit(m.EM(max_iterations=n)).log_likelihood.item() for n in range(1, 20)]
        assert np.diff(values).min() > -1e-6 * abs(values[0])
        assert values[-1] > values[0] + 0.1 or case is BY_ARM  # which starts at its maximum

    @pytest.mark.parametrize("method", METHODS, ids=["em", "gradient"])
    def test_units_origins_and_row_order_change_nothing(self, case, method):
        moved = X * [1e6, 1e-5, -3] + [0, 0, 2020]
        plain_fit, other = case.fit(method), case.fit(method, moved, unit=86400)
        for horizon in (3, 60):
            expected = plain_fit.within(horizon, X, GROUP)
            np.testing.assert_allclose(
                other.within(horizon * 86400, moved, GROUP), expected, atol=2e-4
            )
        order = np.arange(ROWS)
        for group in range(4):
            order[group == GROUP] = order[group == GROUP][::-1]
        shuffled = case.fit(method, X[order], TIME[order], CONVERTED[order])
        assert shuffled.rate == pytest.approx(plain_fit.rate, abs=1e-5)

    @pytest.mark.parametrize("method", METHODS, ids=["em", "gradient"])
    @pytest.mark.parametrize("conversions", [0, 1, ROWS])
    def test_degenerate_logs_give_finite_fits(self, case, method, conversions):
        x, time = np.stack([X[:, 0], X[:, 0], np.ones(ROWS)], axis=1), np.where(TIME < 1, 0, TIME)
        time[0] = 5
        fit = case.fit(method, x, time, np.arange(ROWS) < conversions)
        assert np.isfinite(fit.log_likelihood)
        assert fit.within(150, x, GROUP).mean() == pytest.approx(conversions / ROWS, abs=0.02)
        assert fit.poorly_determined.all() == (conversions < 2) == ("poorly" in repr(fit))

    def test_rows_of_no_weight_are_absent(self, case):
        used = np.arange(ROWS) % 3 > 0
        spoilt = np.where(used[:, None], X, 1e9), np.where(used, TIME, 1e9), CONVERTED | ~used
        rates = [
            case.fit(m.EM(), *rows, used * 1.0).rate for rows in (spoilt, (X, TIME, CONVERTED))
        ]
        assert rates[0] == pytest.approx(rates[1], abs=1e-5)


def test_weibull_regression_is_the_float64_maximum():
    design = np.column_stack([np.ones(ROWS), X])

    def loss(theta):
        p = special.expit(design @ theta[:4])
        law = stats.weibull_min(np.exp(theta[8]), scale=np.exp(design @ theta[4:8]))
        return -np.log(np.where(CONVERTED, p * law.pdf(TIME), 1 - p * law.cdf(TIME))).sum()

    best = optimize.minimize(loss, np.r_[-0.85, RATE_EFFECTS, 2.7, DELAY_EFFECTS, -0.2])
    fit = WEIBULL.fit(m.Gradient())
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=0.01)
    assert fit.conversion.intercept == pytest.approx(best.x[0], abs=1e-3)
    np.testing.assert_allclose(fit.conversion.coefficients, best.x[1:4], atol=1e-3)
    np.testing.assert_allclose(fit.delay.coefficients, best.x[5:8], atol=1e-3)


def test_rates_and_curves_by_arm_are_each_arms_kaplan_meier():
    weight, times = np.where(GROUP == 3, 0, 1 + GROUP), np.arange(0, 120, 3.0)
    fit = BY_ARM.fit(m.EM(), weight=weight)
    curves = fit.within(times[:, None], group=np.arange(3))
    for arm in range(3):
        expected = 1 - plain.kaplan_meier(TIME, CONVERTED, weight * (arm == GROUP), times)
        np.testing.assert_allclose(curves[:, arm], expected, atol=1e-4)
    assert np.isnan(fit.within(60, group=3))
    assert fit.poorly_determined.tolist() == [False, False, False, True]


def test_the_step_hazard_with_a_bin_a_tick_is_kaplan_meier():
    time, ticks = np.floor(TIME), np.arange(100)
    log = m.Log.of(None, time, CONVERTED)
    assert log.resolution == 1
    fit = m.fit(log, m.Always(), m.StepHazard(edges=ticks[1:], smoothness=0), m.EM())
    expected = plain.kaplan_meier(time, CONVERTED, np.ones(ROWS), ticks)
    assert (np.diff(expected) == 0).sum() > 5  # empty bins
    np.testing.assert_allclose(fit.delay(ticks), expected, atol=1e-4)


@pytest.mark.parametrize("delays", ["a trial", "mostly instant", "days from 1", "three days"])
@pytest.mark.parametrize("whole_ages", [False, True])
def test_the_default_models_follow_heavy_ties(delays, whole_ages):
    rng = np.random.default_rng(0)
    delay = {
        "a trial": np.full(ROWS, 30),
        "mostly instant": np.where(rng.random(ROWS) < 0.7, 0, rng.exponential(10, ROWS)),
        "days from 1": rng.geometric(0.3, ROWS),
        "three days": rng.choice([14, 30, 60], ROWS),
    }[delays]
    age = rng.integers(0, 90, ROWS) + rng.random(ROWS) * (not whole_ages)
    converted = (rng.random(ROWS) < 0.3) & (delay <= age)
    time, at = np.where(converted, delay, age), np.array([0, 0.5, 1, 7, 13, 14, 29, 30, 60])
    expected = 1 - plain.kaplan_meier(time, converted, np.ones(ROWS), at)
    np.testing.assert_allclose(
        m.fit(m.Log.of(None, time, converted)).within(at), expected, atol=0.005
    )


def test_neither_an_outlier_nor_a_near_copy_hides_a_feature():
    expected = WEIBULL.fit(m.Gradient())
    twins = np.column_stack([X[:, 0] + 3000 * X[:, 1], 3000 * X[:, 1], 1e20 * X[:, 2]])
    np.testing.assert_allclose(
        WEIBULL.fit(m.Gradient(), twins).within(60, twins), expected.within(60, X), atol=1e-3
    )
    x = X.copy()
    x[np.argmin(CONVERTED), 0] = -99_999
    coefficients = WEIBULL.fit(m.Gradient(), x).conversion.coefficients
    np.testing.assert_allclose(coefficients, expected.conversion.coefficients, atol=0.02)


def test_a_penalty_shrinks_the_effects():
    free, held = (
        Case(m.Logistic(penalty=penalty), m.Weibull(), 0).fit(m.Gradient()) for penalty in (0, 500)
    )
    assert 0.1 < held.conversion.coefficients[0] / free.conversion.coefficients[0] < 0.6


def test_linear_networks_fit_like_the_linear_scores():
    network = m.Network(
        {"slopes": np.zeros(3)}, lambda params, x: x @ params["slopes"] + 0 * jnp.log(x @ x)
    )  # which is NaN on a row of zeros
    rates = m.Network(np.zeros(3), jnp.dot, optax.adam(0.01), steps=30)
    case = Case(m.Logistic(network=rates), m.Weibull(network=network), 0)
    assert not case.fit(m.EM(), X * 1e5).converged  # where Adam's steps are far too long
    fit = case.fit(m.EM())
    expected = WEIBULL.fit(m.Gradient())
    assert fit.converged
    np.testing.assert_allclose(fit.within(20, X), expected.within(20, X), atol=5e-3)
    slopes = fit.delay.score.network.params["slopes"]
    np.testing.assert_allclose(slopes, expected.delay.coefficients, atol=5e-3)


def test_any_optax_optimiser_serves_and_delays_can_go_by_group():
    scales = np.array([2.0, 5, 10, 20])
    rng = np.random.default_rng(0)
    delay = rng.exponential(scales[GROUP])
    converted = (rng.random(ROWS) < 0.5) & (delay <= 100)
    case = Case(m.Logistic(by="nothing"), m.Exponential(by="group"), 1)
    fit = case.fit(m.Gradient(optax.adam(0.05)), X, np.where(converted, delay, 100), converted)
    assert fit.converged
    np.testing.assert_allclose(fit.delay(4, group=np.arange(4)), np.exp(-5 / scales), atol=0.04)


class TestPredictions:
    @pytest.fixture(scope="class")
    @staticmethod
    def fit():
        return WEIBULL.fit(m.Gradient())

    def test_equation_1(self, fit):
        assert m.converts_later(0.3, 0.5) == pytest.approx(0.17647, abs=1e-5)
        expected = m.converts_later(fit.conversion(X), fit.delay(10, X))
        np.testing.assert_allclose(fit.converts_later(10, X, horizon=np.inf), expected, atol=1e-6)

    def test_a_pending_row_converts_within_a_horizon_by_bayes_rule(self, fit):
        seen, later = fit.within(10, X), fit.within(fit.longest_delay, X)
        np.testing.assert_allclose(
            fit.converts_later(10, X), (later - seen) / (1 - seen), atol=1e-6
        )
        assert not fit.converts_later(10, X, horizon=9).any()

    def test_the_delay_curve_reaches_1_at_the_horizon(self, fit):
        curve = fit.delay_curve(np.array([0, 10, 60]), np.zeros(3))
        np.testing.assert_allclose(curve, [0, 0.54, 1], atol=0.04)

    def test_what_is_printed_states_its_horizon(self, fit):
        assert f"{100 * fit.rate:.4g}% convert within 60\n" in repr(fit)
        assert "NOT converged after 2" in repr(WEIBULL.fit(m.Gradient(max_iterations=2)))

    def test_a_log_of_a_similar_length_compiles_nothing(self, fit, compiles):
        x, time, converted, group = clicks(5, rows=ROWS - 200)
        other = m.fit(m.Log.of(x, time, converted, group=group), m.Logistic(penalty=2), m.Weibull())
        assert other.horizon == pytest.approx(time[~converted].mean(), rel=1e-4)
        assert not compiles

    @pytest.mark.parametrize(
        ("predict", "message"),
        [
            (lambda fit: fit.within(60), "depends on the features"),
            (lambda fit: fit.within(60, X[:, :2]), r"shape \[..., 3\]"),
            (lambda fit: fit.within([1, 2], X), "do not broadcast"),
            (lambda fit: fit.within(-1, X), "horizon must be at least 0"),
            (lambda fit: fit.within(60, [np.nan, 0, 0]), "features must be finite"),
            (lambda fit: fit.within(60, X[0], group=4), "group must be below 4"),
        ],
    )
    def test_mistakes_are_named(self, fit, predict, message):
        with pytest.raises(jb.SettingError, match=message):
            predict(fit)


LOG = m.Log.of(X, TIME, CONVERTED)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: m.fit(X), "must come from Log.of"),
        (lambda: m.fit(LOG, m.Logistic), "not the class Logistic"),
        (lambda: m.fit(LOG, m.Weibull(), m.Logistic()), "must be a conversion model"),
        (lambda: m.fit(LOG, m.Logistic(), jb.envs.Weibull(1, 1)), "from jaxbandit.models"),
        (lambda: m.fit(LOG, method="em"), r"must be EM\(\) or Gradient\(\)"),
        (lambda: m.fit(LOG, m.PerArm(), m.Exponential()), "depends on the group"),
        (lambda: m.fit(LOG, m.Logistic(network=m.Network(1.0, jnp.multiply))), "one number a row"),
        (lambda: m.StepHazard(edges=[2, 1]), "between edges must be above 0"),
        (lambda: m.KaplanMeier(by="features"), "by must be nothing or group"),
        (lambda: m.bootstrap(jax.random.key(0), LOG, scheme="wild"), "scheme must be poisson"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(jb.SettingError, match=message):
        call()
