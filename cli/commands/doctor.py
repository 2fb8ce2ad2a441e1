"""The `doctor` command."""

from __future__ import annotations

from dataclasses import asdict

from readyup.cli.app import Invocation, command
from readyup.cli.options import AsJson


@command("doctor")
def doctor(invocation: Invocation, as_json: AsJson = False) -> int:
    """Check the engine, the file, images and ports, and name each remedy."""
    from readyup.cli.output import views

    findings = []
    for finding in invocation.project().doctor():
        findings.append(finding)
        if not as_json:
            views.print_lines(views.finding(finding))
    problems = {finding.subject for finding in findings if finding.level == "problem"}
    if as_json:
        views.print_json({"ok": not problems, "findings": [asdict(it) for it in findings]})
    return 3 if "engine" in problems else 2 if "file" in problems else 1 if problems else 0
