"""What a delay model with covariates gains: python -m experiments.delay_covariates"""

import numpy as np
import typer
from scipy.special import expit, logit

import jaxbandit as jb
from jaxbandit import models

DELAY_EFFECTS = [0, 1, 2]
MODELS = {
    "step hazard, pooled": models.StepHazard(),
    "step hazard by features": models.StepHazard(by="features"),
    "Weibull by features": models.Weibull(),
}
DIM, ROWS, WINDOW, MEAN_DELAY = 5, 20_000, 100, 50


def prediction_errors(delay_effect: float, seed: int) -> list[float]:
    """Each model's mean absolute error in the rate within the window, as a share of the mean."""
    rng = np.random.default_rng(seed)
    theta, slowness = (v / np.linalg.norm(v) for v in rng.normal(size=(2, DIM)))
    x, age = rng.normal(size=(ROWS, DIM)), rng.uniform(0, 1.5 * WINDOW, ROWS)
    rate, scale = expit(logit(0.05) + x @ theta), MEAN_DELAY * np.exp(delay_effect * x @ slowness)
    delay, truth = rng.exponential(scale), -rate * np.expm1(-WINDOW / scale)
    converted = (rng.random(ROWS) < rate) & (delay <= age)
    log = models.Log.of(x, np.where(converted, delay, age), converted)
    fitted = [models.fit(log, delay=model).within(WINDOW, x) for model in MODELS.values()]
    return [np.abs(rates - truth).mean() / truth.mean() for rates in fitted]


def main(replicas: int = 60) -> None:
    print("| `delay_effect` | Measure |", " | ".join(MODELS), "|")
    for effect in DELAY_EFFECTS:
        errors = 100 * np.array([prediction_errors(effect, seed) for seed in range(replicas)])
        mean, se = errors.mean(axis=0), errors.std(axis=0, ddof=1) / replicas**0.5
        cells = [f"{a:.1f} ± {b:.1f}" for a, b in zip(mean, se, strict=True)]
        print(f"| {effect} | Error, % |", " | ".join(cells), "|", flush=True)

    agents = {
        name: jb.agents.BootstrapTS(delay=m, members=1, refit_every=3) for name, m in MODELS.items()
    }
    world = jb.envs.Logistic(dim=DIM, delay=jb.envs.Geometric(MEAN_DELAY), window=WINDOW)
    for effect, env in zip(DELAY_EFFECTS, jb.grid(world, delay_effect=DELAY_EFFECTS), strict=True):
        results = jb.sweep(agents, env, 300, batch=30, replicas=replicas, progress=False)
        pooled, *others = MODELS
        curves = [results.curve(pooled), *(results.difference(name, pooled) for name in others)]
        cells = [
            f"{c.mean[-1]:{'+' if i else ''}.1f} ± {c.se[-1]:.1f}" for i, c in enumerate(curves)
        ]
        print(f"| {effect} | Regret |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    typer.run(main)
