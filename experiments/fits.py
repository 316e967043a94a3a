"""Times model fits beside their peers: python -m experiments.fits"""

import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import typer
from scipy.special import expit

from jaxbandit import models
from jaxbandit.core.lanes import on_cpu
from jaxbandit.simulation.hardware import device_name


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


def timed(work: Callable[[], Any], repeats: int = 5) -> tuple[Any, float, float]:
    """The result, the first call's seconds, and the median of some more."""
    seconds = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        result = jax.block_until_ready(work())
        seconds.append(time.perf_counter() - began)
    return result, seconds[0], statistics.median(seconds[1:])


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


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


def against(name: str, peer: Callable, clicks: Clicks) -> None:
    """Each time includes checking and converting the arrays."""
    theirs, _, slow = timed(lambda: peer(clicks), repeats=3)
    job, best = "{:,} x {}".format(*clicks.x.shape), clicks.weibull_log_likelihood(*theirs())
    show(job, name, f"{slow:.2f} s", "", "", f"{best:,.3f}")
    for method in (models.Gradient(), models.EM()):
        pair = models.Logistic(), models.Weibull(), method
        fit, cold, warm = timed(lambda pair=pair: models.fit(models.Log.of(*clicks), *pair))
        law = fit.delay.law.shifted(fit.delay.score(clicks.x, None))
        ours = fit.conversion(clicks.x), np.exp(law.log_scale), np.exp(law.log_shape)
        gain = clicks.weibull_log_likelihood(*ours) - best
        times = f"{warm:.3f} s", f"{cold:.1f} s", f"{slow / warm:.0f}"
        show("", f"ours, `{type(method).__name__}`", *times, f"{gain:+.3f}")


def against_cox(clicks: Clicks) -> None:
    from lifelines import CoxPHFitter

    table = pd.DataFrame(clicks.x).assign(time=clicks.time, converted=clicks.converted)
    theirs, _, slow = timed(lambda: CoxPHFitter().fit(table, "time", "converted"), repeats=1)
    show("{:,} x {}".format(*clicks.x.shape), "lifelines, Cox", f"{slow:.2f} s", "", "", "")
    pair = models.Always(), models.Cox()
    fit, cold, warm = timed(lambda: models.fit(models.Log.of(*clicks), *pair))
    gap = np.abs(fit.delay.coefficients - theirs.params_.to_numpy()).max()
    times = f"{warm:.3f} s", f"{cold:.1f} s", f"{slow / warm:.0f}"
    show("", "ours", *times, f"coefficients within {gap:.0e}")


def alone(delay: Any, rows: int) -> str:
    """Warm and cold seconds, and the process's peak memory, its float64 input included."""
    clicks = Clicks.draw(rows, 10)
    fit, cold, warm = timed(lambda: models.fit(models.Log.of(*clicks), delay=delay), repeats=1)
    assert fit.converged
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return f"{warm:.2f} s ({cold:.0f})" + (f", {peak:.1f} GB" if rows >= 10**7 and on_cpu() else "")


def main(peers: bool = True, most_rows: int = 10**7, fewest_rows: int = 10**5) -> None:
    """The peers come with pip install ".[benchmark]"."""
    print(f"jax {jax.__version__} on {device_name()}\n")
    if peers:
        show("Rows x features", "Fit", "Warm", "Cold", "Times faster", "Log-likelihood")
        against("convoys2, Weibull", convoys_weibull, Clicks.draw(100_000, 10))
        against("lifelines, Weibull cure", lifelines_weibull, Clicks.draw(1_000_000, 0))
        against_cox(Clicks.draw(100_000, 10))
    log = models.Log.of(*Clicks.draw(10_000, 10))
    _, cold, warm = timed(lambda: models.bootstrap(jax.random.key(0), log), repeats=1)
    print(f"\n200 resamples of 10,000 x 10: {warm:.2f} s ({cold:.1f})\n")
    sizes = [10**power for power in range(9) if fewest_rows <= 10**power <= most_rows]
    for delay in [models.Weibull(), models.StepHazard(), models.KaplanMeier(), models.Cox()]:
        # A new process shows one fit's memory, but could not share a GPU with this one.
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            each = pool.map if on_cpu() else map
            show(type(delay).__name__, *each(alone, [delay] * len(sizes), sizes))


if __name__ == "__main__":
    typer.run(main)
