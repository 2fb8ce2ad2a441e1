"""Decides which slot gets the data of each container that `deploy --adopt` takes over."""

from __future__ import annotations

import itertools
import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError
from readyup.supervisor.model import compose_labels
from readyup.supervisor.model.mount_paths import copy_name
from readyup.supervisor.model.mounts import DataMount, mounts_in, mounts_of, slot_volumes
from readyup.supervisor.model.replica import ADOPTED_VOLUMES_LABEL, Mount, Replica
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Slot
from readyup.supervisor.planner.data.baseline import Baseline
from readyup.supervisor.planner.deploy.changes import Change
from readyup.supervisor.planner.deploy.undo_containers import made_by
from readyup.supervisor.util.text import count, listed, one_line


def with_slots(spec: Revision, base: Baseline, containers: Iterable[Replica]) -> list[Replica]:
    """Return Compose's containers, each with the service and the slot that it stands for.

    Compose's numbers can have gaps. A container whose number is too high takes a free slot.
    """
    found = [
        replace(
            it,
            service=it.labels.get(compose_labels.SERVICE, ""),
            slot=compose_labels.number_in(it.labels),
        )
        for it in containers
    ]
    taken = {it.place for it in (*found, *_own_replicas(base))}
    placed = []
    for it in sorted(found, key=lambda it: (it.place, not it.alive, -it.epoch)):
        slots = spec.services[it.service].slots if it.service in spec.services else []
        free = [] if it.place in slots else [slot for slot in slots if slot not in taken]
        taken.update(free[:1])
        placed.append(replace(it, slot=free[0].number) if free else it)
    return placed


def _own_replicas(base: Baseline) -> list[Replica]:
    """Return the replicas that have run, except those of an adoption that will be undone."""
    intent = base.state.unfinished
    undone = intent if intent and intent.compose else None
    return [it for it in base.replicas if it.run and not (undone and made_by(undone, it))]


def _data_holders(base: Baseline, adopted: Iterable[Replica]) -> list[Replica]:
    """Return, for each slot that has no replica, the container of Compose that has its data."""
    filled = {it.place for it in _own_replicas(base)}
    holders: dict[Slot, Replica] = {}
    for it in adopted:
        if it.place not in filled:
            holders.setdefault(it.place, it)
    return list(holders.values())


def with_adopted_hosts(
    earlier: Revision | None, project: str, base: Baseline, adopted: Iterable[Replica]
) -> Revision | None:
    """Return the earlier placement, with each slot on the host where Compose has its data."""
    remote = (it for it in _data_holders(base, adopted) if it.host != "local")
    if not (hosts := {it.place.key: {"host": it.host} for it in remote}):
        return earlier
    earlier = earlier or Revision(project)
    return replace(earlier, placement=hosts | earlier.placement)


def with_adopted_volumes(spec: Revision, base: Baseline, adopted: Iterable[Replica]) -> Revision:
    """Return the revision with every anonymous volume that was ever adopted, or is now.

    They belong to the deployment and not to a revision, so a rollback keeps them too. After `down`
    the ledger's mounts have them, and without a ledger the replicas' labels do.
    """
    previous = base.previous.adopted_volumes if base.previous else {}
    volumes = {key: dict(it) for key, it in previous.items()}
    recorded = [(it.slot, Mount(it.source, it.target)) for it in base.state.mounts]
    labelled = [
        (replica.place, mount)
        for replica in _own_replicas(base)
        for mount in replica.writable
        if mount.source in replica.labels.get(ADOPTED_VOLUMES_LABEL, "").split()
    ]
    new = [
        (it.place, mount)
        for it in _data_holders(base, adopted)
        for mount in it.writable
        if mount.target in _anonymous_paths(spec, it.place)
    ]
    for slot, mount in (*recorded, *labelled, *new):
        if mount.is_anonymous:
            volumes.setdefault(slot.key, {})[mount.target] = mount.source
    return spec if volumes == spec.adopted_volumes else replace(spec, adopted_volumes=volumes)


def _anonymous_paths(spec: Revision, slot: Slot) -> Collection[str]:
    service = spec.services.get(slot.service)
    paths = slot_volumes(spec.name, service, slot.number) if service else ()
    return {posixpath.normpath(it) for it in paths}


def refuse_unsafe(request: ResolvedRequest, base: Baseline) -> None:
    """Raise if the containers may be another project's, or a service would lose its data."""
    spec, adopted = request.spec, request.adopted
    known = {*spec.services, *spec.spared}
    if adopted and not base.replicas and not any(it.service in known for it in adopted):
        services = one_line(listed(sorted({it.service for it in adopted})))
        raise ConfigError(
            f"Compose's project {spec.name} has no service in common with this file: Compose has "
            f"{services}. {NOTHING_TOUCHED} Use another name with -p, or pass --replace."
        )
    if problems := [text for _, text, is_written in _moved_data(spec, base, adopted) if is_written]:
        remedy = "Mount the data as Compose does, or pass --replace to start without it."
        raise ConfigError("\n".join([*problems, f"{NOTHING_TOUCHED} {remedy}"]))
    if problems := list(_displaced_data(spec, base, adopted)):
        remedy = (
            "To keep the earlier data, remove Compose's container with `docker compose rm --stop "
            "SERVICE`, and deploy again. To use Compose's volume instead, pass --replace."
        )
        raise ConfigError("\n".join([*problems, f"{NOTHING_TOUCHED} {remedy}"]))


