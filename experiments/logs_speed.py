"""Times the whole `fit` command, cold: python -m experiments.logs_speed [ROWS]

The Olist rows need its leads and deals, as olist_joined.csv in JAXBANDIT_TEST_DATA.
"""

import os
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


def timed(job: str, file: Path, options: str) -> None:
    command = [sys.executable, "-m", "jaxbandit", "fit", str(file), *options.split()]
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {job}")
    wall, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    print(f"| {job} | {wall:.1f} s | {cpu:.1f} s | {usage.ru_maxrss / 1e6:.2f} GB |", flush=True)


def main(rows: int, folder: Path) -> None:
    print("| Job | Wall | CPU | Peak memory |\n|---|---|---|---|")
    if data := os.environ.get("JAXBANDIT_TEST_DATA"):
        olist = Path(data, "olist_joined.csv")
        options = "--start first_contact_date --converted won_date --as-of 2018-05-31 --within 90d"
        timed("Olist by origin", olist, f"{options} --by origin")
        timed("the same, with tables and plots", olist, f"{options} --by origin --out {folder}")
        timed("Olist, origin as a feature", olist, f"{options} --features origin")
    file, options = folder / "log.csv", "--start clicked --converted bought --within 30d --by arm"
    for groups in (1000, 20):
        # A child's peak memory starts at its parent's, so this process never holds the log.
        subprocess.run([sys.executable, "-c", WRITE, file, str(rows), str(groups)], check=True)
        timed(f"{rows:,} rows in {groups:,} groups", file, options)
    timed("the same, with a feature", file, f"{options} --features device")
    timed("the same, with ids, tables and plots", file, f"{options} --id id --out {folder}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000, Path(scratch))
