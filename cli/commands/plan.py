"""The `plan` command."""

from __future__ import annotations

from dataclasses import asdict

from readyup.cli.app import Invocation, command
from readyup.cli.options import Adopt, AsJson, NoBuild, Replace, Services


@command("plan")
def plan(
    invocation: Invocation,
    services: Services = None,
    as_json: AsJson = False,
    no_build: NoBuild = False,
    replace: Replace = False,
    adopt: Adopt = False,
) -> int:
    """Show what a deploy would change, and why."""
    from readyup.cli.output import views

    project = invocation.project()
    spec = project.read_spec(services or ())
    changes = project.plan(
        spec,
        partial=bool(services),
        build=not no_build,
        take_over=replace,
        adopt=adopt,
        named=services or (),
    )
    if as_json:
        changed = [asdict(change) for change in changes if change.action != "keep"]
        kept = [change.service for change in changes if change.action == "keep"]
        warnings = [text for it in changes if it.action == "keep" for text in it.reasons]
        views.print_json(
            {"project": project.name, "changes": changed, "unchanged": kept, "warnings": warnings}
        )
    else:
        views.print_lines(views.plan(project.name, changes))
    return 0
