"""The commands that only look."""

from __future__ import annotations

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from readyup.cli.app import Run, command
from readyup.cli.options import AsJson, NoBuild, Replace, Services

_WATCH_EVERY = 1.0


@command("plan")
def plan(
    run: Run,
    services: Services = None,
    as_json: AsJson = False,
    no_build: NoBuild = False,
    replace: Replace = False,
) -> int:
    """Show what deploy would change, and why."""
    from readyup.cli.output import views

    project = run.project()
    spec = project.wanted(services or ())
    changes = project.plan(spec, partial=bool(services), build=not no_build, take_over=replace)
    if as_json:
        changed = [asdict(change) for change in changes if change.action != "keep"]
        kept = [change.service for change in changes if change.action == "keep"]
        views.print_json({"project": project.name, "changes": changed, "unchanged": kept})
    else:
        views.print_lines(views.plan(project.name, changes))
    return 0


@command("status")
def status(
    run: Run,
    as_json: AsJson = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep looking until interrupted.")] = False,
) -> int:
    """Probe every replica. Exit 0 if all is ready, else 1."""
    from readyup.cli.output import views

    project = run.project()
    if watch:
        run.catch_signals()
    shown = None
    while True:
        found = project.status()
        redraw = watch and sys.stdout.isatty() and not as_json
        if redraw or views.without_times(found) != shown:
            shown = views.without_times(found)
            if as_json:
                views.print_json(found.to_json())
            else:
                views.print_lines(views.status(found), clear=redraw)
        if not watch or run.cancel.wait(_WATCH_EVERY):
            return 0 if found.ready else 1


@command("ls")
def ls(run: Run, as_json: AsJson = False) -> int:
    """List every known project."""
    from readyup.cli.output import views
    from readyup.listing import known_projects

    project = run.project()
    known = known_projects(project.emit)
    if as_json:
        views.print_json({"projects": [asdict(it) for it in known]})
    else:
        views.print_lines(views.projects(known))
    return 0


@command("logs")
def logs(
    run: Run,
    services: Services = None,
    follow: Annotated[bool, typer.Option("--follow", help="Keep printing new lines.")] = False,
    tail: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Only each replica's last N lines.")
    ] = None,
) -> int:
    """Print containers' output."""
    from readyup.cli.output.render import Logs

    run.project(Logs(run.cancel)).logs(services or (), tail=tail, follow=follow)
    return 0


@command("why")
def why(
    run: Run,
    as_json: AsJson = False,
    everything: Annotated[bool, typer.Option("--all", help="Every report that is kept.")] = False,
) -> int:
    """Show the latest failures with their logs, after the containers are gone."""
    from readyup.cli.output import views

    project = run.project()
    reports = project.why(everything=everything)
    if as_json:
        whole = [asdict(report) for report in reports]
        failures = [failure for report in whole for failure in report["failures"]]
        views.print_json({"project": project.name, "failures": failures, "reports": whole})
    else:
        views.print_lines(views.reports(project.name, reports))
    return 0


@command("history")
def history(run: Run, as_json: AsJson = False) -> int:
    """List past revisions."""
    from readyup.cli.output import views

    project = run.project()
    current, entries = project.history()
    if as_json:
        revisions = [asdict(entry) for entry in entries]
        views.print_json({"project": project.name, "current": current, "revisions": revisions})
    else:
        views.print_lines(views.history(project.name, current, entries))
    return 0


@command("config")
def config(
    run: Run,
    as_json: AsJson = False,
    show_secrets: Annotated[bool, typer.Option("--show-secrets", help="Mask nothing.")] = False,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the JSON Schema of x-readyup instead.")
    ] = False,
    manifests: Annotated[
        bool, typer.Option("--manifests", help="Print the Kubernetes objects instead.")
    ] = False,
) -> int:
    """Print the resolved file. Needs no engine."""
    import json

    from readyup.supervisor.compose import render_config, settings_schema

    if schema:
        text = json.dumps(settings_schema(), indent=2)
    elif manifests:
        import yaml

        objects = run.project().manifests(show_secrets=show_secrets)
        # Through JSON, so that no object is written as a reference to another.
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}, indent=2)
        text = text if as_json else yaml.safe_dump_all(json.loads(text)["items"], sort_keys=False)
    else:
        text = render_config(run.project().config(show_secrets=show_secrets), as_json=as_json)
    sys.stdout.buffer.write(text.removesuffix("\n").encode(errors="surrogateescape") + b"\n")
    return 0


@command("doctor")
def doctor(run: Run, as_json: AsJson = False) -> int:
    """Check the engine, the file, images and ports, and name each remedy."""
    from readyup.cli.output import views
    from readyup.doctor import doctor

    findings = []
    for finding in doctor(run.project()):
        findings.append(finding)
        if not as_json:
            views.print_lines(views.finding(finding))
    problems = {finding.subject for finding in findings if finding.level == "problem"}
    if as_json:
        views.print_json({"ok": not problems, "findings": [asdict(it) for it in findings]})
    return 3 if "engine" in problems else 2 if "file" in problems else 1 if problems else 0
