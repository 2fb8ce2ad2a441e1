"""The `pull` command."""

from __future__ import annotations

from typing import Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import AsJson, Quiet, Services


@command("pull")
def pull(
    invocation: Invocation,
    services: Services = None,
    ignore_failures: Annotated[
        bool, typer.Option("--ignore-pull-failures", help="Only warn if an image cannot be pulled.")
    ] = False,
    ignore_buildable: Annotated[
        bool, typer.Option("--ignore-buildable", help="Skip the images that the file builds.")
    ] = False,
    include_deps: Annotated[
        bool,
        typer.Option("--include-deps", help="Also pull the images of the services' dependencies."),
    ] = False,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> int:
    """Pull the services' images, without changing any container."""
    invocation.catch_signals()
    from readyup.cli.output.images import QuietRenderer, report
    from readyup.supervisor.operations.images import PullOptions

    project = invocation.project(QuietRenderer() if quiet else None)
    options = PullOptions(ignore_failures, ignore_buildable, include_deps)
    report(project, lambda: project.pull(services or (), options), as_json=as_json, with_log=True)
    return 0
