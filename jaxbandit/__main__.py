"""The entry point of `jaxbandit` and `python -m jaxbandit`."""

import signal


def main() -> None:
    # JAX swallows a KeyboardInterrupt while it loads, so until then Ctrl-C simply ends the process.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    from jaxbandit.cli import app

    signal.signal(signal.SIGINT, handler)
    app(prog_name="jaxbandit")


if __name__ == "__main__":
    main()
