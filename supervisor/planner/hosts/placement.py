"""Decides which host each slot runs on. The same input always gives the same placement."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.mount_paths import DATA, copies_of
from readyup.supervisor.model.proxies import parse_proxy_name
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Service, Slot
from readyup.supervisor.planner.hosts.networking import CrossHostNetwork, Node
from readyup.supervisor.util.text import count, listed

# How many steps the search may spend on backtracking before it gives up.
_MAX_BACKTRACKING_STEPS = 20_000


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
class CurrentPlacement:
    """Where slots and data are now. Dead hosts are left out."""

    hosts: Mapping[Slot, str] = field(default_factory=dict)
    # The hosts that hold each volume and each writable copy.
    data: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # By service, the slot of its ingress replica.
    ingress_slots: Mapping[str, Slot] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        previous: Revision | None,
        replicas: Sequence[Replica],
        live_hosts: Collection[str],
        data_by_host: Mapping[str, Sequence[str]],
    ) -> CurrentPlacement:
        """Read the placement from the revision, or else from the containers.

        `data_by_host` names the volumes and copies on each host.
        """
        hosts = {
            r.place: r.host
            for r in sorted(replicas, key=lambda r: r.running)
            if r.host in live_hosts
        }
        ingress_slots: dict[str, Slot] = {}
        for key, entry in (previous.placement if previous else {}).items():
            slot = Slot.from_key(key)
            if entry["host"] in live_hosts:
                hosts[slot] = entry["host"]
                if "door" in entry:
                    ingress_slots[slot.service] = slot
        # Every host has the proxies, so they do not show that it is in use.
        hosts = {slot: it for slot, it in hosts.items() if not parse_proxy_name(slot.service)}
        data: dict[str, list[str]] = {}
        for host, names in data_by_host.items():
            for name in names:
                data.setdefault(name, []).append(host)
        return cls(hosts, data, ingress_slots)


@dataclass
class _Group:
    """Slots that must share a host."""

    slots: list[Slot]
    allowed: list[str]
    # The host on which it stays if possible.
    preferred: str | None = None


def place(spec: Revision, nodes: Sequence[Node], current: CurrentPlacement) -> dict[str, Json]:
    """Return the revision's placement, or raise `ConfigError` with the reason there is none."""
    groups = [_make_group(spec, slots, nodes, current) for slots in _colocated_slots(spec)]
    _prefer_current_hosts(groups, current)
    # Unlike a group's allowed hosts, these ignore where the data is. That is known only after a
    # slot has run, and it must not change the network configuration.
    allowed = {
        slot: allowed_hosts(service, slot, nodes)
        for service in spec.services.values()
        for slot in service.slots
    }
    network = CrossHostNetwork(spec, nodes, allowed)
    search = _Search(spec, network, groups, current)
    search.run()
    return network.placement_entries(search.hosts, search.ingress_slots)


def place_with_fallback(
    spec: Revision, nodes: Sequence[Node], current: CurrentPlacement
) -> tuple[dict[str, Json], str]:
    """Like `place`, but fall back to the hosts already in use if ports would clash.

    A host that is new or has come back thus never makes a deploy impossible. Return the placement,
    and a warning if it leaves such a host unused.
    """
    try:
        return place(spec, nodes, current), ""
    except PortClashError as error:
        used = [node for node in nodes if node.name in current.hosts.values()]
        unused = listed(node.name for node in nodes if node not in used)
        if not (used and unused):
            raise
        try:
            placement = place(spec, used, current)
        except ConfigError:
            raise error from None
        return placement, (
            f"No replica runs on {unused}, because that would cause a port conflict: "
            f"{error.clash}. Give the services different ports, or keep them and their callers "
            "together with x-readyup.hosts."
        )


def with_last_images(spec: Revision, previous: Revision | None) -> Revision:
    """Return the spec with the previous revision's images, for use in placing.

    Images are resolved after placing, but a `VOLUME` in the running image also ties a slot to its
    host.
    """
    last = previous.services if previous else {}
    services = {
        name: replace(it, image=last[name].image) if name in last else it
        for name, it in spec.services.items()
    }
    return replace(spec, services=services)


def lost_data_warnings(
    spec: Revision, previous: Revision | None, current: CurrentPlacement
) -> Iterator[str]:
    """Yield a warning for each slot that had data on a host which is now dead."""
    for key, entry in (previous.placement if previous else {}).items():
        slot = Slot.from_key(key)
        if (
            key in spec.placement
            and slot not in current.hosts
            and spec.services[slot.service].writable_mounts
        ):
            yield f"Slot {slot.number} of {slot.service} leaves its data behind on {entry['host']}."


