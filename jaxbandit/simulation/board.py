"""Collects a sweep's lanes as they finish, whether here, in a checkpoint or in another process.

A lane is one replica of one agent in one environment, and its number is its flat index in
[envs, agents, replicas].
"""

from typing import NamedTuple

import numpy as np

from jaxbandit.core.records import Info
from jaxbandit.core.settings import RunError
from jaxbandit.simulation import hardware
from jaxbandit.simulation.results import Results

_FATAL = {
    "illegal": ("chose an arm that was not on offer", ""),
    "overflowed": (
        "met an arm id that the spec rules out, or found its history or its room for pending "
        "rewards full",
        ". A kernel agent needs a larger `pending` or, if some rewards never come, zero-after",
    ),
    "imprecise": (
        "met features too large for float32 beside its ridge",
        ". Scale the features, or raise the ridge",
    ),
    "invalid": ("was given a negative delay, or a regret that is not finite,", ""),
}


class Finished(NamedTuple):
    lanes: np.ndarray
    regret: np.ndarray  # [lanes, points] cumulative
    counts: np.ndarray  # [lanes, fields of Info]


class Board:
    def __init__(
        self, envs: list[str], agents: list[str], replicas: int, horizon: int, stride: int
    ) -> None:
        self.envs, self.agents, self.shape = envs, agents, (len(envs), len(agents), replicas)
        count, points = len(envs) * len(agents) * replicas, -(-horizon // stride)
        needed = count * (4 * points + 64) + 16 * replicas * points  # with room to average
        advice = "Use fewer replicas or points."
        hardware.require_memory(needed, hardware.host_memory(), "the results", advice)
        self.rounds = np.minimum(stride * np.arange(1, points + 1), horizon)
        self.done = np.zeros(count, bool)
        self.seconds = np.zeros((2, *self.shape[:2]))  # to compile, and to run
        self._regret = np.zeros((count, points), np.float32)
        self._counts = np.zeros((count, len(Info._fields)), np.int32)

    def lanes(self, env: int, agents: list[int]) -> np.ndarray:
        cells = env * len(self.agents) + np.array(agents)
        return (cells[:, None] * self.shape[2] + np.arange(self.shape[2])).ravel()

    def checked(self, lanes: np.ndarray, regret: np.ndarray, info: Info) -> Finished:
        """From the regret of each stride. Raises the trouble that spoils a result."""
        _, agent, replica = np.unravel_index(lanes, self.shape)
        for count, (trouble, advice) in _FATAL.items():
            for row in np.flatnonzero(getattr(info, count)):
                name = self.agents[agent[row]]
                raise RunError(f"{name} {trouble} in replica {replica[row]}{advice}")
        cumulative = np.cumsum(regret, axis=1, dtype=float).astype(np.float32)
        return Finished(lanes, cumulative, np.stack(info, axis=1))

    def put(self, finished: Finished) -> None:
        self._regret[finished.lanes] = finished.regret
        self._counts[finished.lanes] = finished.counts
        self.done[finished.lanes] = True

    def get(self, lanes: np.ndarray) -> Finished:
        return Finished(lanes, self._regret[lanes], self._counts[lanes])

    def results(self) -> Results:
        regret, counts = (rows.reshape(*self.shape, -1) for rows in (self._regret, self._counts))
        info = counts.sum(axis=2, dtype=np.int64)
        return Results(self.envs, self.agents, self.rounds, regret, info, *self.seconds)
