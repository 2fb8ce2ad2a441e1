"""Decides which host each slot runs on. Pure: the same facts give the same placement."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.mount_paths import DATA, copies_of
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Json, Service, Slot, Spec
from readyup.supervisor.planner.networking import Berth, Wiring
from readyup.supervisor.util.text import count, listed

# Steps of the search beyond one for each decision.
_BUDGET = 20_000


class PortClashError(ConfigError):
    """No placement gives every replica the host ports that it needs."""

    def __init__(self, hosts: int, clash: str) -> None:
        super().__init__(
            f"No placement on {count(hosts, 'host')} works: {clash}. "
            "A service that does not run on every host needs its container ports free on one of "
            "them. Give the services different ports, run them on every host, add hosts, or keep "
            "them all on one with x-readyup.hosts."
        )
        self.clash = clash


@dataclass(frozen=True)
class Past:
    """Where things are now. Hosts that are dead do not appear in it."""

    hosts: Mapping[Slot, str] = field(default_factory=dict)
    # The hosts that hold each volume and each writable copy.
    data: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The slot through which each service is reached from other hosts.
    doors: Mapping[str, Slot] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        previous: Spec | None,
        replicas: Sequence[Replica],
        living: Collection[str],
        held: Mapping[str, Sequence[str]],
    ) -> Past:
        """`held` names the volumes and copies on each host. The revision outranks containers."""
        hosts = {
            r.place: r.host for r in sorted(replicas, key=lambda r: r.running) if r.host in living
        }
        doors: dict[str, Slot] = {}
        for key, entry in (previous.placement if previous else {}).items():
            slot = Slot.from_key(key)
            if entry["host"] in living:
                hosts[slot] = entry["host"]
                doors |= {slot.service: slot} if "door" in entry else {}
        data: dict[str, list[str]] = {}
        for host, names in held.items():
            for name in names:
                data.setdefault(name, []).append(host)
        return cls(hosts, data, doors)


@dataclass
class _Group:
    """Slots that must share a host."""

    slots: list[Slot]
    allowed: list[str]
    # Where it stays if it can.
    kept: str | None = None


def place(spec: Spec, berths: Sequence[Berth], past: Past) -> dict[str, Json]:
    """Return the revision's placement, or raise `ConfigError` with the reason there is none."""
    groups = [_group(spec, slots, berths, past) for slots in _together(spec)]
    _keep_evenly(groups, past)
    # Not where data holds a slot: that is known only once it has run, and must rewire nothing.
    allowed = {
        slot: _allowed(service, slot, berths)
        for service in spec.services.values()
        for slot in service.slots
    }
    wiring = Wiring(spec, berths, allowed)
    search = _Search(spec, wiring, groups, past)
    search.run()
    return wiring.describe(search.hosts, search.doors)


def place_or_stay(spec: Spec, berths: Sequence[Berth], past: Past) -> tuple[dict[str, Json], str]:
    """As `place`, but a host that is new or has returned never makes a deploy impossible.

    Return the placement, and a warning if it leaves such a host unused.
    """
    try:
        return place(spec, berths, past), ""
    except PortClashError as error:
        used = [berth for berth in berths if berth.name in past.hosts.values()]
        unused = listed(berth.name for berth in berths if berth not in used)
        if used and unused:
            with suppress(ConfigError):
                warning = (
                    f"No replica runs on {unused}, since then {error.clash}. Give the services "
                    "different ports, or keep them and their callers together with x-readyup.hosts."
                )
                return place(spec, used, past), warning
        raise


def with_last_images(spec: Spec, previous: Spec | None) -> Spec:
    """Images are resolved after placing, yet a `VOLUME` of the running one holds a slot too."""
    last = previous.services if previous else {}
    services = {
        name: replace(it, image=last[name].image) if name in last else it
        for name, it in spec.services.items()
    }
    return replace(spec, services=services)


