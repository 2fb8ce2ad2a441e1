"""Says where each service keeps its data, and warns when a deploy would change that."""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from readyup.supervisor.model.mount_paths import HOME, copy_in, copy_of
from readyup.supervisor.model.replica import NO_RESTART, Replica, Resource
from readyup.supervisor.model.spec import Json, Service, Slot, Spec
from readyup.supervisor.util.text import listed, one_line

# What Docker Desktop puts before the path of a folder.
_DESKTOP = re.compile(r"^(/host_mnt|/run/desktop/mnt/host)?(/private(?=/(tmp|var)/))?(?=/)")


class Use(NamedTuple):
    """One mount of one slot. The source is a volume's name or an absolute path."""

    slot: Slot
    host: str
    target: str
    source: str
    subpath: str = ""

    @property
    def resource(self) -> str:
        """The name of the volume or the copy that it is in, or else the folder's path."""
        return copy_of(self.source) or self.source

    def data_at(self, path: str) -> str:
        """Name the data at a path of the container that is at or below its target."""
        inside = self.subpath, posixpath.relpath(path, self.target)
        return posixpath.normpath(posixpath.join(_DESKTOP.sub("", self.source), *inside))

    @property
    def data(self) -> str:
        return self.data_at(self.target)

    def covers(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self.target.rstrip('/')}/")


def slot_volumes(project: str, service: Service, slot: int) -> dict[str, str]:
    """Name the volume that stands in for each anonymous one, so a successor finds the data."""
    targets = [m["target"] for m in service.writable_mounts if not m.get("source")]
    identity = {t: f"{project}:{service.name}:{t.rstrip('/')}".encode() for t in targets}
    return {
        target: f"{project}_{service.name}-{slot}-{hashlib.sha256(text).hexdigest()[:8]}"
        for target, text in identity.items()
    }


def uses_of(spec: Spec, service: Service, *, read_only_too: bool = False) -> list[Use]:
    """Return its own mounts, and those that it has from other services by `volumes_from`."""
    mounts = list(service.writable_mounts)
    if read_only_too:
        mounts += [it for it in service.config.get("volumes", []) if it.get("read_only")]
    lent = list(_lent(spec, service, read_only_too))
    found: list[Use] = []
    for slot in service.slots if mounts or lent else ():
        anonymous, host = slot_volumes(spec.name, service, slot.number), spec.host_of(slot)
        own = {use.target: use._replace(slot=slot) for use in lent}
        for mount in mounts:
            source = _source(spec, mount) or anonymous.get(mount["target"], "")
            subpath = (mount.get("volume") or {}).get("subpath", "")
            target = posixpath.normpath(mount["target"])
            own[target] = Use(slot, host, target, source, subpath)
        found += own.values()
    return found


def _lent(spec: Spec, service: Service, read_only_too: bool) -> Iterator[Use]:
    for entry in service.config.get("volumes_from", []):
        name, _, mode = entry.partition(":")
        if name in spec.services and (read_only_too or mode != "ro"):
            uses = uses_of(spec, spec.services[name], read_only_too=read_only_too)
            yield from (use for use in uses if use.slot.number == 1)


def _source(spec: Spec, mount: Json) -> str:
    source = mount.get("source", "")
    named = source and mount["type"] == "volume"
    return str(spec.model["volumes"][source]["name"] if named else source)


def uses_in(spec: Spec) -> list[Use]:
    return [use for service in spec.services.values() for use in uses_of(spec, service)]


def mounted_by(replica: Replica) -> Iterator[Use]:
    """Yield its writable mounts, with a copy on a host named as a revision names it."""
    for source, target in replica.writable:
        if name := copy_in(source):
            source = f"{HOME}{name}{source.partition(name)[2]}"
        yield Use(replica.place, replica.host, target, source)


def handed_over(
    spec: Spec, services: Sequence[Service], holders: Sequence[Replica], replicas: Sequence[Replica]
) -> Iterator[tuple[Replica, Use]]:
    """Yield each of the `holders` with a mount by which a service would begin to share its data."""
    lasting = [it for it in holders if it.alive or it.policy != NO_RESTART]
    for use in (use for service in services if lasting for use in uses_of(spec, service)):
        if not any(
            r.service == use.slot.service and r.run and _writes_to(r, use) for r in replicas
        ):
            yield from ((holder, use) for holder in lasting if _writes_to(holder, use))


def _writes_to(replica: Replica, use: Use) -> bool:
    if use.source.startswith("/"):
        # Services share folders for many reasons. One that is at the same path is the same data.
        same = (it for it in mounted_by(replica) if (it.data, it.target) == (use.data, use.target))
    else:
        same = (it for it in mounted_by(replica) if it.source == use.source)
    return not use.source.endswith(".sock") and any(it.host == use.host for it in same)


