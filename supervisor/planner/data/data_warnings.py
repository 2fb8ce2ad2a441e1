"""Finds where each service keeps its data, and warns if a deploy would change that."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from readyup.supervisor.model.mount_paths import copy_name
from readyup.supervisor.model.mounts import DataMount, mounted_by, mounts_in, mounts_of
from readyup.supervisor.model.replica import NO_RESTART, Replica, Resource
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.util.text import listed, one_line


def newly_shared_mounts(
    spec: Revision,
    services: Sequence[Service],
    holders: Sequence[Replica],
    replicas: Sequence[Replica],
    stopped: Collection[str] = (),
) -> Iterator[tuple[Replica, DataMount]]:
    """Yield each of the `holders` whose data a service would begin to share, with that mount."""
    active = [it for it in holders if it.alive or it.policy != NO_RESTART or it.service in stopped]
    for use in (use for service in services if active for use in mounts_of(spec, service)):
        if not any(
            r.service == use.slot.service and r.run and _writes_to(r, use) for r in replicas
        ):
            yield from ((holder, use) for holder in active if _writes_to(holder, use))


def _writes_to(replica: Replica, use: DataMount) -> bool:
    if use.source.startswith("/"):
        # Services share folders for many reasons, so a folder counts as the same data only if both
        # mount it at the same path.
        same = (it for it in mounted_by(replica) if (it.data, it.target) == (use.data, use.target))
    else:
        same = (it for it in mounted_by(replica) if it.source == use.source)
    return not use.source.endswith(".sock") and any(it.host == use.host for it in same)


@dataclass(frozen=True)
class StorageCheck:
    """Checks whether a deploy of `spec` would start a service with different data than before."""

    spec: Revision
    previous: Revision | None
    replicas: Sequence[Replica]
    # The mounts that services had when the project was taken down.
    earlier: Sequence[DataMount]
    # The resources that the deploy will create, and those that exist.
    missing: Sequence[Resource]
    present: Sequence[Resource]

    def warnings(self, scope: Collection[str]) -> dict[str, list[str]]:
        """Return, by service, a warning for each mount that will not have its previous data."""
        found = {}
        for service in (it for it in self.spec.services.values() if it.name in scope):
            texts: dict[str, str] = {}
            for slot in service.slots if self._before or self._after else ():
                for path, text in self._slot_warnings(service, slot):
                    texts.setdefault(path, one_line(text, 1000))
            found[service.name] = list(texts.values())
        return {name: texts for name, texts in found.items() if texts}

    @cached_property
    def _after(self) -> dict[Slot, list[DataMount]]:
        """The mounts of each slot after the deploy."""
        services = self.spec.services.values()
        return _by_slot(
            [use for it in services for use in mounts_of(self.spec, it, read_only_too=True)]
        )

    @cached_property
    def _before(self) -> dict[Slot, list[DataMount]]:
        """The mounts of each slot now, from the last revision and from containers not in it."""
        previous = self.previous or Revision(self.spec.name)
        uses = [it for it in self.earlier if it.slot.service not in previous.services]
        uses += mounts_in(previous)
        present = {it.name for it in self.present}
        for service in (it for it in previous.services.values() if not it.replicas):
            # It was scaled to 0, and has data if it ever ran.
            one = replace(service, config=service.config | {"scale": 1})
            uses += [it for it in mounts_of(previous, one) if it.resource in present]
        for replica in self.replicas:
            versions = (spec.services.get(replica.service) for spec in (previous, self.spec))
            known = list(filter(None, versions))
            # Mounts that come from `volumes_from` are not listed in any spec.
            has_volumes_from = any("volumes_from" in it.config for it in known)
            differs = all(it.digest != replica.digest for it in known)
            if replica.run and not has_volumes_from and (differs or self._is_moving(replica)):
                uses += mounted_by(replica)
        return _by_slot(uses)

    def _is_moving(self, replica: Replica) -> bool:
        """Whether the replica is alive, and its slot moves to a host that has no replica of it."""
        host = self.spec.host_of(replica.place)
        return replica.alive and host != "local" and (replica.place, host) not in self._occupied

    @cached_property
    def _occupied(self) -> set[tuple[Slot, str]]:
        return {(replica.place, replica.host) for replica in self.replicas}

    @cached_property
    def _dropped(self) -> list[DataMount]:
        """The old mounts whose data no service mounts any more."""
        kept = {use.data for uses in self._after.values() for use in uses}
        old = (use for uses in self._before.values() for use in uses)
        return [it for it in old if it.data not in kept and it.slot.service not in self.spec.spared]

    def _slot_warnings(self, service: Service, slot: Slot) -> Iterator[tuple[str, str]]:
        """Yield the path and a warning for each path at which the slot gets different data."""
        old, new = self._before.get(slot, []), self._after.get(slot, [])
        for use in old:
            if text := self._old_mount_warning(service, use, new):
                yield use.target, text
        written = {posixpath.normpath(mount["target"]) for mount in service.writable_mounts}
        for use in (it for it in new if it.target in written):
            known = any(it.target == use.target or it.data == use.data for it in old)
            if not known and (text := self._new_mount_warning(use, _mount_at(old, use.target))):
                yield use.target, f"{self._describe_start(use)}. {text}"

    def _old_mount_warning(
        self, service: Service, old: DataMount, new: list[DataMount]
    ) -> str | None:
        """Return a warning if the slot loses the data of an old mount."""
        mount, stays = _mount_at(new, old.target), f"Its data stays in {self._describe_source(old)}"
        if mount is None:
            # Nothing is lost if the same data is mounted at another path.
            mount = next((it for it in new if it.data == old.data), None)
            if mount is None:
                return f"{service.name} starts with no volume at {old.target}. {stays}."
        elif mount.data_at(old.target) != old.data:
            return f"{self._describe_start(mount)}. {stays}, which it had at {old.target}."
        if service.scaling and old.slot.number > 1:
            return None  # That slot may never have been filled.
        if mount.host != old.host and "local" not in (mount.host, old.host):
            return f"{self._describe_start(mount)} on {mount.host}. {stays} on {old.host}."
        if self._is_missing(mount):
            return f"{self._describe_start(mount)}, because its previous volume no longer exists."
        return None

    def _new_mount_warning(self, use: DataMount, enclosing: DataMount | None) -> str | None:
        """Return a warning if a new mount hides data, or may be meant to contain older data."""
        if enclosing and enclosing.data_at(use.target) != use.data:
            return f"Its earlier data at that path stays in {self._describe_source(enclosing)}."
        if older := next((it for it in self._dropped if it.target == use.target), None):
            source = self._describe_source(older)
            return f"The data that {older.slot.service} had there stays in {source}."
        if self.previous or self._before:
            return None
        # Without any record, the existing volumes are the only sign of earlier data.
        volumes = [it for it in self.present if it.kind == "volume"]
        if others := [it.host for it in volumes if it.name == use.resource and it.host != use.host]:
            return f"It runs on {use.host}, and there is a volume of that name on {listed(others)}."
        mounted = {it.resource for uses in self._after.values() for it in uses}
        unmounted = sorted(it.title for it in volumes if it.name not in mounted)
        if unmounted and self._is_missing(use) and not self.spec.spared:
            return f"No service mounts the older {listed(unmounted)}."
        return None

    def _is_missing(self, use: DataMount) -> bool:
        return Resource("volume", use.resource, use.host) in self.missing

    def _describe_start(self, use: DataMount) -> str:
        empty = self._is_missing(use) and not copy_name(use.source)
        storage = f"the new, empty volume {use.source}" if empty else self._describe_source(use)
        return f"{use.slot.service} starts with {storage} at {use.target}"

    def _describe_source(self, use: DataMount) -> str:
        if name := copy_name(use.source):
            copies = (self.previous.copies if self.previous else {}) | self.spec.copies
            inside = use.source.partition(f"{name}/it")[2]
            return f"the copy {name} of {copies.get(name, 'a folder')}{inside}"
        if use.source.startswith("/"):
            return f"the folder {use.source}"
        volume = f"the volume {use.source}"
        return f"{use.subpath} in {volume}" if use.subpath else volume


def _by_slot(uses: list[DataMount]) -> dict[Slot, list[DataMount]]:
    found: dict[Slot, list[DataMount]] = {}
    for use in uses:
        found.setdefault(use.slot, []).append(use)
    return found


def _mount_at(uses: list[DataMount], path: str) -> DataMount | None:
    """Return the innermost mount that contains a path in the container."""
    return max((it for it in uses if it.covers(path)), key=lambda it: len(it.target), default=None)
