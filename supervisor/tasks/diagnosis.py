"""Diagnoses a task's error, in the same way as a replica's."""

from __future__ import annotations

from dataclasses import replace

from readyup.supervisor.failures.context import FailureContext
from readyup.supervisor.model.spec import Service, Spec
from readyup.supervisor.planner.condition import Condition
from readyup.supervisor.tasks.record import TaskInfo


def with_diagnosis(task: TaskInfo, spec: Spec) -> TaskInfo:
    """Return the task with the root cause of its error, and a hint."""
    if not task.error or task.state == "cancelled":
        return task
    from readyup.supervisor.failures.diagnose import diagnose

    first_line, *traceback = task.error.split("\n")
    service = spec.services.get(task.service) or Service(task.service)
    condition = Condition("failed", "reported", detail=first_line)
    found = diagnose(FailureContext(service, condition, log=traceback, spec=spec))
    file, line = found.location or (None, None)
    return replace(task, cause=found.cause, hint=found.hint, code=found.code, file=file, line=line)
