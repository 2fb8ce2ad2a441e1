"""The `doctor` command."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import AsJson
from readyup.supervisor.errors import ConfigError


@command("doctor")
def doctor(
    invocation: Invocation,
    file: Annotated[
        str | None,
        typer.Argument(
            metavar="FILE",
            help="The file that --report writes, or - for stdout.",
            show_default=False,
        ),
    ] = None,
    as_json: AsJson = False,
    report: Annotated[
        bool,
        typer.Option("--report", help="Write a bug report to a text file, with secrets masked."),
    ] = False,
) -> int:
    """Look for problems that would stop a deploy, and say how to fix them.

    It checks the engine, the hosts, your rights on a cluster, the file, images and ports.
    """
    from readyup.cli.output import views

    if report:
        return _report(invocation, file, as_json)
    if file is not None:
        raise ConfigError("`doctor` takes a file only after --report. Pass a Compose file with -f.")
    findings = []
    for finding in invocation.project().doctor():
        findings.append(finding)
        if not as_json:
            views.print_lines(views.finding(finding))
    problems = {finding.subject for finding in findings if finding.level == "problem"}
    if as_json:
        views.print_json({"ok": not problems, "findings": [asdict(it) for it in findings]})
    return 3 if "engine" in problems else 2 if "file" in problems else 1 if problems else 0


def _report(invocation: Invocation, file: str | None, as_json: bool) -> int:
    import time

    from readyup.cli.output import bug_report, views

    if file == "-":
        if as_json:
            raise ConfigError("With --json, --report needs a file.")
        views.print_lines(bug_report.collect(invocation.project()).splitlines())
        return 0
    path = time.strftime("readyup-report-%Y%m%d-%H%M%S.txt") if file is None else file
    bug_report.write(path, lambda: bug_report.collect(invocation.project()))
    if as_json:
        views.print_json({"report": path})
    else:
        views.print_lines([f"Wrote {path}. Read it before you send it."])
    return 0
