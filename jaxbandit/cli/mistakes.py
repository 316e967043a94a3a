"""Turns a user's mistake into a short message."""

import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

import jaxbandit as jb
from jaxbandit.cli import compile_cache


@contextmanager
def mistakes_as_messages(*, arguments_are_options: bool = False) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _show(str(message))
            yield
    except (jb.SettingError, jb.RunError, OSError) as error:
        message = _with_options(str(error)) if arguments_are_options else error
        typer.echo(f"Error: {message}", err=True)
        raise typer.Exit(2) from error


def _show(warning: str) -> None:
    if not compile_cache.mended(warning):
        typer.echo(f"Warning: {warning}", err=True)


def _with_options(message: str) -> str:
    """The library names Python's arguments: `date_order='dmy'` becomes --date-order dmy."""

    def option(match: re.Match) -> str:
        return f"--{match[1].replace('_', '-')} {match[2] or ''}".strip()

    return re.sub(r"`([a-z_]+)(?:='?(\w+)'?)?`", option, message)


def require_writable(folder: Path) -> None:
    """Fail now, not after the run, and leave no empty folder behind."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise jb.SettingError(f"cannot write to {folder}: {error.strerror}") from error
