"""The settings that a live store keeps for life, and its sense of time."""

import dataclasses
import time
from typing import Any

import numpy as np

from jaxbandit.core.records import Spec
from jaxbandit.core.settings import LARGEST_WHOLE, SettingError, check_whole
from jaxbandit.logs.times import (
    DAY,
    MILLION,
    MISSING,
    as_duration,
    read_duration,
    read_times,
)
from jaxbandit.models.log import MOST_FEATURES

MOST_BATCH = 2**20
_MINUTE = 60 * MILLION
_LATEST = 10**10 * MILLION  # in the year 2286
_DURATIONS = ("window", "tick", "lag")
_LOG_COLUMNS = ("id", "start", "arm", "propensity", "converted", "value", "late", "request_id")
_ARM_FEATURE = "arm_feature_"


@dataclasses.dataclass(frozen=True)
class Rules:
    """Durations are in millionths, like times."""

    features: list[str] = dataclasses.field(default_factory=list)
    arm_dim: int = 0
    rewards: str = "conversions"
    dated: bool = True
    window: int | None = None
    tick: int = MILLION
    lag: int | None = None  # learned, unless it is given
    batch: int = 1024
    seed: int = 0

    @staticmethod
    def read(**given: Any) -> dict[str, Any]:
        """The settings that are not None, checked and in their stored form."""
        given = {name: value for name, value in given.items() if value is not None}
        for name in _DURATIONS:
            if name in given:
                given[name], dated = read_duration(name, given[name])
                if (given[name] or dated) and given.setdefault("dated", dated) != dated:
                    raise SettingError("window, tick and lag must all have a unit, or none of them")
        if given.get("tick") == 0:
            raise SettingError("tick must be at least a millionth")
        if "features" in given:
            given["features"] = _feature_names(given["features"])
        if "batch" in given:
            given["batch"] = check_whole("batch", given["batch"], at_most=MOST_BATCH)
        if "seed" in given:
            given["seed"] = check_whole("seed", given["seed"], at_least=0, at_most=2**32 - 1)
        return given

    def confirm(self, given: dict[str, Any]) -> None:
        """That settings which were given again are the stored ones."""
        for name, value in given.items():
            if name != "lag" and value != (stored := getattr(self, name)):
                if name == "dated":
                    name, stored = "times", "in dates" if stored else "in numbers"
                elif name in _DURATIONS and stored is not None:
                    stored = as_duration(stored, self.dated)
                raise SettingError(
                    f"this store was made with {name} {stored}, which cannot change. "
                    "Make a new one, and start it from this one's log."
                )

    @property
    def arm_columns(self) -> list[str]:
        return [f"{_ARM_FEATURE}{number}" for number in range(self.arm_dim)]

    def spec(self, slots: int, arm_ids: int, decisions: int, flags: int = 0) -> Spec:
        """With room to spare, so that it seldom changes."""
        arms = _power_of_two(max(slots, 8))
        return Spec(
            arms=arms,
            arm_dim=self.arm_dim,
            shared_dim=len(self.features) + flags,
            batch=self.batch,
            capacity=_power_of_two(max(decisions, 1024)),
            window=None if self.window is None else -(-self.window // self.tick),
            rewards=self.rewards,
            arm_ids=_power_of_two(max(arm_ids, 2 * arms)),
        )

    @property
    def moment(self) -> int:
        """Workers' clocks may be less than this far apart."""
        return max(self.tick, 5 * _MINUTE if self.dated else (self.window or 0) // 1000)

    def could_follow(self, stamp: int, time: int) -> bool:
        """Whether a stamp may stand for that time: a moment out, or cut to its hour or its day.

        Every zone's midnight is on a quarter of an hour.
        """
        is_round = self.dated and stamp % (15 * _MINUTE) == 0
        return time - stamp < max(self.moment, is_round * DAY * MILLION)

    def now(self) -> int:
        if not self.dated:
            raise SettingError(
                "give the time as a number, as this store's window or tick is. "
                "A store that follows the system's clock has durations like '30d'."
            )
        return time.time_ns() // 1000

    def times(self, name: str, values: Any, *, optional: bool = False) -> np.ndarray:
        """In a store of dates, a number is Unix time in seconds."""
        micros, dated = read_times(name, values)
        if dated and not self.dated:
            raise SettingError(
                f"{name} must be a number, as this store's window or tick is. "
                "A store of dates has durations like '30d'."
            )
        if self.dated and not dated and len(beyond := micros[micros > _LATEST]):
            raise SettingError(
                f"{name} must be in seconds, and {beyond[0] // MILLION} looks like milliseconds"
            )
        if not optional and (missing := np.count_nonzero(micros == MISSING)):
            raise SettingError(f"{name} is missing in {missing:,} of {len(micros):,} rows")
        return micros

    def ticks(self, micros: Any, first: int) -> Any:
        """The agent's time, which is 0 at the `first` decision."""
        return micros // self.tick - first // self.tick

    def check_span(self, name: str, micros: np.ndarray, first: int) -> None:
        if len(micros) and self.ticks(int(micros.max()), first) >= LARGEST_WHOLE:
            raise SettingError(
                f"{name} is over {LARGEST_WHOLE:,} ticks after the first decision: "
                "is it in the same unit?"
            )


def _feature_names(features: Any) -> list[str]:
    names = [features] if isinstance(features, str) else list(np.atleast_1d(features).tolist())
    check_whole("the number of features", len(names), at_least=0, at_most=MOST_FEATURES)
    for name in names:
        if not isinstance(name, str) or names.count(name) > 1:
            raise SettingError(f"features must be distinct names, and {name!r} is not")
        if name in _LOG_COLUMNS or name.startswith(_ARM_FEATURE):
            raise SettingError(f"a feature cannot be called {name!r}, as a column of the log is")
    return names


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
