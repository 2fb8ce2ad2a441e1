"""What a hint is made from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from readyup.supervisor.failures.context import FailureContext


class Finding(NamedTuple):
    """An error that a rule has matched."""

    context: FailureContext
    # What the pattern's group matched, such as a module or a path.
    name: str = ""
    # The error in one line, and its lines in the log.
    text: str = ""
    lines: Sequence[str] = ()

    def mentions(self, *words: str) -> bool:
        """Whether the error or its stack trace has one of these lower-case words."""
        whole = "\n".join([self.text, *self.lines]).lower()
        return any(word in whole for word in words)
