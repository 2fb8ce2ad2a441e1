"""Says where each service keeps its data, and warns when a deploy would change that."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from readyup.supervisor.copied import HOME, copy_of
from readyup.supervisor.replica import NO_RESTART, Replica, Resource
from readyup.supervisor.spec import Json, Service, Slot, Spec
from readyup.supervisor.text import listed, one_line


class Use(NamedTuple):
    """One mount of one slot. The source is a volume's name or an absolute path."""

    slot: Slot
    target: str
    source: str
    subpath: str = ""


def slot_volumes(project: str, service: Service, slot: int) -> dict[str, str]:
    """Name the volume that stands in for each anonymous one, so a successor finds the data."""
    targets = [m["target"] for m in service.writable_mounts if not m.get("source")]
    identity = {t: f"{project}:{service.name}:{t.rstrip('/')}".encode() for t in targets}
    return {
        target: f"{project}_{service.name}-{slot}-{hashlib.sha256(text).hexdigest()[:8]}"
        for target, text in identity.items()
    }


def uses_of(spec: Spec, service: Service, *, read_only_too: bool = False) -> list[Use]:
    mounts = list(service.writable_mounts)
    if read_only_too:
        mounts += [it for it in service.config.get("volumes", []) if it.get("read_only")]
    found = []
    for slot in service.slots if mounts else ():
        anonymous = slot_volumes(spec.name, service, slot.number)
        for mount in mounts:
            source = _source(spec, mount) or anonymous.get(mount["target"], "")
            subpath = (mount.get("volume") or {}).get("subpath", "")
            found.append(Use(slot, mount["target"].rstrip("/"), source, subpath))
    return found


def _source(spec: Spec, mount: Json) -> str:
    source = mount.get("source", "")
    named = source and mount["type"] == "volume"
    return str(spec.model["volumes"][source]["name"] if named else source)


def same_source(a: str, b: str) -> bool:
    """The engine reports a folder by a longer path on an SSH host, and on Docker Desktop."""
    a, b = sorted((it.replace(HOME, "/", 1) for it in (a, b)), key=len)
    return a == b or (a.startswith("/") and a != "/" and b.endswith(a))


def handed_over(
    spec: Spec, services: Sequence[Service], holders: Sequence[Replica], replicas: Sequence[Replica]
) -> Iterator[tuple[Replica, Use]]:
    """Yield each of the `holders` with a mount by which a service would begin to share its data."""
    for use in (use for service in services for use in uses_of(spec, service)):
        if any(r.service == use.slot.service and r.run and _writes_to(r, use) for r in replicas):
            continue
        for holder in holders:
            lasting = holder.alive or holder.policy != NO_RESTART
            if lasting and holder.host == spec.host_of(use.slot) and _writes_to(holder, use):
                yield holder, use


def _writes_to(replica: Replica, use: Use) -> bool:
    # Services share folders for many reasons. One that is at the same path is the same data.
    folder = use.source.startswith("/")
    return not use.source.endswith(".sock") and any(
        same_source(it.source, use.source) and (not folder or it.target == use.target)
        for it in replica.writable
    )


