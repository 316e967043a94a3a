"""Times whole commands, cold: python -m experiments.logs_speed [ROWS]

The Olist rows need its leads and deals, as olist_joined.csv in JAXBANDIT_TEST_DATA.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WRITE = """
import sys, duckdb, jaxbandit as jb
arms = {f"campaign {n}": (0.02 + n / 2000, 1 + n % 20) for n in range(int(sys.argv[3]))}
log = jb.logs.make_log(arms, rows=int(sys.argv[2]))
duckdb.sql("SET enable_progress_bar = false")
duckdb.from_df(log).write_csv(sys.argv[1])
"""


def timed(job: str, arguments: str) -> None:
    began = time.perf_counter()
    command = [sys.executable, "-m", "jaxbandit", *shlex.split(arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {job}")
    wall, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    print(f"| {job} | {wall:.1f} s | {cpu:.1f} s | {usage.ru_maxrss / 1e6:.2f} GB |", flush=True)


def main(rows: int, folder: Path) -> None:
    print("| Job | Wall | CPU | Peak memory |\n|---|---|---|---|")
    out, file = f"--out '{folder}'", folder / "log.csv"
    if data := os.environ.get("JAXBANDIT_TEST_DATA"):
        log = f"'{data}/olist_joined.csv' --start first_contact_date --converted won_date"
        log += " --as-of 2018-05-31 --within 90d"
        timed("`fit` on Olist by origin", f"fit {log} --by origin")
        timed("the same, with tables and plots", f"fit {log} --by origin {out}")
        timed("`fit` on Olist, origin as a feature", f"fit {log} --features origin")
        timed("`allocate` on Olist", f"allocate {log} --arm origin")
    log = f"'{file}' --start clicked --converted bought --within 30d"
    for groups in (1000, 20):
        # A child's peak memory starts at its parent's, so this process never holds the log.
        subprocess.run([sys.executable, "-c", WRITE, file, str(rows), str(groups)], check=True)
        timed(f"`allocate` on {rows:,} rows of {groups:,} arms", f"allocate {log} --arm arm")
        timed(f"`fit` on {rows:,} rows in {groups:,} groups", f"fit {log} --by arm")
    timed("the same, with a feature", f"fit {log} --by arm --features device")
    timed("the same, with ids, tables and plots", f"fit {log} --by arm --id id {out}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000, Path(scratch))
