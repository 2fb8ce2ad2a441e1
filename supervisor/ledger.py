"""The ledger: a project's revisions, the work under way, and its failure reports."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, TypeVar

from readyup.supervisor import clock
from readyup.supervisor.errors import LedgerError
from readyup.supervisor.events import Failure, timestamp
from readyup.supervisor.replica import Policy
from readyup.supervisor.shelf import PARTIAL, Shelf
from readyup.supervisor.spec import Json, Spec

T = TypeVar("T")
Source = Literal["deploy", "daemon"]

FORMAT = 1
MOST_REVISIONS = 10
MOST_ENTRIES = 50
MOST_REPORTS = 20
# Of one report. Each log is at most 64 KiB.
MOST_FAILURES = 20

STATE_FILE = "ledger.json"
_DAEMON = "daemon.json"


class NewerLedgerError(LedgerError):
    """A later release wrote this ledger."""


@dataclass(frozen=True)
class Entry:
    """One deploy in the history."""

    revision: int
    time: str
    command: str
    outcome: Literal["deployed", "failed", "interrupted"]
    by: str = ""
    changed: list[str] = field(default_factory=list)
    cause: str = ""


@dataclass(frozen=True)
class Serving:
    """A container that ran when a deploy began, and what putting it back takes."""

    id: str
    service: str
    slot: int
    container_name: str
    policy: Policy
    # It looked well, so an undo waits for it.
    awaited: bool
    # The deploy meant to stop it.
    leaving: bool


@dataclass(frozen=True)
class Intent:
    """Work under way, written before its first action.

    A `rollout` that is found unfinished is undone. A `finish` is past the point of no return, and
    a `down` is too. A `kept` one failed and was left for inspection.
    """

    phase: Literal["rollout", "kept", "finish", "down"]
    revision: int = 0
    # What existed before.
    serving: list[Serving] = field(default_factory=list)
    containers: list[str] = field(default_factory=list)
    resources: list[str] = field(default_factory=list)
    # The networks and volumes that the deploy is to make.
    makes: list[str] = field(default_factory=list)
    # For `finish`: the containers that stay, and the restart policies that they are to get.
    keep: list[str] = field(default_factory=list)
    policies: dict[str, Policy] = field(default_factory=dict)
    # For `down`: whether named volumes go too.
    volumes: bool = False


@dataclass(frozen=True)
class State:
    # Grows with every write, so that copies can be ordered.
    counter: int = 0
    # The last good revision. None before the first, and once the project is taken down.
    current: int | None = None
    history: list[Entry] = field(default_factory=list)
    intent: Intent | None = None
    password: str = ""
    # The run of each container that has been seen ready.
    proven: dict[str, str] = field(default_factory=dict)
    completed: list[str] = field(default_factory=list)

    @property
    def unfinished(self) -> Intent | None:
        """A deploy that was neither committed nor undone."""
        return self.intent if self.intent and self.intent.phase in ("rollout", "kept") else None

    @property
    def next_revision(self) -> int:
        return max((entry.revision for entry in self.history), default=0) + 1

    def with_entry(self, entry: Entry) -> State:
        """Add or update an entry. The good ones that can be returned to outlast the failed."""
        history = [*(e for e in self.history if e.revision != entry.revision), entry]
        good = [e for e in history if e.outcome == "deployed"][-MOST_REVISIONS:]
        other = [e for e in history if e.outcome != "deployed"][MOST_REVISIONS - MOST_ENTRIES :]
        return replace(self, history=sorted(good + other, key=lambda e: e.revision))


@dataclass(frozen=True)
class Report:
    """The failures of one deploy, or one that the daemon met."""

    time: str
    source: Source
    revision: int | None
    summary: str
    failures: list[Failure]


class Ledger:
    """Reads may be made at any time. Writes to the state need the project's lock."""

    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self._reporting = clock.lock()

    def load(self) -> State:
        return self._read(STATE_FILE, _state) or State()

    def save(self, state: State) -> State:
        state = replace(state, counter=state.counter + 1)
        self._write(STATE_FILE, asdict(state))
        return state

    def revision(self, number: int) -> Spec:
        name = f"revision-{number}.json"
        if spec := self._read(name, Spec.from_json):
            return spec
        raise LedgerError(f"{self.shelf.where(name)} is missing. {self._remedy}")

    def current(self, state: State) -> Spec | None:
        return self.revision(state.current) if state.current else None

    def save_revision(self, number: int, spec: Spec) -> None:
        self._write(f"revision-{number}.json", spec.to_json())

    def digests(self, state: State) -> set[str]:
        """Those of every service in a revision that can be returned to."""
        found: set[str] = set()
        for entry in state.history:
            with suppress(LedgerError):
                if entry.outcome == "deployed":
                    found |= {it.digest for it in self.revision(entry.revision).services.values()}
        return found

    def prune(self, state: State) -> None:
        """Delete the revisions that the history no longer offers."""
        good = {f"revision-{e.revision}.json" for e in state.history if e.outcome == "deployed"}
        for name in self.shelf.names():
            # What a killed writer left of the state, or of a revision, holds secrets too.
            abandoned = name.startswith((f"{PARTIAL}revision-", f"{PARTIAL}{STATE_FILE}"))
            if abandoned or (name.startswith("revision-") and name not in good):
                self.shelf.delete(name)

    def clear(self) -> None:
        """Forget the project, and its secrets with it. Its reports stay."""
        self.shelf.delete(STATE_FILE)
        self.shelf.delete(_DAEMON)
        self.prune(State())

    def save_report(
        self, source: Source, revision: int | None, summary: str, failures: list[Failure]
    ) -> None:
        report = Report(timestamp(), source, revision, summary, failures[:MOST_FAILURES])
        with self._reporting:
            subject = source if source == "deploy" else failures[0].service
            mark = hashlib.sha256(subject.encode()).hexdigest()[:8]
            self._write(f"report-{int(clock.now() * 1e9):020}-{mark}.json", asdict(report))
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
                found.append(self._read(name, _report))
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
        document = {"format": FORMAT, "checksum": _checksum(data), "data": data}
        self.shelf.write(name, json.dumps(document, indent=1).encode())

    def _read(self, name: str, build: Callable[[Any], T]) -> T | None:
        raw = self.shelf.read(name)
        if raw is None:
            return None
        try:
            document = json.loads(raw)
            if document["format"] > FORMAT:
                raise NewerLedgerError(
                    f"{self.shelf.where(name)} has ledger format {document['format']}, newer than "
                    f"this readyup's {FORMAT}. It was left as it is; upgrade readyup."
                )
            if not is_intact(document):
                raise ValueError("its checksum does not match")
            return build(document["data"])
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            why = f"it lacks {error}" if isinstance(error, KeyError) else error
            message = f"The ledger file {self.shelf.where(name)} is damaged ({why}). {self._remedy}"
            raise LedgerError(message) from error


def is_intact(document: Json) -> bool:
    return bool(document["checksum"] == _checksum(document["data"]))


def _checksum(data: Json) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def _state(data: Json) -> State:
    history = [Entry(**entry) for entry in data["history"]]
    return State(
        **{**data, "history": history, "intent": data["intent"] and _intent(data["intent"])}
    )


def _intent(data: Json) -> Intent:
    serving = [Serving(**{**it, "policy": Policy(*it["policy"])}) for it in data["serving"]]
    policies = {id_: Policy(*policy) for id_, policy in data["policies"].items()}
    return Intent(**{**data, "serving": serving, "policies": policies})


def _report(data: Json) -> Report:
    return Report(**{**data, "failures": [Failure(**failure) for failure in data["failures"]]})
