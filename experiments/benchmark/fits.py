"""Model fits. Each time includes checking and converting the arrays."""

import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.special import expit

from experiments.benchmark.timing import Timing, row, timed
from jaxbandit import models
from jaxbandit.core.lanes import on_cpu


class Clicks(NamedTuple):
    x: np.ndarray
    time: np.ndarray
    converted: np.ndarray

    @staticmethod
    def draw(rows: int, dim: int) -> "Clicks":
        """A logistic rate near 20%, Weibull delays of scale 20, and ages up to 100."""
        rng = np.random.default_rng(rows + dim)
        x, age = rng.standard_normal((rows, dim)), rng.uniform(0, 100, rows)
        delay = 20 * rng.weibull(0.8, rows) * np.exp(x @ rng.normal(0, 0.15, dim))
        converted = (rng.random(rows) < expit(x @ rng.normal(0, 0.3, dim) - 1.5)) & (delay <= age)
        return Clicks(x, np.where(converted, delay, age), converted)

    def weibull_log_likelihood(self, rate: Any, scale: Any, shape: Any) -> float:
        """In float64, so that every library is judged alike."""
        rate, scale, shape = (np.asarray(a, float) for a in (rate, scale, shape))
        total = (self.time / scale) ** shape
        seen = np.log(rate * shape / self.time * total) - total
        return np.where(self.converted, seen, np.log1p(rate * np.expm1(-total))).sum()


def convoys_weibull(clicks: Clicks) -> Callable[[], tuple]:
    from convoys.regression import Weibull

    model = Weibull(hierarchical=False)  # plain maximum likelihood
    model.fit(clicks.x, clicks.converted, clicks.time)
    found = model.params["map"]
    return lambda: (
        expit(clicks.x @ found["beta"] + found["b"]),
        np.exp(-clicks.x @ found["alpha"] - found["a"]),
        found["p"],
    )


def lifelines_weibull(clicks: Clicks) -> Callable[[], tuple]:
    from lifelines import MixtureCureFitter, WeibullFitter

    found = MixtureCureFitter(WeibullFitter()).fit(clicks.time, clicks.converted)
    return lambda: (1 - found.cured_fraction_, found.lambda_, found.rho_)


def _weibull(name: str, peer: Callable, clicks: Clicks) -> None:
    theirs, slow = timed(lambda: peer(clicks), repeats=1)
    for method in (models.Gradient(), models.EM()):
        pair = models.Logistic(), models.Weibull(), method
        fit, ours = timed(lambda pair=pair: models.fit(models.Log.of(*clicks), *pair))
        law = fit.delay.law.shifted(fit.delay.score(clicks.x, None))
        found = fit.conversion(clicks.x), np.exp(law.log_scale), np.exp(law.log_shape)
        gain = clicks.weibull_log_likelihood(*found) - clicks.weibull_log_likelihood(*theirs())
        assert gain > -0.01, "a faster fit counts only if it is as good"
        job = "Weibull by `{}`, {:,} x {}".format(type(method).__name__, *clicks.x.shape)
        row(job, ours, {name: slow.warm})


def _cox(clicks: Clicks) -> None:
    from lifelines import CoxPHFitter

    table = pd.DataFrame(clicks.x).assign(time=clicks.time, converted=clicks.converted)
    theirs, slow = timed(lambda: CoxPHFitter().fit(table, "time", "converted"), repeats=1)
    fit, ours = timed(lambda: models.fit(models.Log.of(*clicks), models.Always(), models.Cox()))
    np.testing.assert_allclose(fit.delay.coefficients, theirs.params_, atol=1e-4)
    row("Cox, {:,} x {}".format(*clicks.x.shape), ours, {"lifelines": slow.warm})


def _kaplan_meier(clicks: Clicks) -> None:
    from lifelines import KaplanMeierFitter

    theirs, slow = timed(lambda: KaplanMeierFitter().fit(clicks.time, clicks.converted), 3)
    curve, ours = timed(lambda: models.kaplan_meier(clicks.time, clicks.converted))
    np.testing.assert_allclose(curve(30.0), theirs.predict(30.0), atol=1e-3)
    row(f"Kaplan-Meier, {len(clicks.x):,} rows", ours, {"lifelines": slow.warm})


def _kernel_ridge(rows: int, dim: int) -> None:
    from sklearn.kernel_ridge import KernelRidge

    x, y = np.random.default_rng(0).random((rows, dim)), np.arange(rows) % 2
    peer, model = KernelRidge(0.1, kernel="rbf", gamma=0.5), models.KernelRidge(models.RBF(1), 0.1)
    theirs, slow = timed(lambda: peer.fit(x, y).predict(x), repeats=3)
    found, ours = timed(lambda: model.fit(x, y).mean(x), repeats=3)
    np.testing.assert_allclose(found, theirs, atol=0.01)
    row(f"Kernel ridge, fit and predict, {rows:,} x {dim}", ours, {"scikit-learn": slow.warm})


def beside_peers() -> None:
    for rows, dim in [(1000, 2), (100_000, 10)]:
        _weibull("convoys2", convoys_weibull, Clicks.draw(rows, dim))
        _cox(Clicks.draw(rows, dim))
    _weibull("lifelines", lifelines_weibull, Clicks.draw(1_000_000, 0))
    for rows in (1000, 1_000_000):
        _kaplan_meier(Clicks.draw(rows, 0))
    for rows, dim in [(200, 2), (2000, 10), (2000, 200)]:
        _kernel_ridge(rows, dim)
    log = models.Log.of(*Clicks.draw(10_000, 10))
    row(
        "200 resamples of 10,000 x 10",
        timed(lambda: models.bootstrap(jax.random.key(0), log), 1)[1],
    )


def _alone(delay: Any, rows: int) -> tuple[Timing, float]:
    """With the process's peak memory in GB, its float64 input included."""
    clicks = Clicks.draw(rows, 10)
    fit, ours = timed(lambda: models.fit(models.Log.of(*clicks), delay=delay), repeats=1)
    assert fit.converged
    return ours, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def at_scale() -> None:
    for delay in [models.Weibull(), models.StepHazard(), models.KaplanMeier(), models.Cox()]:
        # A new process shows one fit's memory, but could not share a GPU with this one.
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            sizes, each = [10**6, 10**7], pool.map if on_cpu() else map
            for rows, (ours, peak) in zip(sizes, each(_alone, [delay] * 2, sizes), strict=True):
                row(
                    f"`Logistic` and `{type(delay).__name__}`, {rows:,} x 10, in {peak:.1f} GB",
                    ours,
                )
