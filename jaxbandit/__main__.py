"""The entry point of `jaxbandit` and `python -m jaxbandit`."""

import gc
import os
import signal


def main() -> None:
    _compile_sooner()
    # JAX swallows a KeyboardInterrupt while it loads, so until then Ctrl-C simply ends the process.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    from jaxbandit.cli import app, compile_cache

    signal.signal(signal.SIGINT, handler)
    compile_cache.use_the_cache()
    app(prog_name="jaxbandit")


def _compile_sooner() -> None:
    """These hold for the whole process, so only the command sets them. The user's own win."""
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    gc.set_threshold(100_000)


if __name__ == "__main__":
    main()
