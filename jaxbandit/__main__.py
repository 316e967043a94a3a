"""Makes `python -m jaxbandit` the same as the `jaxbandit` command."""

from jaxbandit.cli import app

app(prog_name="jaxbandit")
