"""The part of a backend that `readyup doctor` calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from readyup.supervisor.model.revision import Revision


@dataclass(frozen=True)
class Finding:
    """The result of one check of `readyup doctor`."""

    subject: str
    level: Literal["ok", "warning", "problem"]
    text: str
    remedy: str = ""


# Checks the requirements for deploying the revision, and changes nothing. The argument is None if
# there is no Compose file.
Doctor = Callable[[Revision | None], Iterator[Finding]]