def _displaced_data(spec: Revision, base: Baseline, adopted: Iterable[Replica]) -> Iterator[str]:
    """Describe each anonymous volume of a slot whose place one of Compose's would take.

    `docker compose down` and `up` lead to that, and Compose's volume then began empty.
    """
    mounts = [*base.state.mounts, *(mounts_in(base.trusted) if base.trusted else ())]
    earlier = {(it.slot, it.target): it.source for it in mounts}
    for it in _data_holders(base, adopted):
        service = spec.services.get(it.service)
        if not service or service.is_job or it.place not in service.slots:
            continue
        for mount in it.writable:
            old = earlier.get((it.place, mount.target), mount.source)
            is_adopted = mount.is_anonymous and mount.target in _anonymous_paths(spec, it.place)
            if is_adopted and old != mount.source:
                yield one_line(
                    f"{it.service} has its data at {mount.target} in the volume {old}, and "
                    f"Compose's {it.name} has another volume there, which started out empty.",
                    1000,
                )


def _moved_data(
    spec: Revision, base: Baseline, adopted: Iterable[Replica]
) -> Iterator[tuple[str, str, bool]]:
    """Yield each mount whose data a slot would not have: service, message, and if it is written."""
    for it in _data_holders(base, adopted):
        service = spec.services.get(it.service)
        if not (service and it.place in service.slots):
            continue
        writable = [use for use in mounts_of(spec, service) if use.slot == it.place]
        mounts = [m for m in mounts_of(spec, service, read_only_too=True) if m.slot == it.place]
        for source, target in it.writable:
            old = DataMount(it.place, it.host, target, source)
            same = (m for m in mounts if m.host == it.host and _has_data_of(m, old))
            is_outside = any(
                m.startswith("container:") for m in service.config.get("volumes_from", ())
            )
            # A plan does not know the volumes of an image that it has not got.
            is_unknown = not service.image.id and Mount(source, target).is_anonymous
            if not (any(same) or is_outside or is_unknown):
                new = next((m for m in mounts if m.target == target), None)
                yield it.service, _describe_move(it, old, new), new is None or new in writable


def _has_data_of(new: DataMount, old: DataMount) -> bool:
    if old.source.startswith("/"):
        return new.source.startswith("/") and f"{old.data}/".startswith(f"{new.data.rstrip('/')}/")
    return new.source == old.source


def _describe_move(container: Replica, old: DataMount, new: DataMount | None) -> str:
    had = f"Compose's {container.name} has {old.source} at {old.target}"
    if new is None:
        text = f"{had}, and {container.service} would have nothing there."
    elif new.host != old.host:
        text = f"{had} on {old.host}, and {container.service} would run on {new.host}."
    elif copy_name(new.source):
        text = (
            f"{had}, and {container.service} would get a copy of this machine's files. Write the "
            "host's absolute path in the file, or make the mount read-only."
        )
    else:
        text = f"{had}, and {container.service} would get {new.source}."
    return one_line(text, 1000)


def warnings(request: ResolvedRequest, base: Baseline) -> dict[str, list[str]]:
    """Return, by service, a warning for each container or volume that is left behind."""
    spec, found = request.spec, dict[str, list[str]]()
    for service, text, _ in _moved_data(spec, base, request.adopted):
        found.setdefault(service, []).append(f"{text} The data stays where it is.")
    holders = _data_holders(base, request.adopted)
    for it in request.adopted:
        own = spec.services.get(it.service)
        if own is None:
            why = "its service is not in the file"
        elif it.place not in own.slots:
            why = f"the file asks for {count(len(own.slots), 'replica')}"
        elif it not in holders and any(mount.is_anonymous for mount in it.writable):
            why = "another container fills its slot"
        else:
            continue
        sources = sorted(mount.source for mount in it.writable)
        data = f" Its data stays in {listed(sources)}." if sources else ""
        text = f"Compose's {it.name} is removed and not replaced, since {why}.{data}"
        found.setdefault(it.service, []).append(one_line(text, 1000))
    return found


def with_adoption_changes(found: Sequence[Change], request: ResolvedRequest) -> list[Change]:
    """Return a plan's changes, with what becomes of each of Compose's containers."""
    changes = {it.service: it for it in found}
    for name, group in itertools.groupby(request.adopted, lambda it: it.service):
        theirs = list(group)
        names = one_line(listed([it.name for it in theirs]))
        change = changes.get(name, Change(name, "remove", 0, 0))
        reasons = [f"Compose has {names}"] + [
            f"slot {it.slot} keeps the anonymous volume at {one_line(target)}"
            for it in theirs
            for target, source in request.spec.adopted_volumes.get(it.place.key, {}).items()
            if Mount(source, target) in it.writable
        ]
        if change.action == "create":
            change = replace(change, action="replace", reasons=[], order="stop-first")
        elif change.action == "keep":
            change = replace(change, action="update")
        current = max(change.current, len(theirs))
        changes[name] = replace(change, current=current, reasons=[*reasons, *change.reasons])
    return list(changes.values())
