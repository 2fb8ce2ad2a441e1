"""The `status` and `ls` commands, which show what is running."""

from __future__ import annotations

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import AsJson, Services
from readyup.supervisor.errors import ConfigError

_WATCH_INTERVAL = 1.0


@command("status")
def status(
    invocation: Invocation,
    services: Services = None,
    as_json: AsJson = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep checking until interrupted.")
    ] = False,
    ids: Annotated[
        bool,
        typer.Option(
            "-q", "--quiet", help="Only list the ids of the running containers, and exit 0."
        ),
    ] = False,
    names: Annotated[
        bool,
        typer.Option("--services", help="Only list the names of the running services, and exit 0."),
    ] = False,
    everything: Annotated[
        bool,
        typer.Option("-a", "--all", help="With -q or --services, also list what does not run."),
    ] = False,
) -> int:
    """Show whether each replica is ready.

    It runs every probe once, and exits 0 if the whole project is ready, or else 1.
    """
    from readyup.cli.output import views

    if (ids or names) and (as_json or watch):
        raise ConfigError(
            "-q and --services print a plain list, once; leave out --json and --watch."
        )
    project = invocation.project()
    if ids or names:
        found_replicas = project.replicas(services or (), only_running=not everything)
        views.print_lines(dict.fromkeys(it.id if ids else it.service for it in found_replicas))
        return 0
    if watch:
        invocation.catch_signals()
    shown, usage = None, None
    while True:
        found = project.status(services or ())
        redraw = watch and sys.stdout.isatty() and not as_json
        if redraw and usage is None:
            from readyup.cli.output.usage import UsageColumns

            usage = UsageColumns(project.stats, invocation.cancel)
        if redraw or views.without_times(found) != shown:
            shown = views.without_times(found)
            if as_json:
                views.print_json(found.to_json())
            else:
                views.print_lines(views.status(found, usage), clear=redraw)
        if not watch or invocation.cancel.wait(_WATCH_INTERVAL):
            return 0 if found.ready else 1


@command("ls")
def ls(invocation: Invocation, as_json: AsJson = False) -> int:
    """List the projects that this machine knows."""
    from readyup.cli.output import views
    from readyup.providers.local.projects import known_projects

    project = invocation.project()
    known = known_projects(project.emit)
    if as_json:
        views.print_json({"projects": [asdict(it) for it in known]})
    else:
        views.print_lines(views.projects(known))
    return 0
