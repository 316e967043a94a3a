"""Whole campaigns drawn at random, in which to judge an agent that was tuned elsewhere."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxbandit.core.settings import check_whole
from jaxbandit.envs.campaign import Campaign
from jaxbandit.envs.delays import Spike

Settings = dict[str, Any]

# Sizes compile anew, so there are few of them.
_PLAIN_SIZES: list[Settings] = [{"arms": arms} for arms in (2, 4, 8, 25, 100)]
_SIZES: dict[str, list[Settings]] = {
    "rotating": [{"arms": 8, "rotate": 5}],
    "strong features": [{"arms": 4, "features": 2}],
    "rare segments": [{"arms": 4, "features": 2}],
}
_MOST_LAWS = 8
# Quantiles of the standard deviation of log click rates within a test, less its sampling noise, in
# the Upworthy Research Archive's 4,873 exploratory tests. The lowest quarter shows next to none.
_SPREADS = {0.25: 0.023, 0.5: 0.155, 0.75: 0.278, 0.9: 0.404, 0.99: 0.684}
_LOWEST_RATE, _HIGHEST_RATE = 0.002, 0.9
_ON_THE_SIDE, _IN_A_MIX = 0.1, 0.4  # the chance of each trouble besides a family's own


class DrawnCampaign(NamedTuple):
    """A campaign, and the trouble that it was drawn to have."""

    family: str
    env: Campaign
    changes: bool  # whether the best arm can change


def random_campaigns(count: int, seed: int = 0) -> list[DrawnCampaign]:
    """Campaigns of each family in turn. The first few are the same whatever the count.

    Each has its family's trouble, and may have any other that leaves the best arm as it is. They
    are meant for up to 480 ticks.
    """
    families = [*_STEADY, *_SPECIAL]
    seed = check_whole("seed", seed, at_least=0)
    return [
        _drawn(families[number % len(families)], np.random.default_rng([seed, number]))
        for number in range(check_whole("count", count))
    ]


def _drawn(family: str, rng: np.random.Generator) -> DrawnCampaign:
    sizes = _SIZES.get(family, _PLAIN_SIZES)
    world = dict(sizes[rng.integers(len(sizes))])
    spread = np.interp(rng.uniform(min(_SPREADS), 1), list(_SPREADS), list(_SPREADS.values()))
    rates = np.exp(spread * rng.normal(size=world["arms"]))
    world["rates"] = rates / rates.max() * _log_uniform(rng, _LOWEST_RATE, _HIGHEST_RATE)
    world["delay"] = [_smooth_law(rng)] * min(world["arms"], _MOST_LAWS)

    chance = {"plain": 0, "everything": _IN_A_MIX}.get(family, _ON_THE_SIDE)
    for name, trouble in _STEADY.items():
        if rng.random() < chance or name == family:
            world |= trouble(rng, world)
    if family in _SPECIAL:
        world |= _SPECIAL[family](rng, world)
    changes = any(name in world for name in ("change", "drift", "rotate"))
    return DrawnCampaign(family, Campaign(**world), changes)


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _smooth_law(rng: np.random.Generator) -> Spike:
    """A Weibull law, as a spike of no height so that all worlds of a size share a program."""
    return Spike(0, 0, _log_uniform(rng, 1, 12), _log_uniform(rng, 0.5, 4))


def _with_a_spike(rng: np.random.Generator, world: Settings) -> Settings:
    """One law gets a spike. Half of the time it is the best arm's."""
    laws = list(world["delay"])
    which = (world["rates"].argmax() if rng.random() < 0.5 else rng.integers(len(laws))) % len(laws)
    ticks, share = float(rng.choice([3, 7, 14, 21, 28])), min(rng.uniform(0.4, 1.3), 1)
    laws[which] = Spike(ticks, share, laws[which].scale, laws[which].shape)
    return {"delay": laws}


def _change(rng: np.random.Generator, world: Settings) -> Settings:
    return {"change": rng.integers(25, 110)}


_Trouble = Callable[[np.random.Generator, Settings], Settings]
_STEADY: dict[str, _Trouble] = {
    "plain": lambda rng, world: {},
    "slow arms": lambda rng, world: {"delay_spread": rng.uniform(0.3, 1.2)},
    "delay shapes": lambda rng, world: {"delay": [_smooth_law(rng) for _ in world["delay"]]},
    "spikes": _with_a_spike,
    "seasons": lambda rng, world: {
        "season": rng.uniform(0.1, 0.5),
        "season_ticks": _log_uniform(rng, 14, 180),
    },
    "weekends": lambda rng, world: {"weekend": _log_uniform(rng, 0.4, 1.8)},
    "trends": lambda rng, world: {"trend": rng.uniform(-0.008, 0.003)},
    "sales": lambda rng, world: {
        "sale": rng.uniform(1.3, 3),
        "sale_ticks": rng.integers(2, 15),
        "sale_every": rng.integers(25, 100),
    },
    "outages": lambda rng, world: {
        "outage_ticks": rng.integers(1, 8),
        "outage_every": rng.integers(25, 100),
    },
}
_SPECIAL: dict[str, _Trouble] = {
    "strong features": lambda rng, world: {"effect": rng.uniform(0.5, 2)},
    "rare segments": lambda rng, world: {
        "effect": rng.uniform(0.2, 1),
        "segment": _log_uniform(rng, 0.005, 0.1),
    },
    "rotating": lambda rng, world: {},
    "abrupt change": _change,
    "drift": lambda rng, world: {"drift": _log_uniform(rng, 0.03, 0.2)},
    "everything": lambda rng, world: _change(rng, world) if rng.random() < _IN_A_MIX else {},
}
