"""What the commands that deploy and wait have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from readyup.cli.app import Invocation
    from readyup.project import Project
    from readyup.supervisor.operations.transaction import Options

# A signal before the commit point starts an undo. After it, the deploy is finished.
_STILL_WORKING = (
    "Still undoing or finishing the change. If you kill readyup with SIGKILL, the next command "
    "completes the work."
)


def set_up_deploy(
    invocation: Invocation,
    verbose: bool,
    as_json: bool,
    timeout: str | None,
    lock_wait: str,
    keep: bool = False,
) -> tuple[Project, float | None, Options]:
    """Catch signals, and return the project, the timeout and the options for a deploy."""
    invocation.catch_signals(repeat_message=_STILL_WORKING)
    from readyup.cli.output.deploy_renderer import renderer_for_deploy
    from readyup.project import duration, timeout_of
    from readyup.supervisor.operations.transaction import Options

    renderer = renderer_for_deploy(verbose=verbose, as_json=as_json, timeline=True)
    project = invocation.project(renderer)
    return (
        project,
        timeout_of(timeout, "--timeout"),
        Options(keep, duration("--lock-wait", lock_wait)),
    )
