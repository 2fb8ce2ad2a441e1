"""The context that every operation on a project receives."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.errors import LedgerError
from readyup.supervisor.events import Emit, Event, Failure, Note, Progress
from readyup.supervisor.model.owner import Caller
from readyup.supervisor.state.ledger import Ledger
from readyup.supervisor.state.reports import Source
from readyup.supervisor.state.targets import Target
from readyup.supervisor.util import clock
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import one_line

_MAX_TEXT_LENGTH = 2000


@dataclass(frozen=True)
class Context:
    """One command's project, ledger and output."""

    project: str
    containers: Containers
    ledger: Ledger
    emit: Emit = lambda event: None
    # Set when the command is interrupted.
    cancel: threading.Event = field(default_factory=clock.event)
    masker: Masker = field(default_factory=Masker)
    # Whether the containers' output is emitted as events.
    tail: bool = False
    caller: Caller = field(default_factory=Caller)
    # None for the local engine.
    target: Target | None = None
    # The probes that a Python program has given and no ledger can hold, by their entries' `key`.
    probe_functions: Mapping[str, Any] = field(default_factory=dict)
    # Whether a note says why a replica is not ready yet, well before its timeout.
    explains_slow_starts: bool = False

    def warn(self, text: str) -> None:
        self.emit_masked(Note(text, "warning"))

    def emit_masked(self, event: Event) -> None:
        """Emit an event whose text may quote a secret, such as a builder's output."""
        if isinstance(event, Note | Progress):
            event = replace(event, text=one_line(self.masker.mask(event.text), _MAX_TEXT_LENGTH))
        self.emit(event)

    def save_report(
        self, source: Source, revision: int | None, summary: str, failures: list[Failure]
    ) -> None:
        """Save a failure report, or warn. A full disk must not stop the cleanup that follows."""
        try:
            self.ledger.save_report(source, revision, summary, failures)
        except LedgerError as error:
            self.warn(f"The failure report was not saved. {error}")
