"""What a ledger holds: the project's state, its history and its failure reports."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from readyup.supervisor.events import Failure
from readyup.supervisor.model.intent import DownIntent, Intent, KeptIntent, RolloutIntent
from readyup.supervisor.model.owner import Owner
from readyup.supervisor.model.spec import Json
from readyup.supervisor.planner.data_warnings import Use

Source = Literal["deploy", "daemon"]

MOST_REVISIONS = 10
MOST_ENTRIES = 50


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
    owner: Owner | None = None
    # What the services wrote to when the project was taken down, until they are deployed again.
    mounts: list[Use] = field(default_factory=list)
    # The volumes that a revision has declared as external.
    external: list[str] = field(default_factory=list)
    # The id of the last deploy that was committed. The daemon labels what it makes with it.
    deploy: str = ""
    # The ids of the deploys that were begun with this ledger, the latest last.
    deploys: list[str] = field(default_factory=list)
    # The containers that this ledger has taken over, though none of those deploys made them.
    adopted: list[str] = field(default_factory=list)
    # The data that it was read from, which may have fields of a later release.
    stored: Json = field(default_factory=dict, compare=False, repr=False)

    @property
    def unfinished(self) -> RolloutIntent | None:
        """A deploy that was neither committed nor undone."""
        intent = self.intent.rollout if isinstance(self.intent, KeptIntent) else self.intent
        return intent if isinstance(intent, RolloutIntent) else None

    @property
    def is_suspended(self) -> bool:
        """Whether the current revision is not meant to run: a failure is kept, or it goes down."""
        return isinstance(self.intent, KeptIntent | DownIntent)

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
