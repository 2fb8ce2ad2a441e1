"""What a ledger holds: the project's state, its history and its failure reports."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from readyup.supervisor.model.intent import (
    DownIntent,
    FinishIntent,
    Intent,
    KeptIntent,
    RolloutIntent,
    StopIntent,
)
from readyup.supervisor.model.mounts import DataMount
from readyup.supervisor.model.owner import Owner, origin_labels
from readyup.supervisor.model.replica import SlotAddresses
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import KEPT_REVISIONS
from readyup.supervisor.model.spec import Json
from readyup.supervisor.model.stopped import NOTHING_STOPPED, Stopped
from readyup.supervisor.model.system import without_system

_MAX_OTHER_ENTRIES = 40
# The command of the history entries that `watch` writes.
WATCH = "watch"


@dataclass(frozen=True)
class ImageVersion:
    """The name of a service's image, and the id that it had in a revision."""

    name: str
    id: str


def images_of(spec: Revision) -> dict[str, ImageVersion]:
    return {name: ImageVersion(it.image.name, it.image.id) for name, it in spec.services.items()}


@dataclass(frozen=True)
class HistoryEntry:
    """One deploy in the history."""

    revision: int
    time: str
    command: str
    outcome: Literal["deployed", "failed", "interrupted"]
    by: str = ""
    changed: list[str] = field(default_factory=list)
    cause: str = ""
    # The git commit of the project's folder, and whether the work tree differed from it, if known.
    commit: str = ""
    dirty: bool | None = None
    # By service. An earlier release recorded none.
    images: dict[str, ImageVersion] = field(default_factory=dict)

    @property
    def epoch(self) -> float:
        return datetime.fromisoformat(self.time).timestamp()


@dataclass(frozen=True)
class LedgerState:
    """A project's recorded state: its current revision, its history and any work in progress."""

    # Incremented by every write, so that the newest of several copies can be found.
    counter: int = 0
    # The last good revision. None before the first, and once the project is taken down.
    current: int | None = None
    history: list[HistoryEntry] = field(default_factory=list)
    intent: Intent | None = None
    # The store's password.
    password: str = ""
    # By container id, the run that has been seen ready.
    proven: dict[str, str] = field(default_factory=dict)
    # One mark for each job that has completed, so that it is not run again.
    completed: list[str] = field(default_factory=list)
    owner: Owner | None = None
    # The services' data mounts when the project was taken down. Kept until they are redeployed.
    mounts: list[DataMount] = field(default_factory=list)
    # The volumes that a revision has declared as external.
    external: list[str] = field(default_factory=list)
    # The id of the last committed deploy. The daemon puts it on what it creates, as a label.
    deploy: str = ""
    # The ids of the deploys that were started with this ledger, oldest first.
    deploys: list[str] = field(default_factory=list)
    # The containers that this ledger has adopted, which none of those deploys created.
    adopted: list[str] = field(default_factory=list)
    # By `service:target`, the fingerprint of the bind-mounted files that the service started with.
    mounted_files: dict[str, str] = field(default_factory=dict)
    # The slots' addresses at the last commit. The engine forgets those of a container that dies.
    addresses: SlotAddresses = field(default_factory=dict)
    # The jobs that a deploy of only some services should have run again.
    pending_jobs: list[str] = field(default_factory=list)
    # The containers that `watch` has synced files into, and that so differ from their revision.
    synced: list[str] = field(default_factory=list)
    # The flags of the daemon that each host is to run, or None if it is not installed.
    daemon: list[str] | None = None
    stopped: Stopped = NOTHING_STOPPED
    # The JSON that this state was decoded from, which may have fields of a later release.
    stored: Json = field(default_factory=dict, compare=False, repr=False)

    @property
    def unfinished(self) -> RolloutIntent | None:
        """The intent of a deploy that was neither committed nor undone, if there is one."""
        intent = self.intent.rollout if isinstance(self.intent, KeptIntent) else self.intent
        return intent if isinstance(intent, RolloutIntent) else None

    @property
    def adopting(self) -> list[str]:
        """The ids of the containers that a deploy has begun to take over from Compose."""
        intent = self.intent if isinstance(self.intent, FinishIntent) else self.unfinished
        return [it.id for it in intent.compose] if intent else []

    @property
    def is_suspended(self) -> bool:
        """Whether the current revision should not run, due to a kept failure or a teardown."""
        return isinstance(self.intent, KeptIntent | DownIntent)

    @property
    def has_failed_edit(self) -> bool:
        """Whether `watch` has left a failed update of the current revision's services."""
        is_from_watch = isinstance(self.intent, KeptIntent) and self.intent.is_from_watch
        return is_from_watch and self.current is not None

    @property
    def stopped_names(self) -> list[str]:
        """The names of the stopped services, as a user knows them."""
        return sorted(without_system(self.stopped.services))

    def needs_recovery(self, *, undoing: bool) -> bool:
        """Whether an interrupted intent must be completed before other work.

        An interrupted rollout counts only with `undoing`. Otherwise the next deploy takes it over,
        unless it has stopped Compose's containers.
        """
        if isinstance(self.intent, RolloutIntent):
            return undoing or bool(self.intent.compose)
        return isinstance(self.intent, FinishIntent | DownIntent | StopIntent)

    def origin_labels(self, deploy: str | None = None) -> dict[str, str]:
        """Return the labels for whatever is created from the current revision outside a deploy."""
        return origin_labels(self.deploy if deploy is None else deploy, self.current, self.owner)

    @property
    def next_revision(self) -> int:
        return max((entry.revision for entry in self.history), default=0) + 1

    def with_entry(self, entry: HistoryEntry, keep: int = KEPT_REVISIONS) -> LedgerState:
        """Return the state with a history entry added or replaced.

        Successful and other deploys have separate limits, so that failures never evict a revision
        that a rollback could use. `keep` is the limit for successful ones. Those of `watch` are
        counted apart, for the same reason.
        """
        history = [*(e for e in self.history if e.revision != entry.revision), entry]
        good = [e for e in history if e.outcome == "deployed"]
        alike = [e for e in good if (e.command == WATCH) == (entry.command == WATCH)]
        good = [e for e in good if entry.outcome != "deployed" or e not in alike[:-keep]]
        other = [e for e in history if e.outcome != "deployed"][-_MAX_OTHER_ENTRIES:]
        return replace(self, history=sorted(good + other, key=lambda e: e.revision))

    def without_entries(self, revisions: Collection[int]) -> LedgerState:
        """Return the state without these entries of `watch`, except those that are in use.

        The last good one stays too, as the revision to roll back to from another command's.
        """
        good = [e.revision for e in self.history if (e.command, e.outcome) == (WATCH, "deployed")]
        used = {self.current, self.unfinished and self.unfinished.revision, *good[-1:]}
        unused = {*revisions} - used
        history = [e for e in self.history if e.command != WATCH or e.revision not in unused]
        return replace(self, history=history)
