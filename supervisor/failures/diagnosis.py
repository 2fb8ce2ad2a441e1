"""The result of a diagnosis."""

from __future__ import annotations

from typing import NamedTuple

from readyup.supervisor.failures.context import FailureContext
from readyup.supervisor.failures.hints.finding import Finding
from readyup.supervisor.failures.log_errors.model import Location
from readyup.supervisor.failures.root_cause import RootCause
from readyup.supervisor.failures.rules.log import ERROR_MESSAGE, EXCEPTION
from readyup.supervisor.failures.rules.model import Rule
from readyup.supervisor.planner.observation import ExitKind


class Diagnosis(NamedTuple):
    """A failure's cause, a hint that may be empty, and the code of the rule that applied."""

    cause: str
    hint: str
    code: str
    kind: ExitKind = "unknown"
    location: Location | None = None
    # The index of the log line at which the cause starts.
    start: int | None = None


def from_rule(rule: Rule, context: FailureContext, cause: str = "", name: str = "") -> Diagnosis:
    cause = rule.cause.replace("{}", name) or cause
    return Diagnosis(cause, rule.advise(Finding(context, name, cause)), rule.code, rule.kind)


def from_log(root: RootCause, context: FailureContext, cause: str) -> Diagnosis:
    """Diagnose an error in the log. If it may not be the cause, there is no hint."""
    match = root.match
    if match is None:
        rule = EXCEPTION if root.has_trace else ERROR_MESSAGE
        return Diagnosis(cause, "", rule.code, location=root.location, start=root.start)
    hint, kind = "", match.rule.kind
    if match.is_certain and root.is_final:
        hint = match.rule.advise(Finding(context, match.name, root.text, root.lines))
    if kind == "permanent" and not (match.is_certain and root.is_final and root.is_last):
        kind = "unknown"
    return Diagnosis(cause, hint, match.rule.code, kind, root.location, root.start)
