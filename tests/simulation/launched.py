"""A sweep in a process of its own: python launched.py JSON_OPTIONS"""

import json
import os
import signal
import sys
from pathlib import Path

import jax
import numpy as np
from rich.progress import Progress

import jaxbandit as jb
from jaxbandit.core import lanes
from jaxbandit.simulation import program, runner, team


def sweep(**options):
    agents = jb.grid(jb.agents.OTFLinTS(), sigma=[0.05, 0.6])
    envs = [jb.envs.Linear(theta="random", delay=jb.envs.Geometric(mean)) for mean in (1, 20)]
    return jb.sweep(agents, envs, 60, replicas=7, workers=1, progress=False, **options)


def main(out, devices=1, port=None, process=0, dies=False, vmap=False, fails=False, **options):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    if port:
        # Gloo, which a sweep has no use for, would listen on the host's own address.
        jax.config.update("jax_cpu_collectives_implementation", None)
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=process,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
            heartbeat_timeout_seconds=10,
        )
    if vmap:
        lanes.on_cpu = lambda: False
    program._NATIVE_OPTIONS["xla_backend_optimization_level"] = 0
    runner._SEGMENT_SECONDS, runner._PLAY_A_SAVE, team._MESSAGE_BYTES = 0, 0, 1000
    played, spread, finish = [], set(), jax.block_until_ready

    def watch(carry):
        if isinstance(carry, program.Carry):
            spread.add(sum(bool(np.any(part.data)) for part in carry.regret.addressable_shards))
        return finish(carry)

    def count(bar, task, rounds):
        played.append(rounds)
        if fails:
            raise OSError("the disk is full")
        if dies and len(played) == 80:  # a third of the way through the second environment
            os.kill(os.getpid(), signal.SIGKILL)

    jax.block_until_ready, Progress.advance = watch, count
    sweep(**options).save(out)
    Path(out).with_suffix(".json").write_text(json.dumps([len(played), sum(played), max(spread)]))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
