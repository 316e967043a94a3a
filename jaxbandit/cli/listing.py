"""`jaxbandit list`."""

import json

import typer

from jaxbandit.cli.log_options import AsJson


def list_names(as_json: AsJson = False) -> None:
    """Show the agents, environments and delay laws, with their settings and defaults."""
    from jaxbandit.cli.specs import KINDS, usage_of

    listing = {
        f"{kind}s": [
            {"name": name, "spec": usage_of(cls), "summary": (cls.__doc__ or "").partition("\n")[0]}
            for name, cls in classes.items()
        ]
        for kind, classes in KINDS.items()
    }
    if as_json:
        typer.echo(json.dumps(listing))
        return
    for kind, entries in listing.items():
        typer.secho(kind.capitalize(), bold=True)
        for entry in entries:
            typer.echo(f"  {typer.style(entry['spec'], fg='cyan')}\n      {entry['summary']}")
