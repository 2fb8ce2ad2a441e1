"""The errors that readyup reports to the user. Each has the exit code of the command line."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from readyup.supervisor.events import Verdict
    from readyup.supervisor.tasks.record import TaskInfo

# Messages use this constant, so that a command that has recovered an earlier one can correct it.
NOTHING_TOUCHED = "Nothing was touched."


class ReadyupError(Exception):
    """The base of every error that readyup raises; its text names the cause and the remedy."""

    exit_code = 1


class Problem(NamedTuple):
    """One error in a file, with its place where that is known."""

    message: str
    file: str | None = None
    line: int | None = None


class ConfigError(ReadyupError):
    """The Compose file or the arguments are invalid. Nothing was changed."""

    exit_code = 2
    problems: Sequence[Problem] = ()


class OwnershipError(ConfigError):
    """The deployed project belongs to another target or another folder."""


class ProtectedError(OwnershipError):
    """The project is protected, and its removal was not confirmed."""


class UnavailableError(ReadyupError):
    """The engine, the store, the ledger or the lock is unavailable."""

    exit_code = 3


class SecretError(UnavailableError):
    """The value of a secret reference could not be fetched. Nothing was changed."""


class LockedError(UnavailableError):
    """Another command is working on the project."""


class LedgerError(UnavailableError):
    """The ledger could not be read or written."""


class NotWrittenError(LedgerError):
    """A write to the ledger failed, and the file is known to be unchanged."""


class Interrupted(ReadyupError):
    """The command was interrupted. Anything that it had changed has been put back."""

    exit_code = 130

    def __init__(self, message: str = f"Interrupted. {NOTHING_TOUCHED}") -> None:
        super().__init__(message)


class RefusedError(ReadyupError):
    """The engine received a request and rejected it, or failed to carry it out."""


class GoneError(RefusedError):
    """The container, image, network or volume does not exist."""


class IncompleteError(ReadyupError):
    """Some things could not be removed or restored. The message lists them."""

    exit_code = 4


class CommitUnknownError(IncompleteError):
    """A deploy became ready, but it is unknown whether the ledger has recorded that."""


class ImageError(RefusedError):
    """A service's image could not be pulled or built. `log` is what the builder printed."""

    def __init__(self, service: str, cause: str, hint: str, log: Sequence[str] = ()) -> None:
        super().__init__(cause)
        self.service, self.hint, self.log = service, hint, list(log)


class DomainError(RefusedError):
    """A domain cannot be served over HTTPS."""

    def __init__(self, domain: str, cause: str, hint: str = "") -> None:
        super().__init__(f"{domain}: {cause}")
        self.domain, self.cause, self.hint = domain, cause, hint


class TaskError(ReadyupError):
    """A task failed or was cancelled. `task` is its record."""

    def __init__(self, task: TaskInfo) -> None:
        how = "was cancelled" if task.state == "cancelled" else "failed"
        super().__init__(f"The task {task.id} of {task.service} {how}: {task.error}")
        self.task = task

    def __reduce__(self) -> tuple[type[TaskError], tuple[TaskInfo]]:
        return type(self), (self.task,)


class TaskTimeoutError(ReadyupError, TimeoutError):
    """The wait for a task's result timed out. The task is not cancelled."""


class DeployError(ReadyupError):
    """Replicas did not become ready. The message quotes their logs."""

    def __init__(self, verdict: Verdict) -> None:
        # Failures with no log may have nothing but the same hint.
        distinct = dict.fromkeys(tuple(failure.quoted()) for failure in verdict.failures)
        quotes = [line for quote in distinct for line in quote]
        left = [] if verdict.teardown.complete else [verdict.teardown.summary]
        super().__init__("\n".join([verdict.summary, *quotes, *left]))
        self.verdict = verdict
        self.failures = verdict.failures
        self.teardown = verdict.teardown
        self.exit_code = 1 if verdict.teardown.complete else IncompleteError.exit_code

    def __reduce__(self) -> tuple[type[DeployError], tuple[Verdict]]:
        return type(self), (self.verdict,)


def describe_error(error: Exception) -> str:
    """Return an error's message. Anything but a `ReadyupError` is reported as an internal error."""
    if isinstance(error, ReadyupError):
        return str(error)
    return f"internal error: {type(error).__name__}: {error}"
