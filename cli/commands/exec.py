"""The `exec` command."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import complete_service, set_variables


@command("exec")
def execute(
    invocation: Invocation,
    service: Annotated[
        str, typer.Argument(metavar="SERVICE", help="The service.", autocompletion=complete_service)
    ],
    words: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="The command and its arguments.")
    ],
    slot: Annotated[
        int | None,
        typer.Option(metavar="N", help="The replica to use.  [default: the first that runs]"),
    ] = None,
    user: Annotated[
        str,
        typer.Option(
            "-u", "--user", metavar="USER", help="The user to run as.  [default: the container's]"
        ),
    ] = "",
    no_tty: Annotated[
        bool, typer.Option("-T", "--no-tty", help="Do not allocate a terminal.")
    ] = False,
    variables: Annotated[
        list[str] | None,
        typer.Option(
            "-e",
            "--env",
            metavar="NAME[=VALUE]",
            help="Set a variable. A name alone takes your shell's value. Can be repeated.",
        ),
    ] = None,
    directory: Annotated[
        str,
        typer.Option(
            "-w",
            "--workdir",
            metavar="DIR",
            help="The folder to run in.  [default: the container's]",
        ),
    ] = "",
) -> int:
    """Run a command in a running replica, and exit with its code."""
    from readyup.cli.output.terminal import interactive, relay_io

    environment, project = set_variables("-e", variables or ()), invocation.project()
    replica, tty = project.replica(service, slot), interactive() and not no_tty
    # An installed provider may have been written before `attach` took these.
    extras: dict[str, Any] = {"environment": environment, "directory": directory}
    extras = {name: value for name, value in extras.items() if value}
    attached = project.backend.containers.attach(replica, words, tty=tty, user=user, **extras)
    return relay_io(attached, tty=tty)