def _data_of(spec: Revision, service: Service, *, written: bool = False) -> set[str]:
    """Return the named volumes and writable copies that a service mounts, or only writes to."""
    every = service.writable_mounts if written else service.config.get("volumes", [])
    mounts = [mount for mount in every if mount["type"] == "volume" and mount.get("source")]
    volumes = {spec.model["volumes"][mount["source"]]["name"] for mount in mounts}
    return volumes | {name for name in copies_of(spec, service) if name.startswith(DATA)}


def _colocated_slots(spec: Revision) -> list[list[Slot]]:
    """Group the slots that must share a host, because they share data or a namespace."""
    running = [service for service in spec.ordered if service.replicas]
    written = {name for service in running for name in _data_of(spec, service, written=True)}
    groups: list[tuple[set[object], list[Slot]]] = []
    anchors = {name for service in running for name in service.namespace_and_volume_owners}
    alone = []
    for service in running:
        shared: set[object] = {*_data_of(spec, service) & written}
        shared |= {Slot(name, 1) for name in service.namespace_and_volume_owners}
        for slot in service.slots:
            ties = shared | ({slot} if slot.service in anchors and slot.number == 1 else set())
            if not ties:
                alone.append([slot])
                continue
            joined = [group for group in groups if group[0] & ties]
            groups = [group for group in groups if not group[0] & ties]
            slots = [member for _, members in joined for member in members]
            groups.append((ties.union(*(group[0] for group in joined)), [*slots, slot]))
    return [slots for _, slots in groups] + alone


def allowed_hosts(service: Service, slot: Slot, nodes: Sequence[Node]) -> list[str]:
    """Return the hosts on which the configuration lets a slot run."""
    if own := [node.name for node in nodes if node.dedicated == slot.key]:
        return own
    shared = [node for node in nodes if not node.dedicated]
    requested = service.settings.hosts
    names = [node.name for node in shared if not requested or node.aliases & set(requested)]
    if not names:
        available = listed(node.name for node in shared) or "no host to share"
        requirement = (
            f"x-readyup.hosts names {listed(requested)}" if requested else "it needs a host"
        )
        raise ConfigError(
            f"services.{service.name}: {requirement}, and the target has {available}."
        )
    return names


def _make_group(
    spec: Revision, slots: list[Slot], nodes: Sequence[Node], current: CurrentPlacement
) -> _Group:
    """Return the group with the hosts that suit all its slots and hold its data."""
    services = [spec.services[name] for name in dict.fromkeys(slot.service for slot in slots)]
    names = listed(service.name for service in services)
    options = [allowed_hosts(spec.services[slot.service], slot, nodes) for slot in slots]
    allowed = [name for name in options[0] if all(name in option for option in options)]
    if not allowed:
        raise ConfigError(
            f"The replicas of {names} share a volume or a namespace, so they need one host, but "
            "there is no host that all of them may run on; check their `hosts` and `instance_type`."
        )
    stateful = [slot for slot in slots if spec.services[slot.service].writable_mounts]
    data_hosts = {current.hosts[slot] for slot in stateful if slot in current.hosts}
    if stateful and not data_hosts:
        holders = [
            set(current.data[it])
            for s in services
            for it in _data_of(spec, s)
            if it in current.data
        ]
        # Data that is on every host, such as an external volume, does not restrict the choice.
        narrowed = [name for name in allowed if all(name in hosts for hosts in holders)]
        data_hosts = set() if narrowed else set[str]().union(*holders)
        allowed = narrowed or allowed
    if len(data_hosts) > 1 or not data_hosts <= set(allowed):
        raise ConfigError(
            f"The data of {names} is on {listed(sorted(data_hosts))}, and readyup does not move "
            "data. Keep the replicas and their data on one allowed host. If a host is permanently "
            "gone, run `readyup forget HOST`."
        )
    return _Group(slots, [*data_hosts] or allowed)


