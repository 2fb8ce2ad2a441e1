"""Decides which copy on the hosts holds each writable folder.

A folder that is already in a copy stays there. A writable copy is named by a digest of its folder's
path within the project.
"""

from __future__ import annotations

import hashlib
import os
import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from readyup.supervisor.model.mount_paths import DATA, HOME, copy_name, copy_name_on_host
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Service


class FolderCopy(NamedTuple):
    """A copy on the hosts, and the path on the operator's machine that it was copied from."""

    name: str
    root: str

    def path_of(self, source: str) -> str:
        """Return the path that a revision uses for `source`, which is at or below the root."""
        return os.path.normpath(f"{HOME}{self.name}/it/{os.path.relpath(source, self.root)}")


def data_name(relative: str) -> str:
    return f"{DATA}/{hashlib.sha256(relative.encode()).hexdigest()[:20]}"


def relative_of(name: str, root: str) -> str:
    """Return the path within the project that a copy's name is a digest of.

    It is found by trying each suffix of `root`. The result is empty if none matches.
    """
    parts = Path(root).parts[1:]
    ends = ["/".join(parts[start:]) for start in range(len(parts))]
    starts = ["", "~/", *("../" * depth for depth in range(1, len(parts) + 1))]
    return next((a + b for a in starts for b in ends if data_name(a + b) == name), "")


@dataclass(frozen=True)
class ExistingCopies:
    """The writable copies that already exist on the hosts."""

    # The folders that services currently write to, as paths in a revision.
    mounted: Collection[str] = ()
    # The names of the copies on any host.
    present: Collection[str] = ()
    # For each copy that must stay in use: its name, and its path within the project.
    paths: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        previous: Revision | None,
        replicas: Iterable[Replica],
        present: Collection[str],
        paths: Mapping[str, str],
    ) -> ExistingCopies:
        """Collect the existing copies from the previous revision, the replicas and the hosts.

        `paths` are those stored on the hosts. Copies from ledger format 1 have none stored.
        """
        mounted = _writable_sources(previous) if previous else set()
        roots = previous.copies if previous else {}
        recorded = {it: relative_of(it, roots[it]) for it in map(copy_name, mounted) if it in roots}
        for source in (mount.source for replica in replicas for mount in replica.writable):
            if name := copy_name_on_host(source):
                mounted.add(f"{HOME}{name}{source.partition(name)[2]}")
        return cls(mounted, present, {**recorded, **paths})


class FolderLayout:
    """Assigns each writable folder of one spec to a copy."""

    def __init__(self, spec: Revision, existing: ExistingCopies) -> None:
        self._spec, self._existing_copies = spec, existing
        # This includes services carried over from an earlier revision, whose mounts already point
        # at copies.
        self._writable = _writable_sources(spec)
        self._copy_by_folder: dict[str, FolderCopy] = {}
        for source in sorted(self._writable & spec.relative.keys()):
            # A folder that has no copy yet shares the copy of a parent folder, if there is one.
            own = FolderCopy(data_name(spec.relative[source]), source)
            self._copy_by_folder[source] = (
                self._find_existing(source) or self.copy_containing(source) or own
            )

    def _candidates(self, folder: str, relative: str) -> Iterator[FolderCopy]:
        """Yield the copies that could hold a folder, the innermost first."""
        for root, path in _with_parents(folder, relative):
            yield FolderCopy(data_name(path), root)

    def _find_existing(self, source: str) -> FolderCopy | None:
        candidates = list(self._candidates(source, self._spec.relative[source]))
        used = (it for it in candidates if it.path_of(source) in self._existing_copies.mounted)
        return next(used, None) or next(
            (it for it in candidates if it.name in self._existing_copies.present), None
        )

    def copy_containing(self, source: str) -> FolderCopy | None:
        """Return the copy of the innermost folder at or above `source` that a service writes to."""
        for folder, relative in _with_parents(source, self._spec.relative[source]):
            candidates = self._candidates(folder, relative)
            in_use = (it for it in candidates if it.path_of(folder) in self._writable)
            if copy := self._copy_by_folder.get(folder) or next(in_use, None):
                return copy
        return None

    def with_inner_mounts(self, service: Service, copies: dict[str, str]) -> Service:
        """Add a mount for each subfolder of a mounted folder that is held in a different copy.

        Those copies are added to `copies`.
        """
        mounts: list[Json] = service.config.get("volumes", [])
        added: dict[str, Json] = {}
        for mount in mounts:
            source = mount.get("source")
            outer = self.copy_containing(source) if source in self._spec.relative else None
            for folder, copy in self._copies_below(source, outer) if source and outer else ():
                target = posixpath.join(mount["target"], os.path.relpath(folder, source))
                added[target] = {**mount, "source": copy.path_of(folder), "target": target}
                copies[copy.name] = copy.root
        own = {mount["target"].rstrip("/") for mount in mounts}
        inner = [added[target] for target in sorted(added.keys() - own)]
        return (
            replace(service, config=service.config | {"volumes": mounts + inner})
            if inner
            else service
        )

    def _copies_below(self, source: str, outer: FolderCopy) -> Iterator[tuple[str, FolderCopy]]:
        """Yield the subfolders of `source` that are in copies other than `outer`."""
        relative = self._spec.relative[source]
        prefix = "" if relative == "." else relative.removesuffix("/.") + "/"
        by_folder = dict(self._copy_by_folder)
        for name, path in self._existing_copies.paths.items():
            rest = path.removeprefix(prefix)
            if path.startswith(prefix) and rest.partition("/")[0] not in ("", ".", "..", "~"):
                folder = os.path.join(source, rest)
                by_folder.setdefault(folder, FolderCopy(name, folder))
        for folder, copy in by_folder.items():
            if folder != source and Path(folder).is_relative_to(source) and copy.name != outer.name:
                yield folder, copy


def _writable_sources(spec: Revision) -> set[str]:
    mounts = (it for service in spec.services.values() for it in service.writable_mounts)
    return {mount["source"] for mount in mounts if mount["type"] == "bind"}


def _with_parents(source: str, relative: str) -> Iterator[tuple[str, str]]:
    """Yield a folder and those above it, each with its path within the project."""
    for root in (Path(source), *Path(source).parents):
        yield str(root), "~/." if relative == "~" else relative
        relative = os.path.normpath(os.path.join(relative, ".."))
