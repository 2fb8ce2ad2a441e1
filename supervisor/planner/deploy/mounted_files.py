"""Decides what follows when the files of a bind mount have changed since a service started."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.util.text import one_line


@dataclass(frozen=True)
class MountedFiles:
    """The present state of the files of one service's bind mount."""

    service: str
    target: str
    # Its path on this machine, as it is shown.
    source: str
    # See `util/file_scan.py`.
    metadata: str
    content: str
    place: str
    # When they last changed, on this process's monotonic clock.
    changed_at: float
    # Whether a container can write to some of them.
    is_writable: bool = False
    # The name of the hosts' writable copy that is mounted in their place, if there is one.
    copy: str = ""

    @property
    def key(self) -> str:
        return f"{self.service}:{self.target}"

    @property
    def record(self) -> str:
        """Its value in `LedgerState.mounted_files`."""
        return f"{self.metadata}:{self.content}:{self.place}"

    def differs_from(self, records: Mapping[str, str]) -> bool:
        """Whether the content has changed. With no record, as after an upgrade, it has not."""
        return records.get(self.key, self.record).split(":")[1] != self.content

    @property
    def title(self) -> str:
        return one_line(f"{self.source} (at {self.target})")


def known_contents(records: Mapping[str, str]) -> dict[str, str]:
    """Return the `content` that the records hold for each `metadata`."""
    parts = (record.split(":") for record in records.values())
    return {metadata: content for metadata, content, *_ in parts}


def unused_changes(
    mounts: Iterable[MountedFiles],
    records: Mapping[str, str],
    replicas: Sequence[Replica],
    started: Collection[str] = (),
) -> list[MountedFiles]:
    """Return the changed mounts whose service has not been started since they changed.

    `started` has the ids of the containers that this command has started.
    """

    def is_unused(mount: MountedFiles) -> bool:
        if not mount.differs_from(records):
            return False
        # Files from another folder can be older than the run, although it has never seen them.
        changed_at = mount.changed_at if records[mount.key].endswith(mount.place) else math.inf
        own = [r for r in replicas if r.service == mount.service and r.run and not r.draining]
        older = (r for r in own if r.id not in started and r.started < changed_at)
        return bool(mount.copy or not own or any(older))

    return list(filter(is_unused, mounts))


def services_to_recreate(
    request: ResolvedRequest, unused: Iterable[MountedFiles], jobs: Collection[str]
) -> dict[str, str]:
    """Return the jobs and handlers that a deploy replaces for their files, with the reason.

    Any other service may reload its files by itself, so its restart is left to the user.
    """
    services = request.spec.services
    return {
        it.service: f"the files in {it.title} changed"
        for it in unused
        if request.is_from_file and not it.copy
        if services[it.service].handler
        or (it.service in jobs and services[it.service].settings.rerun)
    }


def warnings_by_service(unused: Iterable[MountedFiles]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for it in unused:
        remedy = (
            "The hosts keep their own copy of a writable mount. Mount it read-only to have changes "
            "deployed."
            if it.copy
            else f"Unless the service reloads them itself, run `readyup restart {it.service}`."
        )
        text = f"The files in {it.title} have changed since {it.service} started. {remedy}"
        found.setdefault(it.service, []).append(text)
    return found


def records_after(
    mounts: Iterable[MountedFiles], unused: Iterable[MountedFiles], records: Mapping[str, str]
) -> dict[str, str]:
    """Return the mounts' new records. An unused change keeps its old one, to be reported again."""
    return {it.key: it.record for it in mounts} | {it.key: records[it.key] for it in unused}
