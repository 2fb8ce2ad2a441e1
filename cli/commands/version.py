"""The `version` command."""

from __future__ import annotations

from typing import Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import AsJson


@command("version")
def show_version(
    invocation: Invocation,
    short: Annotated[bool, typer.Option("--short", help="Print only the number.")] = False,
    as_json: AsJson = False,
) -> int:
    """Show readyup's version."""
    from importlib.metadata import version

    from readyup.cli.output import views

    number = version("readyup")
    if as_json:
        views.print_json({"version": number})
    else:
        views.print_lines([number if short else f"readyup {number}"])
    return 0
