"""How fast a live agent decides, converts and reopens: python -m experiments.live_speed

Every call is durable, so the times depend on the disk that holds `folder`.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import typer

from jaxbandit.logs import Live, evaluate

ARMS, FEATURES, RATE, START = 8, 4, 0.04, 1.8e9
NAMES = [f"arm {number}" for number in range(ARMS)]
STORES = {
    "the default agent": {"arms": NAMES},
    f"the default agent, {FEATURES} features": {
        "arms": NAMES,
        "features": [f"x{number}" for number in range(FEATURES)],
    },
}
REOPEN = "import sys; import jaxbandit as jb; live = jb.logs.Live(sys.argv[1]); "


def timed(work, *args, **options):
    """The result, and the wall and CPU seconds, those of child processes included."""

    def clocks():
        children = os.times()
        cpu = time.process_time() + children.children_user + children.children_system
        return np.array([time.perf_counter(), cpu])

    before = clocks()
    return work(*args, **options), clocks() - before


def report_rate(what, count, seconds):
    print(f"  {what}: {count / seconds[0]:,.0f} a second ({count / seconds[1]:,.0f} a CPU second)")


def report_time(what, seconds):
    print(f"  {what}: {seconds[0]:.2f} s ({seconds[1]:.2f} CPU seconds)")


def report_latency(what, seconds):
    (median, cpu), (tail, _) = 1000 * np.quantile(seconds, [0.5, 0.99], axis=0)
    print(f"  {what}: median {median:.2f} ms ({cpu:.2f} of CPU), 99th percentile {tail:.2f} ms")


def measure(path, settings, decisions, batch, calls):
    rng, dim, now = np.random.default_rng(0), len(settings.get("features", ())), START
    deciding, converting, conversions = np.zeros(2), np.zeros(2), 0
    with Live(path, window="30d", **settings) as live:
        for _ in range(decisions // batch):
            now += 60
            choices, seconds = timed(live.decide, rng.normal(size=(batch, dim)), time=now)
            ids = choices["id"][rng.random(batch) < RATE]
            deciding += seconds
            converting += timed(live.convert, ids, now + rng.exponential(3600, len(ids)))[1]
            conversions += len(ids)
        report_rate(f"decisions in batches of {batch:,}, with compiling", decisions, deciding)
        report_rate("conversions", conversions, converting)

        quiet, learning, converts = [], [], []
        for _ in range(calls):
            now += 1
            learning.append(timed(live.decide, rng.normal(size=dim), time=now)[1])
            choice, seconds = timed(live.decide, rng.normal(size=dim), time=now)
            quiet.append(seconds)
            converts.append(timed(live.convert, choice.id, now)[1])
        report_latency("one decision", quiet)
        report_latency("one decision, with an update", learning)
        report_latency("one conversion", converts)
        log, seconds = timed(live.log)
        report_time("the log as a frame", seconds)
        report_time("evaluating a policy on it", timed(evaluate, log, NAMES[0])[1])

    def in_a_new_process(call, **variables):
        command = [sys.executable, "-c", REOPEN + call, path]
        return timed(subprocess.check_call, command, env=os.environ | variables)[1]

    decide = f"live.decide({[0] * dim}, time={now + 1})"
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(path.parent / "programs"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    report_time("a new process, to its first conversion", in_a_new_process("live.convert(0)"))
    report_time("a new process, to its first decision", in_a_new_process(decide))
    in_a_new_process(decide, **cache)
    report_time("the same, with JAX's compilation cache", in_a_new_process(decide, **cache))
    print(f"  the file: {path.stat().st_size / 1e6:.0f} MB")


def main(
    decisions: int = 1_000_000, batch: int = 1000, calls: int = 1000, folder: Path = Path()
) -> None:
    for name, settings in STORES.items():
        print(f"{name}, {decisions:,} decisions")
        with tempfile.TemporaryDirectory(dir=folder) as temporary:
            measure(Path(temporary) / "live.db", settings, decisions, batch, calls)


if __name__ == "__main__":
    typer.run(main)
