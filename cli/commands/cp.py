"""The `cp` command."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import AsJson
from readyup.supervisor.errors import ConfigError


@command("cp")
def copy(
    invocation: Invocation,
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="A local path, SERVICE:PATH, or - for a tar stream on stdin."
        ),
    ],
    destination: Annotated[
        str,
        typer.Argument(
            metavar="DESTINATION",
            help="A local path, SERVICE:PATH, or - for a tar stream on stdout.",
        ),
    ],
    slot: Annotated[
        int | None,
        typer.Option(
            "--slot",
            "--index",
            min=1,
            metavar="N",
            help="The replica to use.  [default: into all, or out of the first that runs]",
        ),
    ] = None,
    archive: Annotated[
        bool,
        typer.Option("-a", "--archive", help="Make the container's user the owner of the files."),
    ] = False,
    follow: Annotated[
        bool,
        typer.Option("-L", "--follow-link", help="Follow the source if it is a symbolic link."),
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Copy files to or from a service's containers."""
    import json
    from dataclasses import asdict

    from readyup.cli.output.pipes import interruptible
    from readyup.cli.output.render import write
    from readyup.supervisor.events import SCHEMA
    from readyup.supervisor.operations.copying import Copier
    from readyup.supervisor.util.text import one_line

    (sender, source), (receiver, destination) = _split(source), _split(destination)
    if bool(sender) == bool(receiver):
        raise ConfigError(
            "Write exactly one side as SERVICE:PATH, as in `readyup cp api:/app/out.csv .`. If a "
            "local path contains a colon, start it with `./`."
        )
    if sender and destination == "-" and (as_json or sys.stdout.isatty()):
        raise ConfigError("`-` writes a tar archive to stdout; redirect it, and leave out --json.")
    if receiver and source == "-" and sys.stdin.isatty():
        raise ConfigError(
            "`-` reads a tar archive from stdin; redirect stdin from a file or a pipe."
        )
    invocation.catch_signals()
    project = invocation.project()
    copier = Copier(project.backend, project.context, sender or receiver, slot)
    if receiver and source == "-":
        stdin = interruptible(sys.stdin.fileno(), invocation.cancel)
        copied = copier.send_archive(stdin, destination, as_user=archive)
    elif receiver:
        copied = copier.send_path(source, destination, as_user=archive, follow=follow)
    elif destination == "-":
        stdout = interruptible(sys.stdout.fileno(), invocation.cancel)
        copied = [copier.fetch_archive(source, stdout, follow=follow)]
    else:
        copied = [copier.fetch_path(source, destination, follow=follow)]
    if as_json:
        write(sys.stdout, [json.dumps({"schema": SCHEMA, "copies": list(map(asdict, copied))})])
        return 0
    for it in copied:
        if sender:
            origin = f"{it.replica}:{it.source}"
            target = "stdout" if destination == "-" else it.destination
        else:
            origin = "stdin" if source == "-" else it.source
            target = f"{it.replica}:{it.destination}"
        write(sys.stderr, [one_line(f"Copied {origin} to {target}")])
    return 0


def _split(argument: str) -> tuple[str, str]:
    """Return the service, which is empty for a local path, and the path."""
    service, colon, path = argument.partition(":")
    if not colon or not service or service.startswith(".") or "/" in service:
        service, path = "", argument
    if not path:
        raise ConfigError(f"{argument!r} has no path; write SERVICE:PATH or a local path.")
    return service, path
