"""The ledger: a project's revisions, the work under way, and its failure reports."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from readyup.supervisor.errors import LedgerError
from readyup.supervisor.events import Failure, timestamp
from readyup.supervisor.model.records import Report, Source, State
from readyup.supervisor.model.spec import Json, Spec
from readyup.supervisor.state import codec
from readyup.supervisor.state.storage import PARTIAL, Shelf
from readyup.supervisor.util import clock

T = TypeVar("T")

MOST_REPORTS = 20
# Of one report. Each log is at most 64 KiB.
MOST_FAILURES = 20

STATE_FILE = "ledger.json"
_DAEMON = "daemon.json"


class DamagedLedgerError(LedgerError):
    """A file of the ledger is missing or cannot be understood. `problem` lacks the remedy."""

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(f"{problem} {remedy}".strip())
        self.problem = problem


class NewerLedgerError(LedgerError):
    """A later release wrote this ledger."""


class Ledger:
    """Reads may be made at any time. Writes to the state need the project's lock."""

    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self._reporting = clock.lock()

    def load(self) -> State:
        return self._read(STATE_FILE, codec.decode_state) or State()

    def save(self, state: State) -> State:
        state = replace(state, counter=state.counter + 1)
        self._write(STATE_FILE, codec.encode_state(state))
        return state

    def revision(self, number: int) -> Spec:
        name = f"revision-{number}.json"
        if spec := self._read(name, codec.decode_revision):
            return spec
        raise DamagedLedgerError(f"{self.shelf.where(name)} is missing.", self._remedy)

    def current(self, state: State) -> Spec | None:
        return self.revision(state.current) if state.current else None

    def save_revision(self, number: int, spec: Spec) -> None:
        self._write(f"revision-{number}.json", codec.encode_revision(spec))

    def amend_revision(self, number: int, spec: Spec) -> None:
        """Write a revision again, with the fields that a later release gave it."""
        name = f"revision-{number}.json"
        self._write(name, codec.encode_revision(spec, self._read(name, dict)))

    def digests(self, revisions: Iterable[int] | None = None) -> set[str]:
        """Those of the services in these revisions, or in all. A damaged one adds none."""
        found: set[str] = set()
        names = (
            self.shelf.names() if revisions is None else (f"revision-{n}.json" for n in revisions)
        )
        for name in names:
            with suppress(DamagedLedgerError):
                if name.startswith("revision-") and (it := self._read(name, codec.decode_revision)):
                    found |= {service.digest for service in it.services.values()}
        return found

    def prune(self, state: State) -> None:
        """Delete the revisions that the history no longer offers."""
        good = {f"revision-{e.revision}.json" for e in state.history if e.outcome == "deployed"}
        for name in self.shelf.names():
            # What a killed writer left of the state, or of a revision, holds secrets too.
            abandoned = name.startswith((f"{PARTIAL}revision-", f"{PARTIAL}{STATE_FILE}"))
            if abandoned or (name.startswith("revision-") and name not in good):
                self.shelf.delete(name)

    def clear(self, but: State | None = None) -> None:
        """Forget the project, and its secrets with it. Its reports stay, and so does `but`."""
        if but is None:
            self.shelf.delete(STATE_FILE)
        else:
            self.save(but)
        self.shelf.delete(_DAEMON)
        self.prune(State())

    def save_report(
        self, source: Source, revision: int | None, summary: str, failures: list[Failure]
    ) -> None:
        report = Report(timestamp(), source, revision, summary, failures[:MOST_FAILURES])
        with self._reporting:
            subject = source if source == "deploy" else failures[0].service
            mark = hashlib.sha256(subject.encode()).hexdigest()[:8]
            self._write(
                f"report-{int(clock.now() * 1e9):020}-{mark}.json", codec.encode_report(report)
            )
            names = self._report_names()
            while len(names) > MOST_REPORTS:
                # The subject with the most gives way, so that one crash loop evicts nothing else.
                sizes = Counter(name.rpartition("-")[2] for name in names)
                evicted = max(reversed(names), key=lambda name: sizes[name.rpartition("-")[2]])
                names.remove(evicted)
                self.shelf.delete(evicted)

    def reports(self, warn: Callable[[str], None]) -> list[Report]:
        """Return the reports that can be read, the latest first."""
        found = []
        for name in self._report_names():
            try:
                found.append(self._read(name, codec.decode_report))
            except NewerLedgerError:
                raise
            except LedgerError:
                warn(f"{self.shelf.where(name)} is damaged, and is left out")
        return list(filter(None, found))

    def daemon_notes(self) -> Json:
        """What the daemon remembers. It can all be learnt again, so damage is no error."""
        try:
            return self._read(_DAEMON, dict) or {}
        except LedgerError:
            return {}

    def save_daemon_notes(self, notes: Json) -> None:
        self._write(_DAEMON, notes)

    def _report_names(self) -> list[str]:
        return sorted((n for n in self.shelf.names() if n.startswith("report-")), reverse=True)

    @property
    def _remedy(self) -> str:
        return (
            f"Restore it from a backup, or delete {self.shelf.where(STATE_FILE)}: "
            "the next `readyup deploy` then adopts what is running."
        )

    def _write(self, name: str, data: Json) -> None:
        self.shelf.write(name, codec.pack(data))

    def _read(self, name: str, build: Callable[[Any], T]) -> T | None:
        raw = self.shelf.read(name)
        if raw is None:
            return None
        try:
            return build(codec.unpack(raw))
        except codec.NewerFormatError as error:
            raise NewerLedgerError(
                f"{self.shelf.where(name)} has {error}. It was left as it is; upgrade readyup."
            ) from error
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            why = f"it lacks {error}" if isinstance(error, KeyError) else error
            problem = f"The ledger file {self.shelf.where(name)} is damaged ({why})."
            raise DamagedLedgerError(problem, self._remedy) from error
