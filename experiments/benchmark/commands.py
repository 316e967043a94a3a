"""Whole commands from the shell, in a new process, so that imports and compiling count.

The rows for Olist need its leads and deals, as olist_joined.csv in JAXBANDIT_TEST_DATA.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from experiments.benchmark.timing import Timing, row, timed

_WRITE = """
import sys, duckdb, jaxbandit as jb
arms = {f"campaign {n}": (0.02 + n / 2000, 1 + n % 20) for n in range(20)}
duckdb.sql("SET enable_progress_bar = false")
duckdb.from_df(jb.logs.make_log(arms, rows=int(sys.argv[2]))).write_csv(sys.argv[1])
"""
# A process's peak memory starts at its parent's, so a small one stands between.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)
"""


def _command(job: str, arguments: str, again: bool = True) -> None:
    """With an empty cache of compiled programs, and then `again` with what that left there."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, "-m", "jaxbandit"]
    seconds = []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(1 + again):
            began, environment = (
                time.perf_counter(),
                os.environ | {"JAX_COMPILATION_CACHE_DIR": cache},
            )
            output = subprocess.check_output(command + shlex.split(arguments), env=environment)
            seconds.append((time.perf_counter() - began, float(output)))
    (cold, peak), (warm, _) = seconds[0], seconds[-1]
    row(f"{job}, in {peak:.1f} GB", Timing(warm, cold - warm if again else None))


def everyday() -> None:
    for arguments in ("--help", "list"):
        command = [sys.executable, "-m", "jaxbandit", arguments]
        row(
            f"`jaxbandit {arguments}`",
            Timing(timed(lambda c=command: subprocess.check_output(c))[1].warm),
        )
    with tempfile.TemporaryDirectory() as folder:
        _command("`jaxbandit run`", f"run --out '{folder}'")
        if data := os.environ.get("JAXBANDIT_TEST_DATA"):
            log = f"'{data}/olist_joined.csv' --start first_contact_date --converted won_date"
            log += " --as-of 2018-05-31 --within 90d"
            _command("`fit --by` on Olist", f"fit {log} --by origin", again=False)
            _command("`fit --features` on Olist", f"fit {log} --features origin")
            _command("`allocate` on Olist", f"allocate {log} --arm origin")
        file = Path(folder, "log.csv")
        log = f"'{file}' --start clicked --converted bought --within 30d"
        for rows in (10**6, 10**7):
            subprocess.run([sys.executable, "-c", _WRITE, file, str(rows)], check=True)
            _command(f"`fit --by` on {rows:,} rows", f"fit {log} --by arm", again=False)
            _command(f"`allocate` on {rows:,} rows", f"allocate {log} --arm arm")


def reproduce() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _command("`jaxbandit reproduce`", f"reproduce --out '{folder}'", again=False)
