"""The `why` and `history` commands, which show past failures and revisions."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import AsJson


@command("why")
def why(
    invocation: Invocation,
    as_json: AsJson = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Show every saved report, not only the latest.")
    ] = False,
) -> int:
    """Show the latest failures with their logs, even if the containers are gone."""
    from readyup.cli.output import views

    project = invocation.project()
    reports = project.why(everything=everything)
    if as_json:
        whole = [asdict(report) for report in reports]
        failures = [failure for report in whole for failure in report["failures"]]
        views.print_json({"project": project.name, "failures": failures, "reports": whole})
    else:
        views.print_lines(views.reports(project.name, reports))
    return 0


@command("history")
def history(invocation: Invocation, as_json: AsJson = False) -> int:
    """List the project's revisions, with the outcome of each."""
    from readyup.cli.output import views

    project = invocation.project()
    current, entries = project.history()
    if as_json:
        revisions = [asdict(entry) for entry in entries]
        views.print_json({"project": project.name, "current": current, "revisions": revisions})
    else:
        views.print_lines(views.history(project.name, current, entries))
    return 0
