"""How often 90% bootstrap intervals cover the true rate: python -m experiments.coverage"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import jax
import numpy as np
import typer
from scipy import stats

from jaxbandit import models
from jaxbandit.models.resampling import SCHEMES
from jaxbandit.simulation.hardware import cores

ROWS, OLDEST, HORIZON = 2000, 100, 60
RATES = [0.01, 0.03, 0.1, 0.5]
LAWS = {
    "exponential, mean 15": stats.expon(scale=15),
    "Weibull, scale 30, shape 2": stats.weibull_min(2, scale=30),
    "log-normal, median 12, sigma 2": stats.lognorm(2, scale=12),
    "Lomax, scale 2, alpha 0.5": stats.lomax(0.5, scale=2),
}


def covers(delay_model: object, scheme: str, seed: int, case: tuple[str, float, int]) -> bool:
    name, rate, replica = case
    rng = np.random.default_rng([seed, list(LAWS).index(name), RATES.index(rate), replica])
    delay, age = LAWS[name].rvs(ROWS, random_state=rng), rng.uniform(0, OLDEST, ROWS)
    converted = (rng.random(ROWS) < rate) & (delay <= age)
    log = models.Log.of(None, np.where(converted, delay, age), converted)
    key = jax.random.key(rng.integers(2**31))
    interval = models.bootstrap(key, log, delay=delay_model, horizon=HORIZON, scheme=scheme)
    return bool(interval.low <= rate * LAWS[name].cdf(HORIZON) <= interval.high)


def main(logs: int = 40, seed: int = 1) -> None:
    """`logs` is for each law and rate."""
    cases = list(product(LAWS, RATES, range(logs)))
    print(f"{len(cases)} logs of {ROWS:,} rows")
    print(
        "| Delay model | Scheme | All |", " | ".join([f"{r:.0%}" for r in RATES] + list(LAWS)), "|"
    )
    for delay, scheme in [
        *product([models.StepHazard()], SCHEMES),
        (models.KaplanMeier(), "poisson"),
    ]:
        with ThreadPoolExecutor(cores()) as pool:
            hits = list(pool.map(partial(covers, delay, scheme, seed), cases))
        table = np.reshape(hits, (len(LAWS), len(RATES), logs))
        shares = [table.mean(), *table.mean(axis=(0, 2)), *table.mean(axis=(1, 2))]
        cells = " | ".join(f"{100 * share:.1f}" for share in shares)
        print(f"| `{type(delay).__name__}` | {scheme} | {cells} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