def lost_data(spec: Spec, previous: Spec | None, past: Past) -> Iterator[str]:
    """Warn of slots whose host is dead, and which had data there."""
    for key, entry in (previous.placement if previous else {}).items():
        slot = Slot.from_key(key)
        if (
            key in spec.placement
            and slot not in past.hosts
            and spec.services[slot.service].writable_mounts
        ):
            yield f"Slot {slot.number} of {slot.service} leaves its data behind on {entry['host']}."


def _data_of(spec: Spec, service: Service, *, written: bool = False) -> set[str]:
    """The named volumes and writable copies that a service mounts, or only those that it writes."""
    every = service.writable_mounts if written else service.config.get("volumes", [])
    mounts = [mount for mount in every if mount["type"] == "volume" and mount.get("source")]
    volumes = {spec.model["volumes"][mount["source"]]["name"] for mount in mounts}
    return volumes | {name for name in copies_of(spec, service) if name.startswith(DATA)}


def _together(spec: Spec) -> list[list[Slot]]:
    running = [service for service in spec.ordered if service.replicas]
    written = {name for service in running for name in _data_of(spec, service, written=True)}
    groups: list[tuple[set[object], list[Slot]]] = []
    lenders = {name for service in running for name in service.anchors}
    alone = []
    for service in running:
        shared: set[object] = {*_data_of(spec, service) & written}
        shared |= {Slot(name, 1) for name in service.anchors}
        for slot in service.slots:
            ties = shared | ({slot} if slot.service in lenders and slot.number == 1 else set())
            if not ties:
                alone.append([slot])
                continue
            joined = [group for group in groups if group[0] & ties]
            groups = [group for group in groups if not group[0] & ties]
            slots = [member for _, members in joined for member in members]
            groups.append((ties.union(*(group[0] for group in joined)), [*slots, slot]))
    return [slots for _, slots in groups] + alone


def _allowed(service: Service, slot: Slot, berths: Sequence[Berth]) -> list[str]:
    if own := [berth.name for berth in berths if berth.dedicated == slot.key]:
        return own
    shared = [berth for berth in berths if not berth.dedicated]
    asked = service.settings.get("hosts")
    names = [berth.name for berth in shared if not asked or berth.aliases & set(asked)]
    if not names:
        have = listed(berth.name for berth in shared) or "no host to share"
        wish = f"x-readyup.hosts names {listed(asked)}" if asked else "it needs a host"
        raise ConfigError(f"services.{service.name}: {wish}, and the target has {have}.")
    return names


def _group(spec: Spec, slots: list[Slot], berths: Sequence[Berth], past: Past) -> _Group:
    services = [spec.services[name] for name in dict.fromkeys(slot.service for slot in slots)]
    who = listed(service.name for service in services)
    options = [_allowed(spec.services[slot.service], slot, berths) for slot in slots]
    allowed = [name for name in options[0] if all(name in option for option in options)]
    if not allowed:
        raise ConfigError(
            f"The replicas of {who} share a volume or a namespace, so they need one host, and no "
            "host is allowed to all of them; check their `hosts` and `instance_type`."
        )
    stateful = [slot for slot in slots if spec.services[slot.service].writable_mounts]
    homes = {past.hosts[slot] for slot in stateful if slot in past.hosts}
    if stateful and not homes:
        held = [set(past.data[it]) for s in services for it in _data_of(spec, s) if it in past.data]
        # Data on every host, such as an external volume, holds nothing in place.
        narrowed = [name for name in allowed if all(name in hosts for hosts in held)]
        homes = set() if narrowed else set[str]().union(*held)
        allowed = narrowed or allowed
    if len(homes) > 1 or not homes <= set(allowed):
        raise ConfigError(
            f"The data of {who} lies on {listed(sorted(homes))}, and readyup moves no data. Keep "
            "it on one host that it may run on, or, if that host is dead, run `readyup forget`."
        )
    return _Group(slots, [*homes] or allowed)


