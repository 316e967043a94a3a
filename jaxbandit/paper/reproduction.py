"""Runs the paper's figures, and writes their plots, their numbers and a record of the run."""

import dataclasses
import json
import math
import os
import platform
import shutil
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import pandas as pd
from rich.console import Console

from jaxbandit import plots
from jaxbandit.core.settings import SettingError
from jaxbandit.paper.figures import FIGURES, Study
from jaxbandit.simulation.hardware import device_name
from jaxbandit.simulation.labels import labelled, name_of
from jaxbandit.simulation.results import Results
from jaxbandit.simulation.sweep import sweep

_FORMAT_VERSION = 1  # of record.json, and of the regret.csv beside it
_PACKAGES = ["jaxbandit", "jax", "jaxlib", "numpy"]
_POINTS = 100
# The same setting has the same line in every figure.
_DASHES_BY_M = {None: "-", 2000: "-.", 500: "--", 100: ":"}
_DASHES_BY_PRIOR = {1: (0, (1, 3)), 100: (0, (9, 2)), 1000: (0, (4, 1.5, 1, 1.5, 1, 1.5))}


def reproduce(
    out: str | os.PathLike,
    figures: Iterable[int] = tuple(FIGURES),
    *,
    replicas: int = 20,
    seed: int = 0,
    horizon: int | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Make the figures in the folder `out`, and return what record.json holds.

    After a kill, the same call resumes. `horizon` replaces the paper's, for a quick look.
    Of several processes, only the first writes the figures.
    """
    folder, numbers = Path(out), list(dict.fromkeys(figures))
    if not numbers or not set(numbers) <= set(FIGURES):
        raise SettingError(f"figures must be among {list(FIGURES)}, not {numbers}")
    checkpoints, writes = folder / "checkpoint", jax.process_index() == 0
    console = Console(stderr=True, quiet=not (progress and writes), highlight=False)
    entries, table = [], list[dict[str, Any]]()
    for number in numbers:
        study, name = FIGURES[number], f"figure-{number}"
        title = f"Figure {number}: {study.title}"
        console.print(title)
        results = sweep(
            study.agents,
            study.envs,
            study.horizon if horizon is None else horizon,
            replicas=replicas,
            seed=seed,
            points=_POINTS,
            progress=progress and writes,
            checkpoint=checkpoints / name,
        )
        entries.append({"figure": number, **_entry(study, results)})
        table += [{"figure": number, **row} for row in results.table()]
        if writes:
            results.save(folder / f"{name}.npz")
            _draw(study, results, title, folder / f"{name}.png")

    record = {
        "format_version": _FORMAT_VERSION,
        "versions": {"python": platform.python_version(), **{p: version(p) for p in _PACKAGES}},
        "platform": platform.platform(),
        "device": device_name(),
        "seed": int(seed),
        "replicas": int(replicas),
        "figures": entries,
    }
    if writes:
        pd.DataFrame(table).to_csv(folder / "regret.csv", index=False)
        (folder / "record.json").write_text(json.dumps(record, indent=2) + "\n")
        for number in numbers:
            shutil.rmtree(checkpoints / f"figure-{number}", ignore_errors=True)
        with suppress(OSError):  # other figures may be unfinished
            checkpoints.rmdir()
    return record


def _entry(study: Study, results: Results) -> dict[str, Any]:
    rows = results.summary()
    for row in rows:
        if math.isnan(row["regret_se"]):  # JSON has no NaN
            row["regret_se"] = None
    return {
        "title": study.title,
        "horizon": int(results.rounds[-1]),
        "agents": {label: _settings(agent) for label, agent in labelled(study.agents).items()},
        "envs": {label: _settings(env) for label, env in study.envs.items()},
        "results": rows,
    }


def _settings(thing: Any) -> Any:
    """Every setting, defaults included."""
    thing = getattr(thing, "spelled_as", thing)
    if not dataclasses.is_dataclass(thing):
        return thing
    return {"name": name_of(type(thing)), **{k: _settings(v) for k, v in vars(thing).items()}}


def _dashes(study: Study) -> dict[str, Any]:
    return {
        label: _DASHES_BY_PRIOR.get(getattr(agent, "n_prior", 0)) or _DASHES_BY_M[agent.m]
        for label, agent in labelled(study.agents).items()
    }


def _draw(study: Study, results: Results, title: str, path: Path) -> None:
    figure = plots.regret(results, _dashes(study))
    figure.suptitle(title)
    figure.savefig(path)
