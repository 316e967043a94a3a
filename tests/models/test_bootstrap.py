import jax
import numpy as np
import pytest
from scipy import optimize, stats

from jaxbandit import models as m
from jaxbandit.core import lanes
from jaxbandit.models import intervals
from jaxbandit.models.resampling import SCHEMES, poisson_weights, resample_counts, resample_rows

pytestmark = pytest.mark.slow
KEY = jax.random.key(0)
SIZES, CONVERSIONS = np.array([300, 200, 200, 20]), np.array([90, 0, 1, 20])
GROUP = np.repeat(np.arange(4), SIZES)
CONVERTED = np.concatenate([np.arange(n) < k for n, k in zip(SIZES, CONVERSIONS, strict=True)])
LOG = m.Log.of(None, np.where(CONVERTED, 3, 50), CONVERTED, group=GROUP, resolution=0)


def rates(fit):
    return {"rates": fit.within(50, group=np.arange(4))}


def bootstrap(log=LOG, **settings):
    settings = {"statistic": rates, "resamples": 1999, "scheme": "bayesian", **settings}
    return m.bootstrap(KEY, log, m.PerArm(), m.KaplanMeier(), **settings)


def test_poisson_weights_are_poisson():
    counts = np.bincount(
        np.int32(jax.jit(poisson_weights, static_argnums=1)(KEY, 10**6)).clip(0, 6)
    )
    expected = np.append(stats.poisson(1).pmf(range(6)), stats.poisson(1).sf(5)) * 1e6
    assert stats.chisquare(counts, expected).pvalue > 0.001


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("resample", [resample_rows, resample_counts])
def test_a_weight_varies_like_the_rows_it_stands_for(scheme, resample):
    count = (
        np.tile([1, 0, 1, 1], 8) > 0 if resample is resample_rows else np.tile([1.0, 0, 9, 2], 8)
    )
    weights = jax.jit(jax.vmap(lambda key: resample(key, count, scheme)))(
        jax.random.split(KEY, 4000)
    )
    np.testing.assert_allclose(np.mean(np.array(weights), axis=0), count, rtol=0.06)
    np.testing.assert_allclose(np.var(np.array(weights), axis=0), count, rtol=0.25)
    assert (np.array(weights).sum(axis=1) == count.sum()).all() == (scheme == "multinomial")


def test_plain_counts_get_binomial_intervals_even_at_none_one_and_all():
    def mid_p(level, k, n):
        def excess(p):
            return stats.binom.sf(k, n, p) + stats.binom.pmf(k, n, p) / 2 - level

        return 0 if excess(0) > 0 else 1 if excess(1) < 0 else optimize.brentq(excess, 0, 1)

    interval = bootstrap()
    np.testing.assert_allclose(interval.estimate["rates"], CONVERSIONS / SIZES, atol=1e-4)
    for level, ours in [(0.05, interval.low), (0.95, interval.high)]:
        expected = [mid_p(level, k, n) for k, n in zip(CONVERSIONS, SIZES, strict=True)]
        np.testing.assert_allclose(ours["rates"], expected, rtol=0.08, atol=2e-4)
    assert interval.draws["rates"].shape == (1999, 4)
    assert interval.unconverged == 0
    assert interval.fit.poorly_determined.tolist() == [False, True, True, False]


def test_a_log_without_conversions_gets_a_wide_interval():
    interval = bootstrap(
        m.Log.of(None, np.full(len(GROUP), 50), 0 * GROUP, group=GROUP, resolution=0)
    )
    assert (interval.estimate["rates"] < 1e-4).all()
    np.testing.assert_allclose(interval.high["rates"], 2.3 / SIZES, rtol=0.2)


def test_draws_do_not_depend_on_the_chunks_or_the_device(monkeypatch):
    expected = bootstrap().draws["rates"][:29]
    monkeypatch.setattr(intervals, "_CELLS_AT_ONCE", 10 * 4 * 2048)
    monkeypatch.setattr(lanes, "on_cpu", lambda: False)
    np.testing.assert_allclose(bootstrap(resamples=29).draws["rates"], expected, atol=1e-5)
    assert len(np.unique(expected[:, 0])) == 29


def test_many_small_groups_do_not_inflate_the_interval_on_their_total():
    converted = np.arange(600) % 20 == 0
    log = m.Log.of(
        None, np.where(converted, 3, 50), converted, group=np.arange(600) // 3, resolution=0
    )
    interval = m.bootstrap(KEY, log, m.PerArm(), m.KaplanMeier(), resamples=499)
    expected = stats.beta(30.5, 570.5).ppf([0.05, 0.95])
    np.testing.assert_allclose([interval.low, interval.high], expected, rtol=0.08)
