import jax
import numpy as np
import pytest
from lifelines import KaplanMeierFitter

from jaxbandit.models import kaplan_meier
from tests import plain


class TestKaplanMeier:
    @pytest.mark.filterwarnings("ignore:.*weights are not integers")
    @pytest.mark.parametrize(("seed", "event_share"), list(enumerate([0.05, 0.5, 0.5, 0.95, 1, 0])))
    def test_matches_lifelines_with_ties_zero_delays_and_zero_weights(self, seed, event_share):
        rng = np.random.default_rng(seed)
        time = rng.integers(0, 40, 700) / (1 + seed % 2)
        event = rng.random(700) < event_share
        weight = rng.poisson(1, 700) * rng.random(700)
        at, used = np.arange(0, 45, 0.25), weight > 0
        expected = (
            KaplanMeierFitter().fit(time[used], event[used], weights=weight[used]).predict(at)
        )
        np.testing.assert_allclose(kaplan_meier(time, event, weight)(at), expected, atol=1e-5)

    def test_a_row_censored_at_an_event_is_still_at_risk(self):
        curve = kaplan_meier([1, 1, 2, 3], [True, False, False, False])
        np.testing.assert_allclose(curve(np.array([0, 1, 9])), [1, 0.75, 0.75])

    def test_many_tied_rows_with_small_weights(self):
        rng = np.random.default_rng(0)
        time, event = rng.integers(0, 3, 500_000), rng.random(500_000) < 0.7
        weight, at = np.full(500_000, 1 / 500_000), np.arange(3)
        expected = plain.kaplan_meier(time, event, weight, at)
        np.testing.assert_allclose(kaplan_meier(time, event, weight)(at), expected, atol=1e-4)

    def test_a_vmap_over_weights_is_a_bootstrap(self):
        _, time, event = plain.conversion_log(0, 300)
        weights, at = np.random.default_rng(0).poisson(1, (4, 300)), np.arange(300)
        curves = jax.jit(jax.vmap(lambda weight: kaplan_meier(time, event, weight)(at)))(weights)
        expected = [plain.kaplan_meier(time, event, weight, at) for weight in weights]
        np.testing.assert_allclose(curves, expected, atol=1e-5)
