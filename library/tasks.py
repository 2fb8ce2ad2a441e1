"""A project's tasks in the hands of a program, or of the command line."""

from __future__ import annotations

import heapq
import threading
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from readyup.project import Project, duration
from readyup.supervisor.errors import ConfigError, Interrupted, TaskError, TaskTimeoutError
from readyup.supervisor.events import Note
from readyup.supervisor.util.durations import format_duration

if TYPE_CHECKING:
    from readyup.supervisor.operations.task_client import Desk
    from readyup.supervisor.tasks.record import TaskInfo

__tracebackhide__ = True

LONGEST_WAIT = "24h"
MOST_LISTED = 100_000


class Tasks:
    """Contacts nothing until it is used."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._desk: Desk | None = None
        self._lock = threading.Lock()
        self._closed = False

    @property
    def desk(self) -> Desk:
        from readyup.supervisor.operations.task_client import Desk

        with self._lock:
            if self._closed:
                raise ConfigError(f"{self.project.name} is closed; use its tasks before that.")
            self._desk = self._desk or Desk(self.project.context)
            return self._desk

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._desk:
                self._desk.close()

    def submit(self, service: str, payload: object, id_: str | None) -> Task:
        chosen = self.desk.submit(service, payload, id_)
        if warning := self.desk.unattended(service):
            self.project.emit(Note(warning, "warning"))
        return Task(self, chosen, service, warning)

    def find(self, id_: str) -> Task:
        return Task(self, id_, self.desk.show(id_).service)

    def listed(
        self, service: str | None, states: Collection[str] | None, limit: int
    ) -> tuple[list[TaskInfo], bool]:
        """Return tasks in the order that `App.tasks` names, and whether there are more."""
        if not 0 < limit <= MOST_LISTED:
            raise ConfigError(f"limit: {limit} is not between 1 and {MOST_LISTED:,}.")
        # Which ended tasks failed is known only once they are read.
        found = self.desk.tasks(service, MOST_LISTED if states else limit + 1)
        chosen = heapq.nlargest(
            limit + 1, (t for t in found if not states or t.state in states), _rank
        )
        return chosen[:limit], len(chosen) > limit


def _rank(task: TaskInfo) -> tuple[int, str, list[int]]:
    urgency = 0 if task.done else 1 if task.state == "queued" else 2
    return urgency, task.ended or "", [-ord(digit) for digit in task.submitted or ""]


class Task:
    """A task that the store has accepted. Any thread may use it."""

    def __init__(self, tasks: Tasks, id: str, service: str, warning: str | None = None) -> None:
        self._tasks = tasks
        self.id, self.service = id, service
        # Why nothing would have run it when it was submitted, if that was so.
        self.warning = warning

    def __repr__(self) -> str:
        return f"<readyup.Task {self.id} of {self.service}>"

    def info(self) -> TaskInfo:
        """Return the task as it is now."""
        return self._tasks.desk.show(self.id, self.service)

    @property
    def state(self) -> str:
        return self.info().state

    def cancel(self, reason: str = "") -> TaskInfo:
        """Ask for its end, and return at once. A task that has ended stays as it is."""
        return self._tasks.desk.cancel(self.id, reason, self.service)

    def wait(self, timeout: float | str = LONGEST_WAIT) -> TaskInfo:
        """Return the task once it has ended, in whichever way."""
        seconds, desk = duration("timeout", timeout), self._tasks.desk
        cancel = self._tasks.project.cancel
        task = desk.wait(self.id, self.service, seconds, cancel)
        if task.done:
            return task
        if cancel.is_set():
            raise Interrupted(f"Interrupted. The task {self.id} goes on.")
        parts = [
            f"The task {self.id} of {self.service} is still {task.state} after "
            f"{format_duration(seconds)}, and goes on.",
            task.cause and f"Its last attempt failed: {task.cause}.",
            desk.unattended(self.service),
        ]
        raise TaskTimeoutError(" ".join(filter(None, parts)))

    def result(self, timeout: float | str = LONGEST_WAIT) -> Any:
        """Return what the handler returned. Raises `TaskError` or `TaskTimeoutError`."""
        task = self.wait(timeout)
        if task.state != "succeeded":
            raise TaskError(task)
        return task.result
