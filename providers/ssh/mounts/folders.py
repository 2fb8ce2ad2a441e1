"""Decides which copy on the hosts holds each writable folder. A folder stays in the one it is in.

A writable copy is named by a digest of its folder's path within the project.
"""

from __future__ import annotations

import hashlib
import os
import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from readyup.supervisor.model.mount_paths import DATA, HOME, copy_in, copy_of
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Json, Service, Spec


class Home(NamedTuple):
    """A copy, and the path on the operator's machine that it is a copy of."""

    name: str
    root: str

    def path_of(self, source: str) -> str:
        """Return how a revision names a path at or below the root."""
        return os.path.normpath(f"{HOME}{self.name}/it/{os.path.relpath(source, self.root)}")


def data_name(relative: str) -> str:
    return f"{DATA}/{hashlib.sha256(relative.encode()).hexdigest()[:20]}"


def relative_of(name: str, root: str) -> str:
    """Return the path within the project that gave a copy its name, which is an end of `root`."""
    parts = Path(root).parts[1:]
    ends = ["/".join(parts[start:]) for start in range(len(parts))]
    starts = ["", "~/", *("../" * depth for depth in range(1, len(parts) + 1))]
    return next((a + b for a in starts for b in ends if data_name(a + b) == name), "")


@dataclass(frozen=True)
class Places:
    """The writable copies that exist."""

    # The folders that services write to now, as a revision names them.
    mounted: Collection[str] = ()
    # The names of the copies on any host.
    present: Collection[str] = ()
    # By name, the path within the project of each copy that must stay in use.
    paths: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        previous: Spec | None,
        replicas: Iterable[Replica],
        present: Collection[str],
        paths: Mapping[str, str],
    ) -> Places:
        """`paths` are as the hosts store them. They have none for copies from ledger format 1."""
        mounted = _written(previous) if previous else set()
        roots = previous.copies if previous else {}
        recorded = {it: relative_of(it, roots[it]) for it in map(copy_of, mounted) if it in roots}
        for source in (mount.source for replica in replicas for mount in replica.writable):
            if name := copy_in(source):
                mounted.add(f"{HOME}{name}{source.partition(name)[2]}")
        return cls(mounted, present, {**recorded, **paths})


class Layout:
    """The copies of one spec's writable folders."""

    def __init__(self, spec: Spec, places: Places) -> None:
        self._spec, self._places = spec, places
        # Services that carry over from an earlier revision name their copies already.
        self._carried = _written(spec)
        self._homes: dict[str, Home] = {}
        for source in sorted(self._carried & spec.relative.keys()):
            # One that has no copy yet shares that of a folder above it.
            own = Home(data_name(spec.relative[source]), source)
            self._homes[source] = self._existing(source) or self.home_of(source) or own

    def _candidates(self, folder: str, relative: str) -> Iterator[Home]:
        """Yield the copies that could hold a folder, the innermost first."""
        for root, path in _with_parents(folder, relative):
            yield Home(data_name(path), root)

    def _existing(self, source: str) -> Home | None:
        homes = list(self._candidates(source, self._spec.relative[source]))
        used = (it for it in homes if it.path_of(source) in self._places.mounted)
        return next(used, None) or next(
            (it for it in homes if it.name in self._places.present), None
        )

    def home_of(self, source: str) -> Home | None:
        """Return the copy of the innermost folder at or above `source` that a service writes to."""
        for folder, relative in _with_parents(source, self._spec.relative[source]):
            homes = self._candidates(folder, relative)
            carried = (it for it in homes if it.path_of(folder) in self._carried)
            if home := self._homes.get(folder) or next(carried, None):
                return home
        return None

    def with_inner_mounts(self, service: Service, copies: dict[str, str]) -> Service:
        """Show, inside each mounted folder, those below it that live in other copies.

        These are added to `copies`.
        """
        mounts: list[Json] = service.config.get("volumes", [])
        added: dict[str, Json] = {}
        for mount in mounts:
            source = mount.get("source")
            outer = self.home_of(source) if source in self._spec.relative else None
            for folder, home in self._below(source, outer) if source and outer else ():
                target = posixpath.join(mount["target"], os.path.relpath(folder, source))
                added[target] = {**mount, "source": home.path_of(folder), "target": target}
                copies[home.name] = home.root
        own = {mount["target"].rstrip("/") for mount in mounts}
        inner = [added[target] for target in sorted(added.keys() - own)]
        return (
            replace(service, config=service.config | {"volumes": mounts + inner})
            if inner
            else service
        )

    def _below(self, source: str, outer: Home) -> Iterator[tuple[str, Home]]:
        relative = self._spec.relative[source]
        prefix = "" if relative == "." else relative.removesuffix("/.") + "/"
        homes = dict(self._homes)
        for name, path in self._places.paths.items():
            rest = path.removeprefix(prefix)
            if path.startswith(prefix) and rest.partition("/")[0] not in ("", ".", "..", "~"):
                folder = os.path.join(source, rest)
                homes.setdefault(folder, Home(name, folder))
        for folder, home in homes.items():
            if folder != source and Path(folder).is_relative_to(source) and home.name != outer.name:
                yield folder, home


def _written(spec: Spec) -> set[str]:
    mounts = (it for service in spec.services.values() for it in service.writable_mounts)
    return {mount["source"] for mount in mounts if mount["type"] == "bind"}


def _with_parents(source: str, relative: str) -> Iterator[tuple[str, str]]:
    """Yield a folder and those above it, each with its path within the project."""
    for root in (Path(source), *Path(source).parents):
        yield str(root), "~/." if relative == "~" else relative
        relative = os.path.normpath(os.path.join(relative, ".."))
