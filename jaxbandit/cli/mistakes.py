"""Turns a user's mistake into a short message."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

import jaxbandit as jb


@contextmanager
def mistakes_as_messages() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: typer.echo(f"Warning: {message}", err=True)
            yield
    except (jb.SettingError, jb.RunError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from error


def require_writable(folder: Path) -> None:
    """Fail now, not after the run, and leave no empty folder behind."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise jb.SettingError(f"cannot write to {folder}: {error.strerror}") from error
