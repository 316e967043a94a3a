import jax
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from jaxbandit import envs
from jaxbandit.simulation.labels import label_of

DRAWS = 100_000
TICKS = np.unique(np.geomspace(1, 1e6, 200).astype(int)) - 1


def cdf_of(law):
    delays = np.sort(jax.jit(lambda law: law.sample(jax.random.key(0), DRAWS))(law))
    assert delays.dtype == np.int32
    assert 0 <= delays[0] <= delays[-1] <= envs.NEVER
    return np.searchsorted(delays, TICKS, side="right") / DRAWS


@pytest.mark.parametrize(
    ("law", "expected"),
    [
        (envs.Geometric(100), stats.geom(1 / 100).cdf(TICKS)),
        (envs.Geometric(1), TICKS >= 1),
        (envs.Fixed(0), TICKS >= 0),
        (envs.Fixed(25), TICKS >= 25),
        (envs.Uniform(3, 12), stats.randint(3, 12).cdf(TICKS)),
        (envs.Pareto(0.2), stats.pareto(0.2).cdf(TICKS + 1)),
        (envs.Pareto(0.01), stats.pareto(0.01).cdf(TICKS + 1)),
        (envs.PacketLoss(0.25), 0.75),
        (envs.Student(1, 1), 2 * stats.t(1).cdf(TICKS + 0.5) - 1),
        (envs.Student(4.5, 100), 2 * stats.t(4.5, scale=100).cdf(TICKS + 0.5) - 1),
        (envs.Weibull(5, 0.8), stats.weibull_min(0.8, scale=5).cdf(TICKS + 1)),
        (envs.Lognormal(3, 2), stats.lognorm(2, scale=np.exp(3)).cdf(TICKS + 1)),
        (envs.Empirical([0, 7.9, 7, 1e12]), np.where(TICKS < 7, 0.25, 0.75)),
    ],
)
def test_laws_match_scipy(law, expected):
    np.testing.assert_allclose(cdf_of(law), np.float64(expected), atol=0.006)


def test_criteo_matches_the_published_quantiles(reference):
    table = reference["criteo_delay_quantiles"]
    expected = np.interp(np.log(100 * (TICKS + 1)), np.log(table["seconds"]), table["probability"])
    np.testing.assert_allclose(cdf_of(envs.Criteo()), expected, atol=0.006)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: envs.Geometric(0.5), "mean must be at least 1"),
        (lambda: envs.Fixed(1.5), "ticks must be a whole number"),
        (lambda: envs.Uniform(5, 5), "high - low must be above 0"),
        (lambda: envs.Empirical([]), "one or more numbers"),
        (lambda: envs.Empirical([3, -1]), "at least 0, not -1"),
        (lambda: envs.Linear(delay=100), "must be a delay law"),
    ],
)
def test_bad_laws_are_named(make, message):
    with pytest.raises(jb.SettingError, match=message):
        make()


def test_interchangeable_laws_draw_the_same_from_one_program():
    key, traces = jax.random.key(0), []

    @jax.jit
    def draw(law):
        traces.append(law)
        return law.sample(key, 50), envs.delays.durations(law, key, 50)

    for law in [envs.Geometric(9), envs.Uniform(3, 40), envs.Weibull(5, 2), envs.Criteo()]:
        ticks, durations = draw(envs.interchangeable(law))
        own = jax.jit(envs.delays.durations, static_argnums=2)(law, key, 50)
        np.testing.assert_allclose(durations, own, rtol=1e-5)
        np.testing.assert_array_equal(ticks, np.floor(durations))
    assert len(traces) == 1
    assert label_of(envs.interchangeable(envs.Student(1, 5))) == "student:1,5"
    with pytest.raises(jb.SettingError, match="only these laws are interchangeable"):
        envs.interchangeable(envs.Empirical([1]))
