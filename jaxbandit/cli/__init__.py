"""The `jaxbandit` command. Each one loads JAX only when it runs, so that `--help` is quick."""

import typer

from jaxbandit.cli.allocate import allocate
from jaxbandit.cli.fit import fit
from jaxbandit.cli.listing import list_names
from jaxbandit.cli.reproduce import reproduce
from jaxbandit.cli.run import run

app = typer.Typer(
    help="Bandits whose rewards come late or never.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(run)
app.command()(fit)
app.command()(allocate)
app.command()(reproduce)
app.command("list")(list_names)
