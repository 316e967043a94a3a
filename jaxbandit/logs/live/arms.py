"""Arms by name, and the contexts that offer them to an agent."""

import itertools
import numbers
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit.core.records import Context
from jaxbandit.core.settings import SettingError, check_whole
from jaxbandit.logs.columns import read_features
from jaxbandit.logs.feedback import FLOAT, rows_of
from jaxbandit.logs.live.ledger import Arm

MOST_ARMS = 65_536  # at once


def read_arms(arms: Any) -> dict[str, np.ndarray]:
    """Names, or a mapping from names to features."""
    if isinstance(arms, str) or not isinstance(arms, Iterable):
        raise SettingError(f"arms must be a list of names, or map names to features, not {arms!r}")
    read: dict[str, np.ndarray] = {}
    for arm in arms:
        if (name := _name(arm)) in read:
            raise SettingError(f"arm {name!r} is named twice")
        features = arms[arm] if isinstance(arms, Mapping) else ()
        read[name] = read_features(f"the features of arm {name!r}", features).ravel()
    return read


class Roster:
    """Every arm there has been. A new one takes a free slot, but never an old id."""

    def __init__(self, arms: list[Arm], dim: int) -> None:
        self.all, self.dim = arms, dim
        self.active = {arm.name: arm for arm in arms if not arm.retired}
        self.names = np.array([arm.name for arm in arms], object)
        self.slots = 1 + max((arm.slot for arm in arms), default=0)
        active = self.active.values()
        taken = [arm.slot for arm in active]
        self._ids = np.zeros(self.slots, np.int32)
        self._ids[taken] = [arm.id for arm in active]
        self._mask = np.isin(np.arange(self.slots), taken)
        self._features: np.ndarray = np.zeros((self.slots, dim), np.float32)
        self._features[taken] = rows_of(b"".join(a.features for a in active), len(taken), dim)

    def __getitem__(self, name: Any) -> Arm:
        if (arm := self.active.get(_name(name))) is None:
            state = "has been retired" if _name(name) in self.names else "is unknown"
            raise SettingError(f"arm {name!r} {state}. In use: {reprlib.repr(list(self.active))}")
        return arm

    def new(self, arms: dict[str, np.ndarray]) -> list[Arm]:
        """The records that would add these arms."""
        check_whole(
            "the number of arms", len(self.active) + len(arms), at_least=0, at_most=MOST_ARMS
        )
        for name, features in arms.items():
            if name in self.active:
                raise SettingError(f"there is an arm {name!r} already")
            if len(features) != self.dim:
                raise SettingError(f"arm {name!r} needs {self.dim} features, not {len(features)}")
        free = itertools.chain(np.flatnonzero(~self._mask).tolist(), itertools.count(self.slots))
        return [
            Arm(id, name, next(free), features.astype(FLOAT).tobytes(), False)
            for id, (name, features) in enumerate(arms.items(), len(self.all))
        ]

    def context(self, shared: np.ndarray, among: Any, arm_features: Any) -> Context:
        """For [requests, features]. What all requests share has no axis for them."""
        count = len(shared)
        mask, features = self._offered(among, count), self._features
        if not mask.any(axis=-1).all():
            raise SettingError("there is no arm to choose: all are retired, or none is offered")
        if arm_features is not None:
            if not isinstance(arm_features, Mapping):
                raise SettingError("arm_features must map the names of arms to their features")
            features = np.tile(features, (count, 1, 1))
            for name, given in arm_features.items():
                rows = read_features(f"the features of arm {name!r}", given)
                if rows.shape not in ((self.dim,), (count, self.dim)):
                    raise SettingError(
                        f"the features of arm {name!r} must have shape [{self.dim}] or "
                        f"[{count}, {self.dim}], not {rows.shape}"
                    )
                features[:, self[name].slot] = rows
        parts: Any = shared, features, mask, self._ids
        return Context(*parts)

    def _offered(self, among: Any, count: int) -> np.ndarray:
        if among is None:
            return self._mask
        if not isinstance(among, pd.DataFrame | Mapping):
            names = among if isinstance(among, Iterable) and not isinstance(among, str) else [among]
            return np.isin(np.arange(self.slots), [self[name].slot for name in names])
        mask = np.zeros((count, self.slots), bool)
        for name in among:
            flags = np.asarray(among[name])
            if flags.dtype != bool or flags.shape not in ((), (count,)):
                raise SettingError(f"among[{name!r}] must be True or False for each request")
            mask[:, self[name].slot] = flags
        return mask


def _name(arm: Any) -> str:
    if not isinstance(arm, str | numbers.Integral):
        raise SettingError(f"an arm's name must be text, not {arm!r}")
    return str(arm)
