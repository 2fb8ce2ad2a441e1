"""The `prune` command."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import AsJson, LockWait


@command("prune")
def prune(
    invocation: Invocation,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what would be removed.")
    ] = False,
    as_json: AsJson = False,
    lock_wait: LockWait = "0s",
) -> int:
    """Remove old images and copied files that no kept revision needs.

    Only what readyup itself built, pulled or sent is removed.
    """
    from readyup.cli.output import views
    from readyup.project import duration

    project = invocation.project()
    result = project.prune(dry_run=dry_run, lock_wait=duration("--lock-wait", lock_wait))
    if as_json:
        views.print_json({"project": project.name, "dry_run": dry_run, **asdict(result)})
    else:
        views.print_lines(views.pruned(result, dry_run=dry_run))
    return 4 if result.problems else 0
