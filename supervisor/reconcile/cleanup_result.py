"""Keeps count of a teardown: what it removed, what it could not, and what it kept on purpose."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.events import Teardown
from readyup.supervisor.model.replica import Resource
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.util.text import listed, one_line

# Why a volume stays.
NEW_VOLUME = "which may hold data that was written meanwhile"
_NOT_ASKED = "which `readyup down --volumes` deletes"
_EXTERNAL = "which the file declares as external"
NOT_OURS = "which readyup did not make"


@dataclass
class Remains:
    session: Session
    left: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    removed: Counter[str] = field(default_factory=Counter)
    removed_volumes: list[str] = field(default_factory=list)
    kept_volumes: list[str] = field(default_factory=list)

    @contextmanager
    def despite_errors(self) -> Iterator[None]:
        try:
            yield
        except ReadyupError as error:
            self.note("the state of the project is unknown", error)

    def note(self, what: str, why: object) -> None:
        self.left.append(f"{what} ({one_line(self.session.context.masker.mask(str(why)))})")

    def note_deleted(self, volume: str) -> None:
        self.removed["volume"] += 1
        self.removed_volumes.append(one_line(volume))

    def note_kept(self, volumes: Iterable[str], why: str) -> None:
        if names := sorted(set(map(one_line, volumes))):
            self.kept.append(f"the {'volumes' if names[1:] else 'volume'} {listed(names)}, {why}")
            self.kept_volumes += names

    def note_kept_by_down(self, volumes: Sequence[Resource], external: Collection[str]) -> None:
        self.note_kept((it.title for it in volumes if it.name not in external), _NOT_ASKED)
        self.note_kept((it.title for it in volumes if it.name in external), _EXTERNAL)

    def result(self, restored: str = "") -> Teardown:
        removed = {"container": 0, "network": 0, "volume": 0, **self.removed}
        volumes = sorted(self.removed_volumes), self.kept_volumes
        return Teardown(not self.left, self.left, removed, self.kept, restored, *volumes)
