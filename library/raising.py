"""Turns a failed deploy into an exception, and masks the secrets in exceptions."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from readyup.project import Project
from readyup.supervisor.errors import DeployError, Interrupted, ReadyupError
from readyup.supervisor.events import Verdict

T = TypeVar("T")

__tracebackhide__ = True


def raise_unless_ok(verdict: Verdict) -> None:
    """Raise `Interrupted` or `DeployError` unless the deploy succeeded."""
    if verdict.interrupted and verdict.teardown.complete:
        raise Interrupted(f"{verdict.summary}. {verdict.teardown.summary}")
    if not verdict.ok:
        raise DeployError(verdict)


def call_with_masked_errors(project: Project, work: Callable[[], T]) -> T:
    """Call `work`, and mask the project's secrets in the message of an error that it raises."""
    try:
        return work()
    except ReadyupError as error:
        if len(error.args) == 1:
            error.args = (project.masker.mask(str(error)),)
        raise
