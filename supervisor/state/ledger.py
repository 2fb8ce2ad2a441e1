"""The ledger: a project's revisions, its work in progress and its failure reports."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from readyup.supervisor.errors import LedgerError
from readyup.supervisor.events import Failure, timestamp
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json
from readyup.supervisor.state import codec, file_format
from readyup.supervisor.state.daemon_notes import merged_notes
from readyup.supervisor.state.reports import FailureReport, Source
from readyup.supervisor.state.schedules import is_schedule_file
from readyup.supervisor.state.storage import PARTIAL, StateStorage, read_copies
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger, ignoring

T = TypeVar("T")

log = get_logger(__name__)

_MAX_REPORTS = 20
# Per report. Each failure's log is at most 64 KiB.
_MAX_FAILURES = 20

STATE_FILE = "ledger.json"
DAEMON_FILE = "daemon.json"


class DamagedLedgerError(LedgerError):
    """A ledger file is missing or damaged. `problem` is the message without the remedy."""

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(f"{problem} {remedy}".strip())
        self.problem = problem


class NewerLedgerError(LedgerError):
    """A later release wrote this ledger."""


class Ledger:
    """Reads and writes one project's ledger files.

    Reading needs no lock. Writing the state needs the project's lock.
    """

    def __init__(self, storage: StateStorage) -> None:
        self.storage = storage
        self._report_lock = clock.lock()

    def load(self) -> LedgerState:
        return self._read(STATE_FILE, codec.decode_state) or LedgerState()

    def save(self, state: LedgerState) -> LedgerState:
        state = replace(state, counter=state.counter + 1)
        self._write(STATE_FILE, codec.encode_state(state))
        return state

    def revision(self, number: int) -> Revision:
        name = f"revision-{number}.json"
        if spec := self._read(name, codec.decode_revision):
            return spec
        raise DamagedLedgerError(f"{self.storage.where(name)} is missing.", self._remedy)

    def current(self, state: LedgerState) -> Revision | None:
        return self.revision(state.current) if state.current else None

    def save_revision(self, number: int, spec: Revision) -> None:
        self._write(f"revision-{number}.json", codec.encode_revision(spec))

    def amend_revision(self, number: int, spec: Revision) -> None:
        """Overwrite a revision, preserving any fields that a later release added to it."""
        name = f"revision-{number}.json"
        self._write(name, codec.encode_revision(spec, self._read(name, dict)))

    def digests(self, revisions: Iterable[int] | None = None) -> set[str]:
        """Return the service digests of these revisions, or of all. Damaged ones are skipped."""
        found: set[str] = set()
        names = (
            self.storage.names() if revisions is None else (f"revision-{n}.json" for n in revisions)
        )
        for name in names:
            with ignoring(DamagedLedgerError):
                if name.startswith("revision-") and (it := self._read(name, codec.decode_revision)):
                    found |= {service.digest for service in it.services.values()}
        return found

    def prune(self, state: LedgerState) -> None:
        """Delete the revisions that the history does not list as deployed."""
        good = {f"revision-{e.revision}.json" for e in state.history if e.outcome == "deployed"}
        for name in self.storage.names():
            # The temporary files that a killed process left behind contain secrets too.
            abandoned = name.startswith((f"{PARTIAL}revision-", f"{PARTIAL}{STATE_FILE}"))
            if abandoned or (name.startswith("revision-") and name not in good):
                self._delete(name)

    def clear(self, remaining: LedgerState | None = None) -> None:
        """Delete the project's state and revisions, and so its secrets. Reports are kept.

        If a state is given, it is saved in place of the deleted one.
        """
        if remaining is None:
            self._delete(STATE_FILE)
        else:
            self.save(remaining)
        self._delete(DAEMON_FILE)
        for name in filter(is_schedule_file, self.storage.names()):
            self._delete(name)
        self.prune(LedgerState())

    def save_report(
        self, source: Source, revision: int | None, summary: str, failures: list[Failure]
    ) -> None:
        report = FailureReport(timestamp(), source, revision, summary, failures[:_MAX_FAILURES])
        with self._report_lock:
            subject = source if source == "deploy" else failures[0].service
            subject_hash = hashlib.sha256(subject.encode()).hexdigest()[:8]
            self._write(
                f"report-{int(clock.now() * 1e9):020}-{subject_hash}.json",
                codec.encode_report(report),
            )
            names = self._report_names()
            while len(names) > _MAX_REPORTS:
                # Delete the oldest report of the subject that has the most reports, so that one
                # crash loop does not evict the reports about anything else.
                counts = Counter(name.rpartition("-")[2] for name in names)
                evicted = max(reversed(names), key=lambda name: counts[name.rpartition("-")[2]])
                names.remove(evicted)
                self._delete(evicted)

    def reports(self, warn: Callable[[str], None]) -> list[FailureReport]:
        """Return the reports that can be read, the latest first."""
        found = []
        for name in self._report_names():
            try:
                found.append(self._read(name, codec.decode_report))
            except NewerLedgerError:
                raise
            except LedgerError:
                warn(f"{self.storage.where(name)} is damaged, and is ignored")
        return list(filter(None, found))

    def daemon_notes(self) -> Json:
        """Return the daemon's saved state, or {} if it is unreadable. The daemon can rebuild it."""
        copies: list[Json] = []
        with ignoring(LedgerError):
            for _, raw in sorted(read_copies(self.storage, DAEMON_FILE).items()):
                with ignoring(LedgerError):
                    copies.append(self._decode(DAEMON_FILE, raw, dict))
        return merged_notes(copies)

    def save_daemon_notes(self, notes: Json) -> None:
        self._write(DAEMON_FILE, notes)

    def _report_names(self) -> list[str]:
        return sorted((n for n in self.storage.names() if n.startswith("report-")), reverse=True)

    @property
    def _remedy(self) -> str:
        return (
            f"Restore it from a backup, or delete {self.storage.where(STATE_FILE)}: "
            "the next `readyup deploy` then adopts what is running."
        )

    def _write(self, name: str, data: Json) -> None:
        log.debug("writing %s", name)
        self.storage.write(name, file_format.pack(data))

    def _delete(self, name: str) -> None:
        log.debug("deleting %s", name)
        self.storage.delete(name)

    def _read(self, name: str, decode: Callable[[Any], T]) -> T | None:
        raw = self.storage.read(name)
        return None if raw is None else self._decode(name, raw, decode)

    def _decode(self, name: str, raw: bytes, decode: Callable[[Any], T]) -> T:
        try:
            return decode(file_format.unpack(raw))
        except file_format.NewerFormatError as error:
            raise NewerLedgerError(
                f"{self.storage.where(name)} has {error}. The file was not changed; upgrade "
                "readyup."
            ) from error
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            why = f"the key {error} is missing" if isinstance(error, KeyError) else error
            problem = f"The ledger file {self.storage.where(name)} is damaged ({why})."
            raise DamagedLedgerError(problem, self._remedy) from error
