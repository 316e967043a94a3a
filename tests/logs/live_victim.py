"""Decides, converts and saves without end, and says what was acknowledged.

Each line on standard input forks a worker, which saves the test from importing JAX 200 times.
"""

import json
import os
import sys
from pathlib import Path

import jax
import numpy as np

import jaxbandit as jb
from jaxbandit.logs.live import choice as live_choice
from jaxbandit.logs.live import learner as live_learner
from jaxbandit.logs.live.agent import Live
from jaxbandit.logs.live.rules import Rules
from jaxbandit.logs.saving.archive import save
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


def trace():
    """Fill JAX's caches for the workers. It starts no device, which would not survive a fork."""
    spec = Rules(["x"], batch=16).spec(3, 3, 0)
    agent, seed, numbers = Witness(), np.uint32(0), np.zeros(16, np.int32)
    state, rows = live_learner.blueprint(agent, spec), np.zeros((16, 1), np.float32)
    plays = jb.Plays(numbers > 0, numbers, numbers, numbers, rows, rows[:, :0])
    feedback = jb.Feedback(plays, plays, rows[:, 0], numbers, numbers[0])
    live_learner._update.trace(seed, 0, agent, state, feedback)
    context = jb.Context(rows, rows[:8, :0], numbers[:8] > 0, numbers[:8])
    live_choice._select.trace(seed, agent, state, 16, 0, context)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    jax.config.update("jax_compilation_cache_dir", str(folder / "programs"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    live_learner._REPLAY_SECONDS = 0.002  # so that kills hit snapshots too
    trace()
    for seed in sys.stdin:
        if (worker := os.fork()) == 0:
            say("started", os.getpid())
            try:
                work(folder, int(seed))
            finally:
                os._exit(1)
        say("ended", os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
