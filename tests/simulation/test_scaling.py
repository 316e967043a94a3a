"""Devices, processes and kills leave the replicas as they are."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import jaxbandit as jb
from tests.simulation import launched

pytestmark = pytest.mark.slow
ROUNDS = 2 * 2 * 7 * 60
# Segments are one round long after the first, of 8.
SEGMENTS = 2 * (60 - 7)


class Process:
    def __init__(self, out, **options):
        self.out, self.log = out, out.with_suffix(".log")
        command = [
            sys.executable,
            launched.__file__,
            json.dumps({"out": out, **options}, default=str),
        ]
        # A proxy would take the connection off loopback.
        env = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
        env["PYTHONPATH"] = str(Path(jb.__file__).parents[1])
        with self.log.open("w") as log:
            self.child = subprocess.Popen(command, env=env, stderr=log)

    def status(self):
        return self.child.wait(timeout=240)

    def finish(self, expected):
        """Check the results. Gives the segments, the rounds, and the devices that played."""
        assert self.status() == 0, self.log.read_text()
        results = jb.Results.load(self.out)
        np.testing.assert_allclose(results.regret, expected.regret, rtol=1e-4, atol=1e-5)
        np.testing.assert_array_equal(results.info, expected.info)
        return json.loads(self.out.with_suffix(".json").read_text())


@pytest.fixture(scope="module")
def expected():
    results = launched.sweep()
    assert len(np.unique(results.regret[..., -1])) == 2 * 2 * 7
    return results


@pytest.fixture
def launch(tmp_path):
    started = []

    def launch(**options):
        started.append(Process(tmp_path / f"{len(started)}.npz", **options))
        return started[-1]

    yield launch
    for process in started:
        process.child.kill()
        process.child.wait()


@pytest.fixture
def pair(launch):
    def pair(second=None, first=None, **options):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        own = [first or {}, second or {}]
        return [launch(port=port, process=index, **options, **own[index]) for index in (0, 1)]

    return pair


def test_14_lanes_on_3_devices_in_the_accelerator_form(launch, expected):
    assert launch(devices=3, vmap=True).finish(expected) == [SEGMENTS, ROUNDS, 3]


def test_a_killed_sweep_resumes_inside_its_replicas_on_other_devices(launch, expected, tmp_path):
    saving = {"checkpoint": tmp_path / "checkpoint", "checkpoint_every": 0}
    assert launch(devices=2, dies=True, **saving).status() == -signal.SIGKILL
    segments, _, devices = launch(devices=3, **saving).finish(expected)
    assert (segments, devices) == (SEGMENTS - 79 - 7, 3)


def test_two_processes_each_run_half_and_both_get_everything(pair, expected):
    processes, addresses = pair(second={"devices": 2}), set()
    while all(process.child.poll() is None for process in processes):
        try:
            for process in processes:
                for link in psutil.Process(process.child.pid).net_connections():
                    addresses |= {end.ip for end in (link.laddr, link.raddr) if end}
            processes[0].child.wait(timeout=0.5)
        except (subprocess.TimeoutExpired, psutil.Error):
            pass
    reports = [process.finish(expected) for process in processes]
    assert reports == [[SEGMENTS, ROUNDS // 2, 1], [SEGMENTS, ROUNDS // 2, 2]]
    assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}


@pytest.mark.parametrize("lost", ["first", "second"])
def test_losing_a_process_is_an_error_and_the_sweep_resumes(pair, launch, expected, tmp_path, lost):
    saving = {"checkpoint": tmp_path / "checkpoint", "checkpoint_every": 0}
    processes = pair(**{lost: {"dies": True}}, **saving)
    victim, survivor = processes if lost == "first" else processes[::-1]
    assert victim.status() == -signal.SIGKILL
    assert survivor.status() != 0
    assert not survivor.out.exists()
    assert any(word in survivor.log.read_text() for word in ("UNAVAILABLE", "heartbeat"))

    done = list(saving["checkpoint"].glob("done-*"))
    assert done
    assert launch(**saving).finish(expected)[1] <= ROUNDS - len(done) * 7 * 60


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"fails": True}, "process 1 failed: the disk is full"),
        ({"seed": 5}, "process 1 has other settings: seed 5, not 0"),
    ],
)
def test_one_processs_trouble_reaches_the_other(pair, second, message):
    first, other = pair(second)
    assert (first.status(), other.status()) == (1, 1)
    assert message in first.log.read_text()
