"""The commands `stop` and `start`."""

from __future__ import annotations

from typing import Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.deploying import set_up_deploy
from readyup.cli.options import AsJson, LockWait, Services, Timeout, Verbose
from readyup.supervisor.errors import ProtectedError


@command("stop")
def stop(
    invocation: Invocation,
    services: Services = None,
    timeout: Annotated[
        str | None,
        typer.Option(
            "-t",
            "--timeout",
            metavar="DURATION",
            help="How long a replica may take to exit.  [default: its stop_grace_period]",
        ),
    ] = None,
    yes: Annotated[
        bool, typer.Option("-y", "--yes", help="Stop a protected project without asking.")
    ] = False,
    verbose: Verbose = False,
    as_json: AsJson = False,
    lock_wait: LockWait = "0s",
) -> int:
    """Stop services, or the whole project, and keep the containers."""
    invocation.catch_signals(
        repeat_message=(
            "Still stopping. If you kill readyup with SIGKILL, the next command finishes the stop."
        )
    )
    from readyup.cli.output.render import JsonRenderer, PlainRenderer
    from readyup.project import duration

    project = invocation.project(
        JsonRenderer(verbose=verbose, verdict=True) if as_json else PlainRenderer(verbose=verbose)
    )
    names, seconds = services or (), duration("--lock-wait", lock_wait)
    grace = None if timeout is None else duration("--timeout", timeout)
    try:
        verdict = project.stop(names, grace=grace, lock_wait=seconds, yes=yes)
    except ProtectedError:
        from readyup.cli.output.confirm import ask, can_ask

        question = f"{project.name} is protected. Type its name to stop {' '.join(names) or 'it'}: "
        if not can_ask() or ask(question, invocation.cancel) != project.name:
            raise
        verdict = project.stop(names, grace=grace, lock_wait=seconds, yes=True)
    return invocation.exit_code(verdict)


@command("start")
def start(
    invocation: Invocation,
    services: Services = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
    timeout: Timeout = None,
    lock_wait: LockWait = "0s",
) -> int:
    """Start stopped services, and wait until they are ready.

    Their dependencies are started too.
    """
    project, seconds, options = set_up_deploy(invocation, verbose, as_json, timeout, lock_wait)
    return invocation.exit_code(project.start(services or (), seconds, options))
