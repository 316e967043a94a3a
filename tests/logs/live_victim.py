"""Decides, converts and saves without end, and says what was acknowledged.

Each line on standard input forks a worker, which saves the test from importing JAX 200 times.
"""

import json
import os
import sys
from pathlib import Path

import jax
import numpy as np

from jaxbandit.logs import live_learner
from jaxbandit.logs.live import Live
from jaxbandit.logs.saving import save
from tests.logs.live_helpers import ARMS, Witness


def say(*words):
    os.write(1, json.dumps(words).encode() + b"\n")


def work(folder, seed):
    rng = np.random.default_rng(seed)
    live = Live(folder / "live.db", ARMS, agent=Witness(), features=["x"], window=10, batch=16)
    while True:
        time = live.decisions
        choices = live.decide(rng.random((rng.integers(2, 4), 1)), time=time)
        say("decided", choices["id"].tolist(), choices["arm"].tolist())
        id = int(rng.choice(choices["id"]))
        say("converted", id, time + 1, live.convert(id, time + 1))
        save(folder / "agent.npz", live.agent, np.full(20_000, time))
        say("saved", time)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    jax.config.update("jax_compilation_cache_dir", str(folder / "programs"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    live_learner._REPLAY_SECONDS = 0.002  # so that kills hit snapshots too
    for seed in sys.stdin:
        if (worker := os.fork()) == 0:
            say("started", os.getpid())
            try:
                work(folder, int(seed))
            finally:
                os._exit(1)
        say("ended", os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