def _keep_evenly(groups: list[_Group], past: Past) -> None:
    """A replica stays where it is, unless its host has more than its share of the service."""
    sizes = Counter(slot.service for group in groups for slot in group.slots)
    taken: Counter[tuple[str, str]] = Counter()
    extras: Counter[str] = Counter()
    for group in sorted(groups, key=lambda group: len(group.allowed)):
        slot = next((slot for slot in group.slots if slot in past.hosts), group.slots[0])
        host = group.allowed[0] if len(group.allowed) == 1 else past.hosts.get(slot)
        if host is None or host not in group.allowed:
            continue
        share, spare = divmod(sizes[slot.service], len(group.allowed))
        extra = taken[slot.service, host] >= share
        fair = not extra or (taken[slot.service, host] == share and extras[slot.service] < spare)
        if fair or len(group.allowed) == 1 or len(group.slots) > 1:
            group.kept = host
            taken[slot.service, host] += 1
            extras[slot.service] += extra


class _Search:
    """Takes the best choice at each step, and goes back only when host ports clash."""

    def __init__(self, spec: Spec, wiring: Wiring, groups: list[_Group], past: Past) -> None:
        self.spec, self.wiring, self.past = spec, wiring, past
        self.groups = sorted(groups, key=lambda group: (len(group.allowed) > 1, group.kept is None))
        self.hosts: dict[Slot, str] = {}
        self.doors: dict[str, Slot] = {}
        self.claims: dict[tuple[str, str], Slot] = {}
        self.load: Counter[object] = Counter()
        self.clash = ""

    def run(self) -> None:
        steps: list[_Group | Service] = []
        left = Counter(slot.service for group in self.groups for slot in group.slots)
        for group in self.groups:
            left.subtract(slot.service for slot in group.slots)
            names = dict.fromkeys(slot.service for slot in group.slots)
            steps += [group, *(self.spec.services[name] for name in names if not left[name])]
        # Each generator makes one choice at a time, and takes it back before the next.
        stack: list[Iterator[bool]] = []
        forward = True
        for _ in range(len(steps) + _BUDGET):
            if forward and len(stack) == len(steps):
                return
            if forward:
                step = steps[len(stack)]
                stack.append(
                    self._hosts_for(step) if isinstance(step, _Group) else self._door(step)
                )
            if not (forward := next(stack[-1], False)):
                stack.pop()
                if not stack:
                    break
        raise PortClashError(len(self.wiring.berths), self.clash)

    def _hosts_for(self, group: _Group) -> Iterator[bool]:
        first = group.slots[0].service
        order = sorted(
            group.allowed, key=lambda h: (h != group.kept, self.load[first, h], self.load[h])
        )
        wanted = [
            (s, port) for s in group.slots for port in self.spec.services[s.service].host_ports
        ]
        for host in order:
            weights = [key for slot in group.slots for key in (host, (slot.service, host))]
            for _ in self._claiming(host, wanted):
                self.hosts |= dict.fromkeys(group.slots, host)
                self.load.update(weights)
                yield True
                self.load.subtract(weights)

    def _door(self, service: Service) -> Iterator[bool]:
        by_host = {self.hosts[slot]: slot for slot in reversed(service.slots)}
        if not self.wiring.needs_door(service, by_host.keys()):
            yield True
            return
        last = self.past.doors.get(service.name)
        options = {*by_host.values(), *(slot for slot in service.slots if slot == last)}
        for slot in sorted(options, key=lambda slot: (slot != last, slot)):
            ports = [(slot, port) for port in self.wiring.door_ports(service)]
            for _ in self._claiming(self.hosts[slot], ports):
                self.doors[service.name] = slot
                yield True
                del self.doors[service.name]

    def _claiming(self, host: str, wanted: list[tuple[Slot, str]]) -> Iterator[None]:
        """Yield once, with the ports claimed, if they are free."""
        made = []
        for slot, port in wanted:
            if (holder := self.claims.get((host, port))) is None:
                self.claims[host, port] = slot
                made.append((host, port))
            elif holder != slot:
                both = f"{holder.service} and {slot.service} both"
                who = f"two replicas of {slot.service}" if holder.service == slot.service else both
                self.clash = self.clash or f"{who} need port {port} on {host}"
                break
        else:
            yield
        for claim in made:
            del self.claims[claim]
