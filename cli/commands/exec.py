"""The `exec` command."""

from __future__ import annotations

from typing import Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import complete_service


@command("exec")
def execute(
    invocation: Invocation,
    service: Annotated[str, typer.Argument(metavar="SERVICE", autocompletion=complete_service)],
    words: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    slot: Annotated[int | None, typer.Option(help="By default, the first that runs.")] = None,
    user: Annotated[str, typer.Option("-u", "--user", help="By default, the container's.")] = "",
    no_tty: Annotated[bool, typer.Option("-T", "--no-tty", help="Allocate no terminal.")] = False,
) -> int:
    """Run a command in a replica, and return its exit code."""
    from readyup.cli.output.terminal import interactive, relay_io

    project = invocation.project()
    replica, tty = project.replica(service, slot), interactive() and not no_tty
    return relay_io(project.backend.containers.attach(replica, words, tty=tty, user=user), tty=tty)
