"""What late reports cost `allocate` and `Live`: python -m experiments.late_reports

Each seed draws a campaign of 60 days. All ways of reporting meet the same requests and luck.
"""

import tempfile
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
import typer

import jaxbandit as jb
from experiments.benchmark.timing import cells, heading

DAYS, A_DAY, CALLS_A_DAY, FIRST = 60, 1000, 4, pd.Timestamp("2026-01-01")
WAYS = ("prompt", "nightly", "nightly, and an outage")


class World(NamedTuple):
    rates: np.ndarray
    delays: np.ndarray  # each arm's mean, in days
    luck: np.ndarray  # [2, requests]
    outage: int  # its first day
    is_lost: bool  # whether its conversions never come, or come when it ends

    @staticmethod
    def drawn(seed: int) -> "World":
        rng = np.random.default_rng([14, seed])
        arms = rng.integers(3, 9)
        rates = rng.uniform(0.02, 0.08) * np.exp(0.3 * rng.normal(size=arms))
        delays = np.exp(rng.uniform(np.log(0.1), np.log(7)) + 0.5 * rng.normal(size=arms))
        return World(rates, delays, rng.random((2, DAYS * A_DAY)), rng.integers(2, 20), seed % 2)

    def ends(self, requests: np.ndarray, arms: np.ndarray) -> np.ndarray:
        """In days, and infinite for no conversion. Delays are exponential, within 30 days."""
        mean, (converts, waits) = self.delays[arms], self.luck[:, requests]
        delay = -mean * np.log1p(waits * np.expm1(-30 / mean))
        return np.where(converts < self.rates[arms], starts_of(requests) + delay, np.inf)

    def reported(self, ends: np.ndarray, way: str, behind: int = 0) -> np.ndarray:
        """Uploads are at midnight, and hold the conversions up to `behind` days before."""
        times = ends if way == "prompt" else np.ceil(ends) + behind
        hit = (ends >= self.outage) & (ends < self.outage + 2) & ("outage" in way)
        return np.where(hit, np.inf if self.is_lost else self.outage + 3 + behind, times)

    def regret(self, arms: np.ndarray) -> float:
        return (self.rates.max() - self.rates[arms]).sum()


def starts_of(requests: np.ndarray) -> np.ndarray:
    return requests * CALLS_A_DAY // A_DAY / CALLS_A_DAY


def dated(days: np.ndarray) -> pd.DatetimeIndex:
    return FIRST + pd.to_timedelta(np.where(np.isinf(days), np.nan, days), "D").round("us")


def by_allocate(world: World, way: str) -> float:
    """A job at each midnight splits the next day. Nightly orders are a day behind its clicks."""
    count, rng = len(world.rates), np.random.default_rng(0)
    arms = rng.integers(count, size=A_DAY)
    for day in range(1, DAYS):
        ends = world.ends(requests := np.arange(len(arms)), arms)
        ends[world.reported(ends, way, behind=1) > day] = np.inf
        log = pd.DataFrame({"start": dated(starts_of(requests)), "end": dated(ends), "arm": arms})
        split = jb.logs.allocate(log, start="start", converted="end", arm="arm").arms
        shares = split.set_index(split["arm"].astype(int))["share"].sort_index()
        arms = np.append(arms, rng.choice(count, A_DAY, p=shares))
    return world.regret(arms)


def by_live(world: World, way: str) -> float:
    ids, arms, names = np.zeros(0, int), np.zeros(0, int), map(str, range(len(world.rates)))
    with tempfile.TemporaryDirectory() as folder, jb.logs.Live(Path(folder, "a.db"), names) as live:
        for requests in np.arange(DAYS * A_DAY).reshape(DAYS * CALLS_A_DAY, -1):
            ends, now = world.ends(np.arange(len(arms)), arms), requests[0] / A_DAY
            reported = world.reported(ends, way)
            due = (reported <= now) & (reported > now - 1 / CALLS_A_DAY)
            live.convert(ids[due], dated(ends[due]))
            made = live.decide(len(requests), time=dated(starts_of(requests)))
            ids, arms = np.append(ids, made["id"]), np.append(arms, made["arm"].astype(int))
    return world.regret(arms)


def main(players: Annotated[list[str] | None, typer.Argument()] = None, seeds: int = 30) -> None:
    heading("Mean regret", *WAYS)
    for name in players or ["allocate", "Live"]:
        play = {"allocate": by_allocate, "Live": by_live}[name]
        regrets = np.array(
            [[play(World.drawn(seed), way) for seed in range(seeds)] for way in WAYS]
        )
        prompt, *late = regrets.mean(axis=1)
        errors = (regrets[1:] - np.outer(late, regrets[0]) / prompt).std(
            axis=1, ddof=1
        ) / seeds**0.5
        ratios = (
            f"{mean:.0f}, or {mean / prompt:.2f} ± {error / prompt:.2f} times"
            for mean, error in zip(late, errors, strict=True)
        )
        cells(f"`{name}`", f"{prompt:.0f}", *ratios)


if __name__ == "__main__":
    typer.run(main)
