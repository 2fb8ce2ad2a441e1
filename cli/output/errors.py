"""Describes the error that ends a command, for people and as JSON."""

from __future__ import annotations

import errno
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from readyup.cli.arguments import UsageError
from readyup.supervisor import errors

# The values of `error_kind`. The first class that matches counts.
KINDS: dict[type[Exception], str] = {
    UsageError: "usage",
    errors.ProtectedError: "protected",
    errors.OwnershipError: "ownership",
    errors.ConfigError: "config",
    errors.SecretError: "secret",
    errors.LockedError: "locked",
    errors.LedgerError: "ledger",
    errors.UnavailableError: "unavailable",
    errors.Interrupted: "interrupted",
    errors.IncompleteError: "incomplete",
    errors.RefusedError: "refused",
    errors.TaskTimeoutError: "timeout",
    errors.ReadyupError: "failed",
    Exception: "internal",
}


@dataclass(frozen=True)
class CommandError:
    """An error whose texts are masked."""

    text: str
    exit_code: int
    kind: str = "failed"
    problems: list[errors.Problem] = field(default_factory=list)

    def fields(self) -> dict[str, Any]:
        """Return the fields that every error has in JSON."""
        first = next((it for it in self.problems if it.file), errors.Problem(""))
        return {
            "error": self.text,
            "error_kind": self.kind,
            "exit_code": self.exit_code,
            "file": first.file,
            "line": first.line,
            "problems": [it._asdict() for it in self.problems],
        }


def command_error(error: Exception, mask: Callable[[str], str] = str) -> CommandError:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return CommandError(mask(f"A write on this machine failed: {error.strerror}."), 1)
    kind = next(name for cls, name in KINDS.items() if isinstance(error, cls))
    if not isinstance(error, errors.ReadyupError):
        return CommandError(
            mask(f"{errors.describe_error(error)}. Run with --debug to see the traceback."), 1, kind
        )
    problems = error.problems if isinstance(error, errors.ConfigError) else ()
    masked = [it._replace(message=mask(it.message)) for it in problems]
    return CommandError(mask(str(error)), error.exit_code, kind, masked)
