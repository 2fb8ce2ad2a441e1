"""The part of a backend that removes the images and copies that no kept revision needs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol

if TYPE_CHECKING:
    from readyup.supervisor.planner.cleanup.pruning import Retention

# The `host` of what is on the engine that builds for a remote target.
THIS_MACHINE = "local"


@dataclass(frozen=True)
class Pruned:
    """An image or a read-only copy that was removed."""

    kind: Literal["image", "copy"]
    host: str
    # An image's id on its engine, or a copy's name.
    id: str
    # The names that an image still had.
    names: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class PruneResult:
    """What a cleanup removed, or would remove."""

    removed: list[Pruned] = field(default_factory=list)
    # Each says what could not be checked or removed, and why.
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, results: Iterable[PruneResult]) -> PruneResult:
        parts = list(results)
        return cls(
            [it for part in parts for it in part.removed],
            [it for part in parts for it in part.problems],
            [it for part in parts for it in part.notes],
        )


@dataclass(frozen=True)
class PruneOptions:
    """How a cleanup runs."""

    dry_run: bool = False
    # Search for kept revisions' images that have no tag. On a remote host that is slow.
    finds_untagged: bool = False
    # Visit the engine that builds for a remote target, even if this command has not used it.
    includes_builder: bool = False


class Pruner(Protocol):
    """Removes what readyup brought. Unless it is a dry run, the caller holds the project's lock."""

    def prune(self, project: str, retention: Retention, options: PruneOptions) -> PruneResult:
        """Do as much as can be done. An engine or host that fails is a problem in the result."""