@dataclass(frozen=True)
class Storage:
    """The facts from which to tell whether a deploy of `spec` starts a service on other data."""

    spec: Spec
    previous: Spec | None
    replicas: Sequence[Replica]
    # What the deploy is to make, and the project's volumes that exist.
    missing: Sequence[Resource]
    present: Sequence[Resource] = field(default=())

    def warnings(self, scope: Collection[str]) -> dict[str, list[str]]:
        """Return, by service, a sentence for each mount whose data does not come along."""
        services = self.spec.services.values()
        after = [use for it in services for use in uses_of(self.spec, it, read_only_too=True)]
        before = list(self._before())
        found = {}
        for service in (it for it in services if it.name in scope and it.replicas):
            own = [use for use in after if use.slot.service == service.name]
            old = [use for use in before if use.slot in service.slots]
            texts = dict(self._moved(service, old, own))
            for use in uses_of(self.spec, service):
                if not any(it.target == use.target or _same(it, use) for it in old):
                    texts = dict(self._unrelated(use, before, after)) | texts
            found[service.name] = [one_line(text, 1000) for text in texts.values()]
        return {name: texts for name, texts in found.items() if texts}

    def _before(self) -> Iterator[Use]:
        """What the last revision says, and what containers that it does not describe have."""
        recorded = self.previous.services if self.previous else {}
        for service in recorded.values():
            assert self.previous is not None
            yield from uses_of(self.previous, service)
            if not service.replicas:
                # It was scaled to 0, and has data if it ever ran.
                uses = uses_of(
                    self.previous, replace(service, config=service.config | {"scale": 1})
                )
                present = {it.name for it in self.present}
                yield from (it for it in uses if (copy_of(it.source) or it.source) in present)
        for replica in self.replicas:
            known = [it for of in (recorded, self.spec.services) if (it := of.get(replica.service))]
            # Its mounts include those that it borrows, which the lender answers for.
            borrows = any("volumes_from" in it.config for it in known)
            if replica.run and not borrows and all(it.digest != replica.digest for it in known):
                yield from (Use(replica.place, it.target, it.source) for it in replica.writable)

    def _moved(self, service: Service, old: list[Use], own: list[Use]) -> Iterator[tuple[str, str]]:
        """Yield a target and a sentence for each old mount that is dropped, changed or lost."""
        for use in reversed(old):
            here = [it for it in own if it.slot == use.slot]
            kept = next((it for it in here if _same(it, use)), None)
            if kept is None:
                successor = next((it for it in here if it.target == use.target), None)
                now = self._described(successor) if successor else "no volume"
                text = f"{service.name} starts with {now} at {use.target}."
                yield use.target, f"{text} Its data stays in {self._named(use)}."
            elif self._is_missing(kept) and not (service.scaling and use.slot.number > 1):
                text = f"{service.name} starts with {self._described(kept)} at {kept.target}"
                yield use.target, f"{text}, since the one that it had is not there."

    def _unrelated(
        self, use: Use, before: list[Use], after: list[Use]
    ) -> Iterator[tuple[str, str]]:
        """A mount that is new to its service may be meant to follow one that nobody has now."""
        text = f"{use.slot.service} starts with {self._described(use)} at {use.target}."
        dropped = [it for it in before if not any(_same(it, other) for other in after)]
        if older := [it for it in dropped if it.target == use.target]:
            yield (
                use.target,
                (
                    f"{text} The data that {older[0].slot.service} had there stays in "
                    f"{self._named(older[0])}."
                ),
            )
        elif self.previous is None and not before and self._is_missing(use):
            mounted = {copy_of(it.source) or it.source for it in after}
            idle = [
                it.title for it in self.present if it.kind == "volume" and it.name not in mounted
            ]
            if idle:
                yield use.target, f"{text} No service mounts the older {listed(sorted(idle))}."

    def _is_missing(self, use: Use) -> bool:
        place = copy_of(use.source) or use.source, self.spec.host_of(use.slot)
        return any(it.kind == "volume" and (it.name, it.host) == place for it in self.missing)

    def _described(self, use: Use) -> str:
        if self._is_missing(use) and not copy_of(use.source):
            return f"the new, empty volume {use.source}"
        return self._named(use)

    def _named(self, use: Use) -> str:
        if name := copy_of(use.source):
            copies = (self.previous.copies if self.previous else {}) | self.spec.copies
            inside = use.source.partition(f"{name}/it")[2]
            return f"the copy {name} of {copies.get(name, 'a folder')}{inside}"
        if use.source.startswith("/"):
            return f"the folder {use.source}"
        volume = f"the volume {use.source}"
        return f"{use.subpath} in {volume}" if use.subpath else volume


def _same(a: Use, b: Use) -> bool:
    return same_source(a.source, b.source) and a.subpath == b.subpath
