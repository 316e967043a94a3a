import gc
import json
import os
import signal
from pathlib import Path

import jax
import pytest

from jaxbandit.core import lanes
from jaxbandit.simulation import program

# Parallel test processes share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Nearly all of the tests' time goes on tracing and compiling, and these save a third of it.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(100_000, 50, 100)
# Commands that the tests start leave the user's cache alone.
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
# A job in the background ignores Ctrl-C, and the tests that send one would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def quick_kernels(request, monkeypatch):
    """Only long runs repay the optimisation of a native kernel."""
    if "paper" not in request.node.nodeid and "README" not in request.node.nodeid:
        monkeypatch.setitem(program._NATIVE_OPTIONS, "xla_backend_optimization_level", 0)


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("JAXBANDIT_TEST_DATA")
    if not folder:
        pytest.skip("JAXBANDIT_TEST_DATA does not name the folder of reference data")
    return Path(folder)


@pytest.fixture(scope="session")
def reference(data):
    return json.loads((data / "reference.json").read_text())


@pytest.fixture(scope="class", params=["this device's form", "the accelerator form"])
def form(request):
    """Run a test twice, so that a CPU checks the code that a GPU would run."""
    if request.param == "this device's form":
        yield
        return
    if not lanes.on_cpu():
        pytest.skip("this device runs the accelerator form already")

    def forget():
        jax.clear_caches()
        program._draft.cache_clear()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lanes, "on_cpu", lambda: False)
        forget()
        yield
    forget()


@pytest.fixture
def compiles():
    """A list that gains an entry whenever XLA compiles."""
    seen, listening = [], [True]

    def listen(event, *_, **__):
        if listening and event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    listening.clear()