def _prefer_current_hosts(groups: list[_Group], current: CurrentPlacement) -> None:
    """Keep each group on its current host, unless the host has more than its even share."""
    sizes = Counter(slot.service for group in groups for slot in group.slots)
    taken: Counter[tuple[str, str]] = Counter()
    extras: Counter[str] = Counter()
    for group in sorted(groups, key=lambda group: len(group.allowed)):
        slot = next((slot for slot in group.slots if slot in current.hosts), group.slots[0])
        host = group.allowed[0] if len(group.allowed) == 1 else current.hosts.get(slot)
        if host is None or host not in group.allowed:
            continue
        share, remainder = divmod(sizes[slot.service], len(group.allowed))
        is_over_share = taken[slot.service, host] >= share
        is_balanced = not is_over_share or (
            taken[slot.service, host] == share and extras[slot.service] < remainder
        )
        if is_balanced or len(group.allowed) == 1 or len(group.slots) > 1:
            group.preferred = host
            taken[slot.service, host] += 1
            if is_over_share:
                extras[slot.service] += 1


class _Search:
    """A greedy search for hosts and ingress slots, which backtracks only if host ports clash."""

    def __init__(
        self,
        spec: Revision,
        network: CrossHostNetwork,
        groups: list[_Group],
        current: CurrentPlacement,
    ) -> None:
        self.spec, self.network, self.current = spec, network, current
        self.groups = sorted(
            groups, key=lambda group: (len(group.allowed) > 1, group.preferred is None)
        )
        self.hosts: dict[Slot, str] = {}
        self.ingress_slots: dict[str, Slot] = {}
        self.claims: dict[tuple[str, str], Slot] = {
            (host, f"{port.get('published')}/tcp"): Slot(service.name, 0)
            for service in spec.services.values()
            if service.is_proxied
            for port in service.published_ports
            for host in network.nodes
        }
        self.load: Counter[object] = Counter()
        self.clash = ""

    def run(self) -> None:
        steps: list[_Group | Service] = []
        left = Counter(slot.service for group in self.groups for slot in group.slots)
        for group in self.groups:
            left.subtract(slot.service for slot in group.slots)
            names = dict.fromkeys(slot.service for slot in group.slots)
            steps += [group, *(self.spec.services[name] for name in names if not left[name])]
        # Each generator applies one choice at a time, and reverts it before it tries the next.
        stack: list[Iterator[bool]] = []
        forward = True
        for _ in range(len(steps) + _MAX_BACKTRACKING_STEPS):
            if forward and len(stack) == len(steps):
                return
            if forward:
                step = steps[len(stack)]
                stack.append(
                    self._try_hosts(step)
                    if isinstance(step, _Group)
                    else self._try_ingress_slots(step)
                )
            if not (forward := next(stack[-1], False)):
                stack.pop()
                if not stack:
                    break
        raise PortClashError(len(self.network.nodes), self.clash)

    def _try_hosts(self, group: _Group) -> Iterator[bool]:
        """Try each host for the group: its preferred host first, then the least loaded."""
        first = group.slots[0].service
        order = sorted(
            group.allowed, key=lambda h: (h != group.preferred, self.load[first, h], self.load[h])
        )
        wanted = [
            (s, port) for s in group.slots for port in self.spec.services[s.service].host_ports
        ]
        for host in order:
            weights = [key for slot in group.slots for key in (host, (slot.service, host))]
            for _ in self._claim_ports(host, wanted):
                self.hosts |= dict.fromkeys(group.slots, host)
                self.load.update(weights)
                yield True
                self.load.subtract(weights)

    def _try_ingress_slots(self, service: Service) -> Iterator[bool]:
        """Try each choice of ingress slot for the service, the current one first."""
        by_host = {self.hosts[slot]: slot for slot in reversed(service.slots)}
        if not self.network.needs_ingress(service, by_host.keys()):
            yield True
            return
        last = self.current.ingress_slots.get(service.name)
        options = {*by_host.values(), *(slot for slot in service.slots if slot == last)}
        for slot in sorted(options, key=lambda slot: (slot != last, slot)):
            ports = [(slot, port) for port in self.network.ingress_ports(service)]
            for _ in self._claim_ports(self.hosts[slot], ports):
                self.ingress_slots[service.name] = slot
                yield True
                del self.ingress_slots[service.name]

    def _claim_ports(self, host: str, wanted: list[tuple[Slot, str]]) -> Iterator[None]:
        """Yield once, with the ports claimed, if they are free."""
        claimed = []
        for slot, port in wanted:
            if (holder := self.claims.get((host, port))) is None:
                self.claims[host, port] = slot
                claimed.append((host, port))
            elif holder != slot:
                both = f"{holder.service} and {slot.service} both"
                who = f"two replicas of {slot.service}" if holder.service == slot.service else both
                self.clash = self.clash or f"{who} need port {port} on {host}"
                break
        else:
            yield
        for claim in claimed:
            del self.claims[claim]
