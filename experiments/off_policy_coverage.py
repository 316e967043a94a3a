"""How often 90% off-policy intervals cover the truth: python -m experiments.off_policy_coverage

Delays differ by arm and request, the logging policy drifts, and about half of the conversions
within the horizon are still pending.
"""

import numpy as np
import pandas as pd
import typer

from jaxbandit.logs import evaluate

ARMS = np.array(["a", "b", "c", "d"])
LIFT, SLOPE = np.array([0.6, 0.9, 1.2, 1.0]), np.array([0.0, 0.6, -0.6, 0.3])
SCALE = np.array([40.0, 60, 120, 90])
DAYS, HORIZON = 100, 90


def rates(x, base):
    """[rows, arms]: the chance of converting within the horizon."""
    return base * LIFT * (1 + SLOPE * x[:, None])


def policies(x, start):
    """[rows, arms] for each."""
    one_arm = np.eye(len(ARMS))
    return {
        "one arm": one_arm[np.full(len(x), 2)],
        "uniform": np.full((len(x), len(ARMS)), 1 / len(ARMS)),
        "by request": one_arm[np.where(x > 0, 1, 2)],
        "changing": one_arm[
            np.where(np.random.default_rng(0).random(len(x)) < start / DAYS / 2, 0, 2)
        ],
    }


def simulate(rng, rows, base):
    """A log, and the share of its conversions that are pending."""
    start, x = np.sort(rng.uniform(0, DAYS, rows)), rng.uniform(-1, 1, rows)
    chances = np.exp(np.outer(start / DAYS, [1, 0.5, -0.5, 0]) + np.outer(x, [0, 0.5, 0, -0.5]))
    chances /= chances.sum(axis=1, keepdims=True)
    row, arm = np.arange(rows), (rng.random((rows, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    converts = rng.random(rows) < rates(x, base)[row, arm]
    scale = SCALE[arm] * np.exp(x / 2)
    reach = 1 - np.exp(-((HORIZON / scale) ** 2))
    end = start + scale * np.sqrt(-np.log1p(-reach * rng.random(rows)))
    seen = converts & (end <= DAYS)
    columns = {"start": start, "x": x, "arm": ARMS[arm], "propensity": chances[row, arm]}
    log = pd.DataFrame(columns | {"converted": np.where(seen, end, np.nan)})
    return log, 1 - seen.sum() / max(converts.sum(), 1)


def study(logs, rows, base, seed=0, names=None):
    """A row for each log, policy and estimator."""
    rng, results = np.random.default_rng(seed), []
    for _ in range(logs):
        log, pending = simulate(rng, rows, base)
        x = log["x"].to_numpy()
        for name, policy in policies(x, log["start"].to_numpy()).items():
            if names is None or name in names:
                truth = (policy * rates(x, base)).sum(axis=1).mean()
                table = pd.DataFrame(policy, columns=ARMS)
                result = evaluate(log, table, within=HORIZON, as_of=DAYS, features="x", level=0.9)
                results.append(result.assign(policy=name, truth=truth, pending=pending))
    table = pd.concat(results).reset_index()
    return table.assign(
        covered=table["truth"].between(table["low"], table["high"]),
        ratio=table["rate"] / table["truth"],
        uncorrected=table["observed_rate"] / table["truth"],
        width=(table["high"] - table["low"]) / table["truth"],
    )


def main(logs: int = 500, seed: int = 1) -> None:
    """`logs` is for each size and rate."""
    for rows, base in [(2000, 0.03), (20_000, 0.03), (2000, 0.4), (20_000, 0.4)]:
        table = study(logs, rows, base, seed)
        print(f"\n{rows:,} rows, rate near {base}, {table['pending'].mean():.0%} pending")
        figures = ["covered", "ratio", "uncorrected", "width"]
        for by in (["policy", "estimator"], "estimator"):
            print(table.groupby(by, sort=False)[figures].mean().round(3))


if __name__ == "__main__":
    typer.run(main)
