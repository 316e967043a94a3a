"""What a sweep found, by label."""

import os
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxbandit.core.records import Info
from jaxbandit.core.settings import SettingError
from jaxbandit.simulation import archive


class Curve(NamedTuple):
    """A mean over replicas at each recorded round. With one replica, `se` is NaN."""

    rounds: np.ndarray
    mean: np.ndarray
    se: np.ndarray


@dataclass(frozen=True, repr=False, eq=False)
class Results:
    """Cumulative regret of every agent in every environment. Replicas are paired across both."""

    envs: list[str]
    agents: list[str]
    rounds: np.ndarray  # [points] rounds played; the last is the horizon
    regret: np.ndarray  # [envs, agents, replicas, points]
    info: np.ndarray  # [envs, agents, fields of Info], summed over replicas
    # Each [envs, agents]. Agents that ran in one program share its time equally.
    compile_seconds: np.ndarray
    run_seconds: np.ndarray

    def curve(self, agent: str, env: str | None = None) -> Curve:
        """An agent's regret. `env` may be left out if there was only one."""
        return self._average(self._replicas(agent, env))

    def difference(self, agent: str, other: str, env: str | None = None) -> Curve:
        """The regret of `agent` minus that of `other`, replica by replica."""
        return self._average(self._replicas(agent, env) - self._replicas(other, env))

    def summary(self) -> list[dict[str, Any]]:
        """One row for each environment and agent, at the horizon."""
        rows = []
        for (e, env), (a, agent) in product(enumerate(self.envs), enumerate(self.agents)):
            _, mean, se = self._average(self.regret[e, a, :, -1])
            rows.append(
                {
                    "env": env,
                    "agent": agent,
                    "regret_mean": float(mean),
                    "regret_se": float(se),
                    "compile_seconds": float(self.compile_seconds[e, a]),
                    "run_seconds": float(self.run_seconds[e, a]),
                    **dict(zip(Info._fields, self.info[e, a].tolist(), strict=True)),
                }
            )
        return rows

    def table(self) -> list[dict[str, Any]]:
        """One row for each environment, agent and recorded round, ready for a data frame."""
        return [
            {"env": env, "agent": agent, "round": rounds, "regret_mean": mean, "regret_se": se}
            for env, agent in product(self.envs, self.agents)
            for rounds, mean, se in zip(*(a.tolist() for a in self.curve(agent, env)), strict=True)
        ]

    def save(self, path: str | os.PathLike) -> None:
        """Write one .npz file, which holds no pickle. A failure leaves the old file."""
        header = {"envs": self.envs, "agents": self.agents, "counts": Info._fields}
        arrays = {name: value for name, value in vars(self).items() if name not in header}
        archive.write(Path(path), "results", header, arrays)

    @staticmethod
    def load(path: str | os.PathLike) -> "Results":
        """Read what `save` wrote."""
        header, arrays = archive.read(Path(path), "results")
        arrays["info"] = counts_from(header["counts"], arrays["info"])
        return Results(header["envs"], header["agents"], **arrays)

    def __repr__(self) -> str:
        lines = [f"Regret after {self.rounds[-1]:,} rounds, replicas: {self.regret.shape[2]:,}"]
        width = max(map(len, self.agents))
        for row in self.summary():
            if row["agent"] == self.agents[0]:
                lines.append(row["env"])
            lines.append("  {agent:{0}} {regret_mean:10.1f} ± {regret_se:.1f}".format(width, **row))
            if row["unscored"]:
                lines[-1] += f"  (every score was NaN, {row['unscored']:,} times)"
        return "\n".join(lines)

    def _replicas(self, agent: str, env: str | None) -> np.ndarray:
        if env is None and len(self.envs) == 1:
            env = self.envs[0]
        for kind, label, labels in [("agent", agent, self.agents), ("env", env, self.envs)]:
            if label not in labels:
                raise SettingError(f"{kind} must be one of {labels}, not {label!r}")
        return self.regret[self.envs.index(str(env)), self.agents.index(agent)]

    def _average(self, replicas: np.ndarray) -> Curve:
        mean, count = replicas.mean(axis=0, dtype=float), len(replicas)
        spread = replicas.std(axis=0, ddof=1, dtype=float) if count > 1 else mean * np.nan
        return Curve(self.rounds, mean, spread / np.sqrt(count))


def counts_from(names: list[str], stored: np.ndarray) -> np.ndarray:
    """Stored counts in the order of today's `Info`, with 0 for those that the file lacks."""
    columns = dict(zip(names, np.moveaxis(stored, -1, 0), strict=True))
    absent = np.zeros(stored.shape[:-1], stored.dtype)
    return np.stack([columns.get(name, absent) for name in Info._fields], axis=-1)
