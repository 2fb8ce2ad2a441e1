"""The `build` command."""

from __future__ import annotations

from typing import Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import AsJson, Quiet, Services, set_variables


@command("build")
def build(
    invocation: Invocation,
    services: Services = None,
    no_cache: Annotated[
        bool, typer.Option("--no-cache", help="Do not use the build cache.")
    ] = False,
    pull: Annotated[bool, typer.Option("--pull", help="Pull newer base images.")] = False,
    arguments: Annotated[
        list[str] | None,
        typer.Option(
            "--build-arg", metavar="NAME[=VALUE]", help="Set a build argument. Can be repeated."
        ),
    ] = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> int:
    """Build the services' images, without changing any container."""
    invocation.catch_signals()
    from readyup.cli.output.images import QuietRenderer, report
    from readyup.cli.output.render import PlainRenderer
    from readyup.supervisor.operations.images import BuildOptions

    project = invocation.project(QuietRenderer() if quiet else PlainRenderer(verbose=True))
    given = set_variables("--build-arg", arguments or ())
    options = BuildOptions(no_cache, pull, given)
    report(project, lambda: project.build(services or (), options), as_json=as_json, with_log=quiet)
    return 0
