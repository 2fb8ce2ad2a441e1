"""Errors that need the operator. Each carries the exit code that the command line gives it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from readyup.supervisor.events import Verdict
    from readyup.supervisor.tasks.record import TaskInfo


class ReadyupError(Exception):
    """The base of every error that readyup raises; its text names the cause and the remedy."""

    exit_code = 1


class ConfigError(ReadyupError):
    """The file or the arguments are bad. Nothing was touched."""

    exit_code = 2


class OwnershipError(ConfigError):
    """The project here belongs to another target or another folder."""


class UnavailableError(ReadyupError):
    """The engine, the store, the ledger or the lock could not be had."""

    exit_code = 3


class LockedError(UnavailableError):
    """Another command is working on the project."""


class LedgerError(UnavailableError):
    """The ledger could not be read or written."""


class NotWrittenError(LedgerError):
    """A write to the ledger failed, and it is certain that the file is as it was."""


class Interrupted(ReadyupError):
    """The command was told to stop before it had touched anything."""

    exit_code = 130

    def __init__(self, message: str = "Interrupted. Nothing was touched.") -> None:
        super().__init__(message)


class RefusedError(ReadyupError):
    """The engine understood a request and would not, or could not, carry it out."""


class GoneError(RefusedError):
    """The container, image, network or volume does not exist."""


class IncompleteError(ReadyupError):
    """Not everything could be removed or put back; the text names what."""

    exit_code = 4


class UncommittedError(IncompleteError):
    """A deploy got ready, and it is unknown whether the ledger has recorded that."""


class ImageError(RefusedError):
    """A service's image could not be pulled or built. `log` is what the builder printed."""

    def __init__(self, service: str, cause: str, hint: str, log: Sequence[str] = ()) -> None:
        super().__init__(cause)
        self.service, self.hint, self.log = service, hint, list(log)


class TaskError(ReadyupError):
    """A task failed or was cancelled. `task` is its record."""

    def __init__(self, task: TaskInfo) -> None:
        how = "was cancelled" if task.state == "cancelled" else "failed"
        super().__init__(f"The task {task.id} of {task.service} {how}: {task.error}")
        self.task = task

    def __reduce__(self) -> tuple[type[TaskError], tuple[TaskInfo]]:
        return type(self), (self.task,)


class TaskTimeoutError(ReadyupError, TimeoutError):
    """The wait for a task's result is over. The task goes on."""


class DeployError(ReadyupError):
    """Replicas did not get ready. The text quotes their logs."""

    def __init__(self, verdict: Verdict) -> None:
        quotes = [line for failure in verdict.failures for line in failure.quoted()]
        left = [] if verdict.teardown.complete else [verdict.teardown.summary]
        super().__init__("\n".join([verdict.summary, *quotes, *left]))
        self.verdict = verdict
        self.failures = verdict.failures
        self.teardown = verdict.teardown
        self.exit_code = 1 if verdict.teardown.complete else IncompleteError.exit_code

    def __reduce__(self) -> tuple[type[DeployError], tuple[Verdict]]:
        return type(self), (self.verdict,)
