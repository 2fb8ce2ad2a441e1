"""The `watch` command."""

from __future__ import annotations

from typing import Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import AsJson, Services, Timeout


@command("watch")
def watch(
    invocation: Invocation,
    services: Services = None,
    no_up: Annotated[bool, typer.Option("--no-up", help="Do not deploy first.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Hide the services' output.")] = False,
    as_json: AsJson = False,
    timeout: Timeout = None,
) -> int:
    """Deploy, and then sync, restart or rebuild services as you edit their files."""
    invocation.catch_signals(repeat_message="Still finishing the last change.")
    from readyup.cli.output.render import JsonRenderer
    from readyup.cli.output.watch_renderer import WatchRenderer
    from readyup.project import timeout_of

    project = invocation.project(JsonRenderer() if as_json else WatchRenderer())
    seconds = timeout_of(timeout, "--timeout")
    project.watch(services or (), up=not no_up, quiet=quiet, timeout=seconds)
    return 0
