"""The `setup` command."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import AsJson
from readyup.supervisor.errors import ConfigError, UnavailableError

if TYPE_CHECKING:
    from readyup.providers.ssh.setup.run import SetupPlan


@command("setup")
def setup(
    invocation: Invocation,
    yes: Annotated[bool, typer.Option("-y", "--yes", help="Do not ask first.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the commands.")] = False,
    as_json: AsJson = False,
) -> int:
    """Install and start Docker on SSH hosts that lack it.

    It shows the commands, and asks before it runs them.
    """
    from readyup.cli.output import views
    from readyup.providers.ssh.setup.run import plan_setup, run_setup
    from readyup.supervisor.events import Note

    project = invocation.project()
    plans = plan_setup(project.ssh_destinations())
    for plan in plans:
        for line in _describe(plan):
            project.emit(Note(line))
    pending = [] if dry_run else [plan for plan in plans if plan.commands]
    if refused := [plan.destination.name for plan in pending if not plan.may_run]:
        raise UnavailableError(
            f"sudo is missing or needs a password on {', '.join(refused)}, so nothing was run. "
            "Run the commands above there yourself, or log in as root."
        )
    if pending and not yes:
        _confirm()
    invocation.catch_signals(repeat_message="Waiting for the command on the host to finish.")
    for plan in pending:
        run_setup(plan, project.emit, invocation.cancel)
        project.emit(Note(f"{plan.destination.name} is ready."))
    if as_json:
        hosts = [
            {"host": it.destination.name, "system": it.system, "commands": it.commands}
            for it in plans
        ]
        views.print_json({"changed": bool(pending), "hosts": hosts})
    return 0


def _describe(plan: SetupPlan) -> list[str]:
    host = f"{plan.destination.name} ({plan.system})"
    if not plan.commands:
        return [f"{host} is ready."]
    return [f"{host} needs:", *(f"  {it}" for it in plan.commands)]


def _confirm() -> None:
    if not sys.stdin.isatty():
        raise ConfigError("Nothing was run. Pass --yes to run these commands.")
    print("Run these commands? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise ConfigError("Nothing was run.")
