import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import special, stats

import jaxbandit as jb
from jaxbandit import models as m
from jaxbandit.models.laws import interval_terms

EDGES, HAZARDS = np.array([1.0, 4, 5, 300]), np.array([0.3, 0.05, 0.1, 0.002, 0.01])
# Zero delays, an empty bin from 4 to 5, and ticks that are narrow beside their times.
TIME = np.array([0, 0, 1, 3, 3, 7, 90, 90, 400, 400], float)
CONVERTED = np.array([1, 0, 1, 1, 0, 1, 1, 0, 1, 0], bool)
LOGIT, SCORE = np.random.default_rng(0).normal(-1, 1, (2, len(TIME)))


class Steps:
    def sf(self, time):
        spent = np.clip(time[:, None] - np.r_[0, EDGES], 0, np.diff(np.r_[0, EDGES, np.inf]))
        return np.exp(-spent @ HAZARDS * np.exp(SCORE))

    def pdf(self, time):
        return self.sf(time) * HAZARDS[np.searchsorted(EDGES, time, "right")] * np.exp(SCORE)


LAWS = {
    "exponential": (m.ExponentialLaw(5 + SCORE), stats.expon(scale=np.exp(5 + SCORE))),
    "weibull": (m.WeibullLaw(4 + SCORE, np.log(0.7)), stats.weibull_min(0.7, 0, np.exp(4 + SCORE))),
    "lognormal": (
        m.LognormalLaw(3 + SCORE, np.log(0.8)),
        stats.lognorm(1.25, 0, np.exp(3 + SCORE)),
    ),
    "step": (m.StepLaw(EDGES, np.log(HAZARDS), SCORE), Steps()),
}
loss = jax.jit(m.delayed_conversion_loss)


@pytest.mark.parametrize("resolution", [0.0, 1.0])
@pytest.mark.parametrize("name", LAWS)
def test_matches_float64(name, resolution):
    law, known = LAWS[name]
    p, outlasts = special.expit(LOGIT), known.sf(TIME + resolution)
    chance = known.sf(TIME) - outlasts if resolution else known.pdf(TIME + 1e-300)
    expected = -np.log(np.where(CONVERTED, p * chance + 1e-300, 1 - p + p * outlasts))
    ours = loss(LOGIT, law, TIME, CONVERTED, resolution)
    has_density = slice(0 if resolution or name in ("exponential", "step") else 1, None)
    np.testing.assert_allclose(ours[has_density], expected[has_density], atol=1e-4)
    assert np.isfinite(ours).all()


@pytest.mark.parametrize("resolution", [0, 1])
def test_the_step_hazards_gradients(resolution):
    @jax.jit
    def mean_loss(logit, log_hazard, log_ratio):
        law = m.StepLaw(EDGES, log_hazard, log_ratio)
        return m.delayed_conversion_loss(logit, law, TIME, CONVERTED, resolution).mean()

    point = jax.tree.map(jnp.float32, (LOGIT, np.log(HAZARDS), SCORE))
    check_grads(mean_loss, point, order=1, eps=1e-2, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", LAWS)
def test_gradients_stay_finite_far_out_and_on_padded_rows(name):
    weight = np.arange(len(TIME)) < 8

    @jax.jit
    @jax.grad
    def gradient(params, time, resolution):
        return (weight * loss(*params, time, CONVERTED, resolution)).sum()

    for shift, resolution, padding in np.ndindex(3, 2, 2):
        time = np.where(weight, TIME, [0, 1e9][padding])
        params = LOGIT * 30, LAWS[name][0].shifted([0, -40, 40][shift])
        slopes = gradient(params, time, float(resolution))
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slopes))


def test_a_tick_of_no_hazard_has_a_finite_curvature():
    """Before JAX 0.12, an overflow behind a `maximum` reaches the second derivative."""

    def term(score):
        return interval_terms(0.0, 0.0 * jnp.exp(score), jnp.bool_(False))

    assert jax.jvp(jax.grad(term), (0.0,), (1.0,))[1] == 0


def test_a_huge_logit_leaves_the_delays_likelihood():
    law, known = LAWS["exponential"]
    expected = np.where(CONVERTED, known.logpdf(TIME), known.logsf(TIME))
    np.testing.assert_allclose(loss(LOGIT + 1e9, law, TIME, CONVERTED, 0.0), -expected, rtol=1e-5)


def test_a_tick_may_straddle_an_edge():
    law = m.StepLaw([0.4], [1.0, -3.0])
    expected = -np.log(0.5 * -np.expm1(-0.4 * np.e - 0.6 * np.exp(-3)))
    assert loss(0.0, law, np.zeros(1), np.ones(1), 1.0).item() == pytest.approx(expected)
    with pytest.raises(jb.SettingError, match="one more log hazard"):
        m.StepLaw([1, 2], [0, 0])


def test_a_column_of_logits_is_refused_not_broadcast():
    with pytest.raises(jb.SettingError, match=r"together they have shape \(10, 10\)"):
        loss(LOGIT[:, None], LAWS["exponential"][0], TIME, CONVERTED)
