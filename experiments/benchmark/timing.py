"""Clocks, and the rows of the table."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

import jaxbandit as jb


class Timing(NamedTuple):
    warm: float
    compile: float | None = None  # what the first call took beyond that

    def per(self, count: float) -> "Timing":
        return self._replace(warm=self.warm / count)


def timed(work: Callable[[], Any], repeats: int = 5) -> tuple[Any, Timing]:
    """The result, and the median wall time of some calls after the first."""
    seconds = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        result = jax.block_until_ready(work())
        seconds.append(time.perf_counter() - began)
    warm = statistics.median(seconds[1:])
    return result, Timing(warm, max(seconds[0] - warm, 0))


def swept(
    agent: jb.Agent, env: jb.Environment, horizon: int, repeats: int = 3, **sizes: Any
) -> Timing:
    """A sweep's median time for each replica, on one core or one accelerator."""
    runs = [
        jb.sweep(agent, env, horizon, workers=1, progress=False, **sizes) for _ in range(repeats)
    ]
    warm = statistics.median(results.run_seconds.sum() for results in runs)
    return Timing(warm, runs[0].compile_seconds.sum()).per(sizes["replicas"])


def spell(seconds: float | None) -> str:
    if seconds is None:
        return ""
    unit, scale = ("s", 1) if seconds >= 0.1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def cells(*values: Any) -> None:
    print("|", " | ".join(map(str, values)), "|", flush=True)


def heading(*titles: str) -> None:
    print()
    cells(*titles)
    print("|---" * len(titles) + "|")


def row(job: str, ours: Timing, peers: dict[str, float] | None = None) -> None:
    """A job's times beside its fastest peer's. Less than twice as fast is in bold."""
    compared = ["", ""]
    if peers:
        seconds, name = min(zip(peers.values(), peers, strict=True))
        ratio = f"{float(f'{seconds / ours.warm:.3g}'):,g}"
        compared = [
            f"{name}: {spell(seconds)}",
            ratio if seconds >= 2 * ours.warm else f"**{ratio}**",
        ]
    cells(job, spell(ours.warm), "" if ours.compile is None else f"{ours.compile:.1f} s", *compared)
