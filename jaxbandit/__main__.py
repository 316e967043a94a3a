"""The entry point of `jaxbandit` and `python -m jaxbandit`."""

import gc
import os
import platform
import signal
import warnings

import platformdirs


def main() -> None:
    _compile_sooner()
    # JAX swallows a KeyboardInterrupt while it loads, so until then Ctrl-C simply ends the process.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    from jaxbandit.cli import app

    signal.signal(signal.SIGINT, handler)
    app(prog_name="jaxbandit")


def _compile_sooner() -> None:
    """These hold for the whole process, so only the command sets them. The user's own win."""
    # Machines that share a home may not share an instruction set.
    cache = platformdirs.user_cache_path("jaxbandit") / platform.node()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    if os.environ["JAX_COMPILATION_CACHE_DIR"] == str(cache):
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", "500000000")
        # A home that cannot be written to only costs time.
        warnings.filterwarnings("ignore", r"Error .* persistent compilation cache .*\[Errno")
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    gc.set_threshold(100_000)


if __name__ == "__main__":
    main()
