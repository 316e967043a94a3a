"""The tables of docs/leaderboard.md: python -m experiments.leaderboard [--table FILE] [PART]..."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import jaxbandit as jb
from experiments.benchmark.timing import cells, heading
from experiments.leaderboard import drawn, suite
from experiments.leaderboard.runs import best, best_of_peer, curves
from experiments.leaderboard.suite import World
from jaxbandit.envs import Weibull

OURS = {"conversion-ts": ["conversion-ts"]}


def estimate(regrets: np.ndarray) -> str:
    return f"{regrets.mean():,.0f} ± {regrets.std(ddof=1) / len(regrets) ** 0.5:,.0f}"


def geometric_mean(ratios: Any) -> str:
    return f"{np.exp(np.log(ratios).mean()):.2f}"


def board(worlds: list[World], rivals: dict[str, list[str]]) -> dict[str, list[np.ndarray]]:
    """A row for each world, with the lowest regret in bold."""
    columns = {name: [best(w, specs) for w in worlds] for name, specs in (OURS | rivals).items()}
    heading("World", *columns)
    for world, row in zip(worlds, zip(*columns.values(), strict=True), strict=True):
        marks = ("**" if cell.mean() == min(map(np.mean, row)) else "" for cell in row)
        cells(world.name, *(m + estimate(cell) + m for m, cell in zip(marks, row, strict=True)))
    means = np.array([list(map(np.mean, column)) for column in columns.values()])
    cells("Ours over theirs", *map(geometric_mean, means[0] / means))
    return columns


def drawn_campaigns() -> None:
    """Regret over that of the best recorded rival in each world, and what late ticks add."""
    worlds = jb.envs.random_campaigns(drawn.COUNT, drawn.SEED)
    ours = drawn.regrets(jb.agents.ConversionTS(), worlds)
    rivals = drawn.released()
    least = rivals.min(axis=0)
    families, steady = np.array([w.family for w in worlds]), ~np.array([w.changes for w in worlds])

    def added(regrets: np.ndarray, rows: np.ndarray) -> str:
        if not (rows := rows & steady).any():
            return ""
        return f"{np.exp(np.log(regrets[rows, 1] / regrets[rows, 0]).mean()) - 1:.0%}"

    heading("Family", "Ours, 120", "Ours, 480", "0.1.0, 480", "Added, ours", "Added, 0.1.0")
    groups = {family: families == family for family in dict.fromkeys(families)}
    for name, rows in (groups | {"**All**": np.ones_like(steady)}).items():
        ratios = *(ours / least)[rows].T, (rivals[0] / least)[rows, 1]
        cells(name, *map(geometric_mean, ratios), added(ours, rows), added(rivals[0], rows))
    heading("Rival", "Ours over theirs, 120", "Ours over theirs, 480")
    for spec, theirs in zip(drawn.RIVALS, rivals, strict=True):
        cells(f"`{spec}`", *map(geometric_mean, (ours / theirs).T))


def campaigns() -> None:
    worlds = suite.campaigns()
    columns = board(worlds[:5], suite.FOR_ARMS)
    for index in (0, 2):
        tails = (f"{np.quantile(column[index], 0.95):,.0f}" for column in columns.values())
        cells(f"95th percentile, {worlds[index].name}", *tails)
    board(worlds[5:7], suite.FOR_ARMS | suite.BOOTSTRAP_BY_ARM)
    board(worlds[7:], {name: suite.FOR_ARMS[name] for name in ("naive-ts", "wait-ts", "d-ts")})


def features(table: Path | None) -> None:
    board(suite.linear_worlds(), suite.BOOTSTRAPS | suite.FOR_FEATURES)
    logistic, *tables = suite.other_worlds(table)
    board([logistic], {"bootstrap-ts": ["bootstrap-ts"]} | suite.BOOTSTRAPS | suite.FOR_FEATURES)
    if tables:
        board(tables, suite.FOR_FEATURES)


def cost_of_delay() -> None:
    """Our regret less that with no delay, over the same for the best of naive-ts and wait-ts."""

    def ratio(ours: np.ndarray, theirs: np.ndarray, floor: np.ndarray) -> str:
        share = (ours - floor).mean() / (theirs - floor).mean()
        errors = (ours - floor - share * (theirs - floor)) / (theirs - floor).mean()
        return f"{share:.2f} ± {errors.std(ddof=1) / len(ours) ** 0.5:.2f}"

    kinds = {"static": {}, "rotating": {"rotate": 3}, "arm delays": {"delay_spread": 0.8}}
    heading("Campaign", *kinds, "All three")
    for name, settings in {
        "default": {},
        "rate 0.5%": {"rate": 0.005},
        "rate 30%": {"rate": 0.3},
        "short delays": {"delay": Weibull(1.5, 0.8)},
        "long delays": {"delay": Weibull(15, 1.2)},
        "3 arms": {"arms": 3},
        "50 arms": {"arms": 50},
    }.items():
        costs = []
        for kind, more in kinds.items():
            label, replicas = (f"{kind}, {name}", 64) if settings else (kind, 400)
            replicas = 24 if name == "50 arms" else replicas
            world = suite.campaign(label, replicas, **settings, **more)
            instant = world._replace(
                name=f"{label}, no delay", env=replace(world.env, delay=Weibull(1e-6, 1))
            )
            rivals = best(world, ["naive-ts", *suite.WAITS])
            costs.append([best(world, ["conversion-ts"]), rivals, best(instant, ["naive-ts"])])
        cells(name, *(ratio(*cost) for cost in costs), ratio(*np.sum(costs, axis=0)))


def long_runs() -> None:
    heading("Regret added in ticks", "1-90", "91-180", "361-450", "811-900")
    for world in suite.campaigns()[:3:2]:
        added = np.diff(curves(world._replace(horizon=900), "conversion-ts", 48), prepend=0)
        cells(world.name, *(estimate(added[:, tenth]) for tenth in (0, 1, 4, 9)))


def peers(table: Path | None, replicas: int = 8) -> None:
    libraries, ratios = ["Vowpal Wabbit", "bayesianbandits"], []
    heading(
        "World", *OURS, *(f"{name}, {feed}" for name in libraries for feed in ("naive", "wait"))
    )
    for world in [*suite.campaigns(), *suite.linear_worlds(), *suite.other_worlds(table)]:
        theirs = [best_of_peer(world, library, replicas) for library in libraries]
        ours = best(world, ["conversion-ts"])[:replicas]
        cells(world.name, *map(estimate, [ours, *theirs[0], *theirs[1]]))
        ratios.append(ours.mean() / np.mean(theirs, axis=2).min(axis=1))
    vw, bayesian = map(geometric_mean, np.transpose(ratios))
    cells("Ours over their better", "", vw, "", bayesian, "")


def main(
    parts: Annotated[list[str] | None, typer.Argument()] = None, table: Path | None = None
) -> None:
    """`table` is a CSV file with its class first and no headings, such as UCI's mushroom."""
    everything = {
        "drawn": drawn_campaigns,
        "cost": cost_of_delay,
        "campaigns": campaigns,
        "long": long_runs,
        "features": lambda: features(table),
        "peers": lambda: peers(table),
    }
    for part in parts or everything:
        everything[part]()


typer.run(main)
