"""Runs one player in one world, once: results are kept on disk, so the suite can be resumed."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

import jaxbandit as jb
from experiments.leaderboard.suite import SEED, World
from jaxbandit.cli.specs import parse

FOLDER = Path("results/leaderboard")
_FAR_BEHIND = ("d-ts", "delayed-ucb", "patient-bandits", "partial-likelihood-ts")
_SCREEN = 24  # replicas on which a rival's settings are narrowed down to two


def _remembered(kind: str, world: World, player: str, run: Callable[[], Any]) -> np.ndarray:
    what = f"{world.name} {world.horizon} {world.batch} {player}"
    path = FOLDER / kind / f"{hashlib.sha256(what.encode()).hexdigest()[:16]}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, run())
    return np.load(path)


def curves(world: World, spec: str, replicas: int | None = None) -> np.ndarray:
    """[replicas, 10] regret, at each tenth of the horizon."""
    sizes = {"batch": world.batch, "replicas": replicas or world.replicas, "seed": SEED}

    def run() -> np.ndarray:
        agent = parse("agent", spec)
        return jb.sweep(agent, world.env, world.horizon, points=10, **sizes).regret[0, 0]

    return _remembered(spec.partition(":")[0], world, f"{spec} {sizes['replicas']}", run)


def best(world: World, specs: list[str]) -> np.ndarray:
    """Each replica's final regret, under the setting that did best in hindsight."""
    if specs[0].partition(":")[0] in _FAR_BEHIND:
        world = world._replace(replicas=min(world.replicas, 100))
    if len(specs) > 2:
        screened = sorted((curves(world, spec, _SCREEN)[:, -1].mean(), spec) for spec in specs)
        specs = [spec for regret, spec in screened[:2] if regret < 1.25 * screened[0][0]]
    return min((curves(world, spec)[:, -1] for spec in specs), key=np.mean)


def best_of_peer(world: World, library: str, replicas: int) -> list[np.ndarray]:
    """A peer's regrets at its best setting when fed naively, and at its best after a wait."""
    from experiments.leaderboard import peers

    player, options = peers.LIBRARIES[library]

    @lru_cache
    def replay(replica: int) -> peers.Replay:
        return peers.Replay(world.env, world.horizon, world.batch, SEED, replica)

    def regrets(setting: peers.Setting, count: int) -> np.ndarray:
        def one(r: int) -> np.ndarray:
            name = f"{setting} {r}"
            return _remembered(library, world, name, lambda: peers.regret(replay(r), setting))

        return np.array([one(replica) for replica in range(count)])

    def ranked(settings: list[peers.Setting], count: int) -> list[peers.Setting]:
        return sorted(settings, key=lambda setting: regrets(setting, count).mean())

    # By successive halving. The last two of each feed meet all the replicas, and the better counts.
    naive = ranked([peers.Setting(player, option, None) for option in options], 3)[:3]
    waits = (1, 5) if world.horizon < 100 else (world.horizon // 15, world.horizon // 3)
    waiting = [setting._replace(wait=wait) for setting in naive for wait in waits]
    finalists = (ranked(settings, 4)[:2] for settings in (naive, waiting))
    return [regrets(ranked(settings, replicas)[0], replicas) for settings in finalists]
