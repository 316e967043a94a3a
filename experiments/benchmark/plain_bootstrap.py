"""Algorithm 1 of Gigli & Stella (2024) as one would first write it: lifelines and scikit-learn.

The benchmark's baseline. It shares no code with the library.
"""

import time
import warnings

import numpy as np
from lifelines import KaplanMeierFitter
from sklearn.linear_model import LinearRegression


def unit_vectors(rng: np.random.Generator, rows: int, dim: int = 5) -> np.ndarray:
    x = rng.random((rows, dim))
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def fit(x: np.ndarray, duration: np.ndarray, converted: np.ndarray) -> np.ndarray:
    """Theta by the EM of section 2, stopped when no row's p F(duration) moves by 1e-3."""
    weight, target, before = np.ones(len(x)), converted.astype(float), np.inf
    for _ in range(201):
        linear = LinearRegression(fit_intercept=False).fit(x, target)
        curve = KaplanMeierFitter().fit(duration, converted, weights=weight + 1e-12)
        rate = linear.predict(x).clip(0, 1)
        survival = curve.survival_function_at_times(duration).to_numpy()
        after = rate * (1 - survival)
        if np.abs(after - before).max() < 1e-3:
            break
        later = rate * survival
        weight = target = np.where(converted, 1, later / (1 - rate + later + 1e-300))
        before = after
    return linear.coef_


def run(seed: int, horizon: int, refit_every: int = 1) -> tuple[float, float]:
    """One replica at the paper's setting: its regret, and its CPU seconds.

    With `refit_every` above 1 the time is scaled up from the rounds that refit, and the regret
    is no longer Algorithm 1's.
    """
    warnings.filterwarnings("ignore", module="lifelines")  # it objects to fractional weights
    rng = np.random.default_rng(seed)
    truth, theta = np.full(5, 5**-0.5), np.zeros(5)
    played, delay = np.zeros((horizon, 5)), np.zeros(horizon)
    regret, seconds = 0.0, 0.0
    for t in range(horizon):
        if t % refit_every == refit_every // 2:
            began = time.process_time()
            age = t - 1 - np.arange(t)
            prior = unit_vectors(rng, 10)
            prior_reward = rng.random(10) < (prior * unit_vectors(rng, 10)).sum(axis=1)
            x = np.concatenate([prior, played[:t]])
            duration = np.concatenate([rng.integers(0, 500, 10), np.minimum(delay[:t], age)])
            converted = np.concatenate([prior_reward, delay[:t] <= age])
            rows = rng.integers(0, len(x), len(x))
            mixed = 0 < converted[rows].sum() < len(rows)
            theta = fit(x[rows], duration[rows], converted[rows]) if mixed else np.zeros(5)
            seconds += (time.process_time() - began) * refit_every
        arms = unit_vectors(rng, 10)
        played[t] = arms[(arms @ theta).clip(0, 1).argmax()]
        delay[t] = rng.geometric(1 / 100) if rng.random() < played[t] @ truth else np.inf
        regret += (arms @ truth).max() - played[t] @ truth
    return regret, seconds