@dataclass(frozen=True)
class Storage:
    """The facts from which to tell whether a deploy of `spec` starts a service on other data."""

    spec: Spec
    previous: Spec | None
    replicas: Sequence[Replica]
    # The mounts that services had when the project was taken down.
    earlier: Sequence[Use]
    # What the deploy is to make, and what exists.
    missing: Sequence[Resource]
    present: Sequence[Resource]

    def warnings(self, scope: Collection[str]) -> dict[str, list[str]]:
        """Return, by service, a sentence for each mount whose data does not come along."""
        found = {}
        for service in (it for it in self.spec.services.values() if it.name in scope):
            texts: dict[str, str] = {}
            for slot in service.slots if self._before or self._after else ():
                for path, text in self._changes(service, slot):
                    texts.setdefault(path, one_line(text, 1000))
            found[service.name] = list(texts.values())
        return {name: texts for name, texts in found.items() if texts}

    @cached_property
    def _after(self) -> dict[Slot, list[Use]]:
        services = self.spec.services.values()
        return _by_slot(
            [use for it in services for use in uses_of(self.spec, it, read_only_too=True)]
        )

    @cached_property
    def _before(self) -> dict[Slot, list[Use]]:
        """What the last revision says, and what containers that it does not describe have."""
        previous = self.previous or Spec(self.spec.name)
        uses = [it for it in self.earlier if it.slot.service not in previous.services]
        uses += uses_in(previous)
        present = {it.name for it in self.present}
        for service in (it for it in previous.services.values() if not it.replicas):
            # It was scaled to 0, and has data if it ever ran.
            one = replace(service, config=service.config | {"scale": 1})
            uses += [it for it in uses_of(previous, one) if it.resource in present]
        for replica in self.replicas:
            versions = (spec.services.get(replica.service) for spec in (previous, self.spec))
            known = list(filter(None, versions))
            # What another's container lends is in no spec.
            borrows = any("volumes_from" in it.config for it in known)
            differs = all(it.digest != replica.digest for it in known)
            if replica.run and not borrows and (differs or self._is_displaced(replica)):
                uses += mounted_by(replica)
        return _by_slot(uses)

    def _is_displaced(self, replica: Replica) -> bool:
        """Whether it runs, and its slot is to be on a host that has no replica of it."""
        host = self.spec.host_of(replica.place)
        there = (it for it in self.replicas if (it.place, it.host) == (replica.place, host))
        return replica.alive and host != "local" and not any(there)

    @cached_property
    def _dropped(self) -> list[Use]:
        """The old mounts whose data no service mounts any more."""
        kept = {use.data for uses in self._after.values() for use in uses}
        old = (use for uses in self._before.values() for use in uses)
        return [it for it in old if it.data not in kept and it.slot.service not in self.spec.spared]

    def _changes(self, service: Service, slot: Slot) -> Iterator[tuple[str, str]]:
        """Yield the path and a sentence for each place where the slot finds other data."""
        old, new = self._before.get(slot, []), self._after.get(slot, [])
        for use in old:
            if text := self._fate(service, use, new):
                yield use.target, text
        written = {posixpath.normpath(mount["target"]) for mount in service.writable_mounts}
        for use in (it for it in new if it.target in written):
            known = any(it.target == use.target or it.data == use.data for it in old)
            if not known and (text := self._newcomer(use, _mount_at(old, use.target))):
                yield use.target, f"{self._starts(use)}. {text}"

    def _fate(self, service: Service, old: Use, new: list[Use]) -> str | None:
        now, stays = _mount_at(new, old.target), f"Its data stays in {self._named(old)}"
        if now is None:
            # The same data at another path has come along.
            now = next((it for it in new if it.data == old.data), None)
            if now is None:
                return f"{service.name} starts with no volume at {old.target}. {stays}."
        elif now.data_at(old.target) != old.data:
            return f"{self._starts(now)}. {stays}, which it had at {old.target}."
        if service.scaling and old.slot.number > 1:
            return None  # That slot may never have been filled.
        if now.host != old.host and "local" not in (now.host, old.host):
            return f"{self._starts(now)} on {now.host}. {stays} on {old.host}."
        if self._is_missing(now):
            return f"{self._starts(now)}, since the one that it had is not there."
        return None

    def _newcomer(self, use: Use, around: Use | None) -> str | None:
        """Say what a mount that is new to its slot hides, or may be meant to carry on from."""
        if around and around.data_at(use.target) != use.data:
            return f"What it had there stays in {self._named(around)}."
        if older := next((it for it in self._dropped if it.target == use.target), None):
            return f"The data that {older.slot.service} had there stays in {self._named(older)}."
        if self.previous or self._before:
            return None
        # With no record at all, only the volumes themselves show what there was.
        volumes = [it for it in self.present if it.kind == "volume"]
        if others := [it.host for it in volumes if it.name == use.resource and it.host != use.host]:
            return f"It runs on {use.host}, and there is one of that name on {listed(others)}."
        mounted = {it.resource for uses in self._after.values() for it in uses}
        idle = sorted(it.title for it in volumes if it.name not in mounted)
        if idle and self._is_missing(use) and not self.spec.spared:
            return f"No service mounts the older {listed(idle)}."
        return None

    def _is_missing(self, use: Use) -> bool:
        return Resource("volume", use.resource, use.host) in self.missing

    def _starts(self, use: Use) -> str:
        empty = self._is_missing(use) and not copy_of(use.source)
        storage = f"the new, empty volume {use.source}" if empty else self._named(use)
        return f"{use.slot.service} starts with {storage} at {use.target}"

    def _named(self, use: Use) -> str:
        if name := copy_of(use.source):
            copies = (self.previous.copies if self.previous else {}) | self.spec.copies
            inside = use.source.partition(f"{name}/it")[2]
            return f"the copy {name} of {copies.get(name, 'a folder')}{inside}"
        if use.source.startswith("/"):
            return f"the folder {use.source}"
        volume = f"the volume {use.source}"
        return f"{use.subpath} in {volume}" if use.subpath else volume


def _by_slot(uses: list[Use]) -> dict[Slot, list[Use]]:
    found: dict[Slot, list[Use]] = {}
    for use in uses:
        found.setdefault(use.slot, []).append(use)
    return found


def _mount_at(uses: list[Use], path: str) -> Use | None:
    """The innermost mount that a path of the container is in."""
    return max((it for it in uses if it.covers(path)), key=lambda it: len(it.target), default=None)
