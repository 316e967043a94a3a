"""Yang, Yang & Ren's agents in plain float64 NumPy, refitted from scratch each round."""

import time
from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist

Kernel = Callable[[np.ndarray, np.ndarray], np.ndarray]


def rbf(length_scale: float) -> Kernel:
    return lambda x, y: np.exp(-cdist(x, y, "sqeuclidean") / (2 * length_scale**2))


class Ridge:
    """Equation 1, for any labels on these rows."""

    def __init__(self, kernel: Kernel, rows: np.ndarray, ridge: float) -> None:
        self.kernel, self.rows, self.ridge = kernel, rows, ridge
        self.gram = kernel(rows, rows)
        self.factor = cho_factor(self.gram + ridge * np.eye(len(rows)), check_finite=False)

    def weights(self, labels: np.ndarray) -> np.ndarray:
        return cho_solve(self.factor, labels, check_finite=False)

    def mean(self, labels: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self.kernel(x, self.rows) @ self.weights(labels)

    def width(self, x: np.ndarray) -> np.ndarray:
        near = self.kernel(self.rows, x)
        variance = self.kernel(x, x).diagonal() - (near * self.weights(near)).sum(axis=0)
        return np.sqrt(variance.clip(0) / self.ridge)


def scores(
    kernel: Kernel,
    ridge: float,
    alpha: float,
    returned: np.ndarray,
    rewards: np.ndarray,
    pending: np.ndarray,
    uniform: np.ndarray,
    arms: np.ndarray,
    worst: bool,
) -> np.ndarray:
    """MinMax's index if `worst`, else MinAvg's. `uniform` is [pending, samples], on (0, 1)."""
    first = Ridge(kernel, returned, ridge)
    bound = (alpha + ridge) * first.width(pending)  # equation 2
    pseudo = first.mean(rewards, pending)[:, None] + bound[:, None] * (2 * uniform - 1)
    labels = np.vstack([np.tile(rewards[:, None], uniform.shape[1]), pseudo])
    every = Ridge(kernel, np.vstack([returned, pending]), ridge)
    means = every.mean(labels, arms)  # equation 3
    if worst:
        weights = every.weights(labels)
        fitted = every.gram @ weights
        loss = np.square(labels - fitted).sum(axis=0) + ridge * (weights * fitted).sum(axis=0)
        mean = means[:, loss.argmax()]  # equation 4
    else:
        mean = means.mean(axis=1)  # equation 5, which is linear in the labels
    return mean + (alpha + ridge) * every.width(arms)


def run(horizon: int, alpha: float, ridge: float, seed: int = 0) -> tuple[float, float]:
    """MinMax with 32 samples, in the kernel world with delays up to 100: regret and CPU seconds."""
    rng, kernel, began = np.random.default_rng(seed), rbf(0.5), time.process_time()
    centres, weights = rng.random((64, 3)), rng.normal(size=64)
    weights /= np.sqrt(weights @ kernel(centres, centres) @ weights)
    played, rewards, regret = np.zeros((horizon, 3)), rng.normal(0, 0.1, horizon), 0.0
    rounds = np.arange(horizon)
    usable = rounds + rng.integers(1, 101, horizon) + 1
    for now in rounds:
        arms, back, out = rng.random((10, 3)), usable <= now, (rounds < now) & (usable > now)
        arm, means = 0, kernel(arms, centres) @ weights
        if back.any():
            known = played[back], rewards[back], played[out], rng.random((out.sum(), 32))
            arm = scores(kernel, ridge, alpha, *known, arms, worst=True).argmax()
        played[now], regret = arms[arm], regret + means.max() - means[arm]
        rewards[now] += means[arm]
    return regret, time.process_time() - began
