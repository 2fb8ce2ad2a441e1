"""The `logs` command."""

from __future__ import annotations

from typing import Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import Services


@command("logs")
def logs(
    invocation: Invocation,
    services: Services = None,
    follow: Annotated[bool, typer.Option("--follow", help="Keep printing new lines.")] = False,
    tail: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Only each replica's last N lines.")
    ] = None,
) -> int:
    """Print containers' output."""
    from readyup.cli.output.render import ContainerLogRenderer

    invocation.project(ContainerLogRenderer(invocation.cancel)).logs(
        services or (), tail=tail, follow=follow
    )
    return 0
