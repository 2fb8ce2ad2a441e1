"""Options and arguments that several commands share."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Annotated

import typer

from readyup.supervisor.errors import ConfigError, ReadyupError


def complete_service(ctx: typer.Context, incomplete: str) -> list[str]:
    from readyup.supervisor.compose import read_project

    files, env_files = ctx.params.get("files") or (), ctx.params.get("env_files") or ()
    target = ctx.params.get("target") or "local"
    try:
        document = read_project(files, env_files=env_files, target=target)
    except ReadyupError:
        # Not logged: shell completion runs no command, so the debug log is never on.
        return []
    names = {*document.model["services"], *document.inactive}
    return sorted(name for name in names if name.startswith(incomplete))


Services = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SERVICE",
        help="The services to act on.  [default: all]",
        autocompletion=complete_service,
        show_default=False,
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
Verbose = Annotated[bool, typer.Option("-v", "--verbose", help="Also show the containers' output.")]
Timeout = Annotated[
    str | None,
    typer.Option(
        "--timeout",
        metavar="DURATION",
        help="How long each replica may take to get ready.  [default: the file's, or 120s]",
    ),
]
LockWait = Annotated[
    str,
    typer.Option(
        "--lock-wait",
        metavar="DURATION",
        help="How long to wait if another command is working on the project.",
    ),
]
Replace = Annotated[
    bool,
    typer.Option(
        "--replace", help="Take over a project that belongs to another target, folder or ledger."
    ),
]
Adopt = Annotated[
    bool, typer.Option("--adopt", help="Take over the containers and volumes that Compose made.")
]
NoBuild = Annotated[
    bool, typer.Option("--no-build", help="Use the existing images, and build none.")
]
Quiet = Annotated[bool, typer.Option("-q", "--quiet", help="Print only warnings and errors.")]


def variables(flag: str, entries: Iterable[str]) -> dict[str, str | None]:
    """Parse NAME=VALUE. A NAME alone has its value in this environment, or else None."""
    found: dict[str, str | None] = {}
    for name, equals, value in (entry.partition("=") for entry in entries):
        if not name:
            raise ConfigError(f"{flag} needs a name, as in {flag} NAME=VALUE.")
        found[name] = value if equals else os.environ.get(name)
    return found


def set_variables(flag: str, entries: Iterable[str]) -> dict[str, str]:
    """Parse as `variables` does, and leave out the names that have no value."""
    return {name: value for name, value in variables(flag, entries).items() if value is not None}
