"""A live agent. Every call is durable, so the times depend on the current folder's disk."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np

from experiments.benchmark.timing import Timing, row, timed
from jaxbandit.logs import Live

_ARMS = [f"arm {number}" for number in range(8)]
_BATCH, _BATCHES, _RATE = 1000, 1000, 0.04


def _measure(path: Path, dim: int) -> None:
    rng, clock, job = np.random.default_rng(0), count(1_800_000_000, 60), f"Live, {dim} features"
    with Live(path, _ARMS, window="30d", features=[f"x{i}" for i in range(dim)]) as live:

        def serve() -> None:
            now = next(clock)
            ids = live.decide(rng.normal(size=(_BATCH, dim)), time=now)["id"]
            ids = ids[rng.random(_BATCH) < _RATE]
            live.convert(ids, now + rng.exponential(3600, len(ids)))

        def one(when: Callable[[], int]) -> Timing:
            return timed(lambda: live.decide(rng.normal(size=dim), time=when()), 200)[1]

        row(f"{job}: a decision in batches of 1,000", timed(serve, _BATCHES)[1].per(_BATCH))
        row(f"{job}: one `decide` that also learns", one(clock.__next__))
        now, ids = next(clock), iter(live.log()["id"][-_BATCH:].tolist())
        row(f"{job}: one `decide`", Timing(one(lambda: now).warm))
        row(
            f"{job}: one `convert`",
            Timing(timed(lambda: live.convert(next(ids), now), 200)[1].warm),
        )

    reopen = "import sys, jaxbandit as jb; live = jb.logs.Live(sys.argv[1]); live."
    for name, call in [
        ("convert", f"({next(ids)}, {now})"),
        ("decide", f"({[0] * dim}, time={next(clock)})"),
    ]:
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", reopen + name + call, path], check=True)
        reopened = f"{job}: reopen a million and `{name}`, in a new process"
        row(reopened, Timing(time.perf_counter() - began))


def stores() -> None:
    for dim in (0, 4):
        with tempfile.TemporaryDirectory(dir=".") as folder:
            _measure(Path(folder, "live.db"), dim)
