"""The exceptions that a handler raises, and those that the kit's client raises."""

from __future__ import annotations

from datetime import timedelta

from .protocol import delay_milliseconds


class Retry(Exception):
    """Ends this attempt, which counts as failed. The next one waits `after` seconds.

    Without `after`, it waits for the service's back-off. A time that is already past counts as 0.
    """

    def __init__(self, after: float | timedelta | None = None, reason: str = "") -> None:
        super().__init__(after, reason)
        if isinstance(after, timedelta):
            after = after.total_seconds()
        if isinstance(after, (int, float)):
            after = max(after, 0)
        try:
            self.after = None if after is None else delay_milliseconds(after, "after") / 1000
        except ValueError as error:
            hint = "; pass a reason as `Retry(reason=...)`" if isinstance(after, str) else ""
            raise ValueError(f"{error}{hint}") from None
        self.reason = reason

    def __str__(self) -> str:
        wait = "" if self.after is None else f" after {self.after:g}s"
        return self.reason or f"the handler asked for another attempt{wait}"


class Reject(Exception):
    """Fails the task, with no further attempt."""


class Cancelled(BaseException):
    """Raised by `task.call` when the task must stop. `except Exception` does not catch it."""


class CallError(Exception):
    """The other service's task failed or was cancelled, or it could not be submitted."""


class CallTimeoutError(CallError, TimeoutError):
    """The time to wait is over."""


class UnreachableError(CallTimeoutError):
    """The time to wait is over, and the store does not answer."""


class UnknownTaskError(CallError, LookupError):
    """This service has submitted no such task, or the store no longer keeps it."""


class NotJsonError(ValueError):
    """An event or a result cannot be encoded. Another attempt would give the same."""
