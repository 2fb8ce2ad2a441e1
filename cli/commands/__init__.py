"""Assembles the command line. Each command imports what it uses only when it runs."""

from __future__ import annotations

from typing import Annotated

import typer

from readyup.cli import looking
from readyup.cli.app import app
from readyup.cli.commands import daemon as serving
from readyup.cli.commands import deploy as changing
from readyup.cli.commands import tasks
from readyup.cli.commands import test as testing

__all__ = ["app", "changing", "looking", "serving", "tasks", "testing"]


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"readyup {version('readyup')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass
