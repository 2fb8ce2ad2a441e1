"""Keeps the edits that were made to stopped services, until those are started again."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from readyup.supervisor.planner.watching.watch import Copy, matches
from readyup.supervisor.planner.watching.watch_rules import Rule
from readyup.supervisor.util.file_index import FileChange


class HeldEdits:
    """The last change of each file, for each stopped service."""

    def __init__(self) -> None:
        self._changes: dict[str, dict[tuple[str, bool], FileChange]] = {}
        # The services that were stopped when the project's own files changed.
        self._undeployed: set[str] = set()

    @property
    def services(self) -> set[str]:
        return self._changes.keys() | self._undeployed

    def add(self, edits: Iterable[Copy], undeployed: Iterable[str]) -> None:
        self._undeployed.update(undeployed)
        for edit in edits:
            changes = self._changes.setdefault(edit.rule.service, {})
            changes[edit.change.path, edit.change.is_folder] = edit.change

    def of(self, services: Collection[str], rules: Iterable[Rule]) -> tuple[list[Copy], set[str]]:
        """Return these services' edits under the rules, and the services that lack a deploy."""
        own = (it for it in rules if it.service in services and it.service in self._changes)
        edits = [it for r in own for it in matches([r], [*self._changes[r.service].values()])]
        return edits, self._undeployed.intersection(services)

    def remove(self, services: Collection[str]) -> None:
        self._undeployed.difference_update(services)
        for name in services:
            self._changes.pop(name, None)
