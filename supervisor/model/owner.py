"""Whose a deployment is, and which deploy made each part of it."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from readyup.supervisor.model.replica import DEPLOY_LABEL, OWNER_LABEL, REVISION_LABEL

# The target of a command that has neither --target nor --host.
LOCAL = "local"
ORIGIN_LABELS = (DEPLOY_LABEL, REVISION_LABEL, OWNER_LABEL)
# Every container and volume has the label, so it must not grow with the project.
_MOST_LABELLED = 32


@dataclass(frozen=True)
class Owner:
    """The target and the files that a project is deployed with."""

    # Empty for --host, which names no target.
    target: str = ""
    # Empty for a command that names the project with -p, and so reads no file.
    folder: str = ""
    files: tuple[str, ...] = ()
    # All services of those files, also those that a profile leaves off.
    services: tuple[str, ...] = ()

    @property
    def has_named_target(self) -> bool:
        return self.target not in ("", LOCAL)

    @property
    def label(self) -> str:
        facts = {"target": self.target, "folder": self.folder, "files": self.files}
        facts["services"] = self.services[:_MOST_LABELLED]
        return json.dumps(facts, separators=(",", ":"))

    @classmethod
    def from_label(cls, text: str) -> Owner | None:
        try:
            facts = json.loads(text)
            files, services = (tuple(map(str, facts[key])) for key in ("files", "services"))
            return cls(str(facts["target"]), str(facts["folder"]), files, services)
        except (ValueError, LookupError, TypeError):
            return None


@dataclass(frozen=True)
class Caller:
    """Who runs a command. The functions read files, so they are called only when needed."""

    target: str = LOCAL
    # Returns the project folder and the Compose files.
    source: Callable[[], tuple[str, tuple[str, ...]]] = field(default=lambda: ("", ()))
    # Returns the names of all services in those files.
    services: Callable[[], Collection[str]] = tuple
    # Returns the names of the volumes that they declare as external.
    external_volumes: Callable[[], Collection[str]] = tuple
    # Returns another target that this machine has deployed to the same hosts, if this one has not.
    earlier_target: Callable[[], str] = str

    def as_owner(self, services: Collection[str]) -> Owner:
        return Owner(self.target, *self.source(), tuple(sorted(services)))


def origin_labels(deploy: str, revision: int | None, owner: Owner | None) -> dict[str, str]:
    """Return the labels that say who made a container, a network or a volume."""
    labels = {
        DEPLOY_LABEL: deploy,
        REVISION_LABEL: str(revision or ""),
        OWNER_LABEL: owner.label if owner else "",
    }
    return {key: value for key, value in labels.items() if value}


def origin_among(labels: Mapping[str, str]) -> dict[str, str]:
    return {key: labels[key] for key in ORIGIN_LABELS if key in labels}
