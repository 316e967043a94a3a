"""Times the kernel agents beside NumPy: python -m experiments.kernel_speed"""

import jax
import numpy as np
from sklearn.kernel_ridge import KernelRidge
from threadpoolctl import threadpool_limits

import jaxbandit as jb
from experiments import fits, plain_minmax
from experiments.benchmark import show, timed
from jaxbandit.agents import KernelMinAvg, KernelMinMax, KernelUCB
from jaxbandit.simulation.hardware import device_name
from jaxbandit.simulation.labels import label_of

WORLD = jb.envs.Kernel(delay=jb.envs.Uniform(1, 101))
EXACT, FIXED = KernelMinMax(), KernelMinMax(landmarks=128)


def against_scikit_learn(rows: int, dim: int) -> None:
    """Fit, and predict the same rows."""
    x, y = np.random.default_rng(0).random((rows, dim)), np.arange(rows) % 2
    theirs, ours = (
        KernelRidge(0.1, kernel="rbf", gamma=0.5),
        jb.models.KernelRidge(jb.models.RBF(1), 0.1),
    )
    slow = fits.timed(lambda: theirs.fit(x, y).predict(x), repeats=3)[2]
    _, cold, warm = fits.timed(lambda: ours.fit(x, y).mean(x), repeats=3)
    show(f"Kernel ridge, {rows:,} x {dim}", f"{warm:.3f} s; scikit-learn {slow:.3f} s", cold - warm)


def main() -> None:
    print(f"jax {jax.__version__} on {device_name()}\n\n| Job | Warm | Compile |\n|---|---|---|")
    with threadpool_limits(1):
        _, plain = plain_minmax.run(1000, EXACT.alpha, EXACT.ridge)
    show("MinMax in NumPy, T=1,000", f"{plain:.1f} CPU-s a replica")
    for agent in (EXACT, KernelMinAvg(), KernelUCB()):
        ours = timed(agent, WORLD, horizon=1000, replicas=4, workers=1)
        times = f", {4 * plain / ours.cpu:.0f} times faster" if agent is EXACT else ""
        show(
            f"`{label_of(agent)}`, T=1,000",
            f"{ours.cpu / 4:.3f} CPU-s a replica{times}",
            ours.compile,
        )
    for horizon in (10_000, 100_000):
        ours = timed(FIXED, WORLD, repeats=1, horizon=horizon, replicas=1, workers=1)
        show(f"`{label_of(FIXED)}`, T={horizon:,}", f"{ours.cpu:.2f} CPU-s a replica", ours.compile)
    against_scikit_learn(2000, 10)
    against_scikit_learn(2000, 100)
    results = jb.sweep({"exact": EXACT, "fixed": FIXED}, WORLD, 2000, replicas=40, progress=False)
    exact, gap = results.curve("exact"), results.difference("fixed", "exact")
    print(f"\nRegret at T=2,000: exact {exact.mean[-1]:.1f} ± {exact.se[-1]:.1f}", end=", ")
    print(f"fixed-size {gap.mean[-1]:+.1f} ± {gap.se[-1]:.1f}")


if __name__ == "__main__":
    main()
