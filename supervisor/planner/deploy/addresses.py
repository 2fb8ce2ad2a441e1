"""Lets a slot keep its IP addresses when its replica stops and another starts.

Clients such as nginx resolve a name only once. The engine gives a starting container the lowest
free address of its network, so the order of stops and starts decides who gets which.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from ipaddress import ip_address

from readyup.supervisor.model.intent import RolloutIntent
from readyup.supervisor.model.proxies import parse_proxy_name, proxy_name, service_behind
from readyup.supervisor.model.replica import AddressRequest, Replica, SlotAddresses
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.model.system import is_system
from readyup.supervisor.planner.actions import SlotAction, Start, Stop
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.deploy.old_replicas import stop_first
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.util.text import listed

# How long a start waits for a stop that is about to free a lower address.
_STOP_WAIT = 2.0
# A start that has taken this long has its address, and is running a hook.
_START_WAIT = 10.0


def with_addresses(
    goal: Goal, seen: Observation, intent: RolloutIntent | None, recorded: SlotAddresses
) -> Goal:
    """Return the goal with the slots' last addresses, and with those that they should keep.

    `intent` has the addresses from before an unfinished deploy. `recorded` has those of the last
    commit, which count for a slot whose replica has died.
    """
    spec, slots = goal.spec, set(goal.slots)
    serving = {it.id: it.addresses for it in intent.serving} if intent else {}
    last = {slot: it for slot, it in recorded.items() if slot in slots}
    # No client knows a proxied replica's address. Of several others, a new proxy gets the first's.
    named = (r for r in seen.replicas if not r.is_proxied)
    for replica in sorted(named, key=lambda r: (r.id in serving, -r.slot)):
        addresses = serving.get(replica.id) or replica.endpoints
        slot = _successor(goal, replica)
        is_in_slot = slot in slots and replica.host == spec.host_of(slot)
        if addresses and is_in_slot and not replica.draining:
            last[slot] = addresses
    last = {slot: it for slot, it in last.items() if _is_called(spec.services[slot.service])}
    kept: dict[Slot, Mapping[str, str]] = {}
    for name in {slot.service for slot in last}:
        service, networks = spec.services[name], _networks_with_clients(spec, name, seen.replicas)
        is_stopped_first = name in goal.restart or stop_first(spec, service)
        kept |= {
            slot: addresses
            for slot, addresses in last.items()
            if slot.service == name and (name in goal.resumed or not networks.isdisjoint(addresses))
            if is_stopped_first or not any(r.running for r in seen.at(slot))
        }
    can_reuse = all(r.has_reusable_addresses for r in seen.replicas)
    return replace(goal, last_addresses=last, addresses=kept, can_reuse_addresses=can_reuse)


def _successor(goal: Goal, replica: Replica) -> Slot:
    """Return the slot that takes over the replica's name. That changes with `proxy`."""
    spec, proxy = goal.spec, parse_proxy_name(replica.service)
    service = spec.services.get(service_behind(replica.service))
    if service is None or goal.undoing or service.is_proxied == bool(proxy):
        return replica.place
    if proxy is None:
        return Slot(proxy_name("proxy", service.name, replica.host), 1)
    here = (slot for slot in service.slots if spec.host_of(slot) == replica.host)
    return next(here, replica.place) if proxy.kind == "proxy" else replica.place


def addresses_of(slots: Iterable[SlotState]) -> dict[Slot, Mapping[str, str]]:
    """Return the addresses of the running replicas that a client might call."""
    called = ((it.slot, it.replica) for it in slots if _is_called(it.service))
    return {slot: replica.endpoints for slot, replica in called if replica and replica.endpoints}


def request_for_healing(
    slot: Slot, slots: Iterable[SlotState], last: SlotAddresses
) -> AddressRequest:
    """Return the addresses for the daemon's new replica: its slot's last, and no other slot's."""
    down = (it for it in slots if not (it.condition.good or (it.replica and it.replica.running)))
    others = (last.get(it.slot, {}) for it in down if it.slot != slot)
    return AddressRequest(last.get(slot, {}), frozenset(a for it in others for a in it.values()))


def _is_called(service: Service) -> bool:
    if proxy := parse_proxy_name(service.name):
        return proxy.kind == "proxy"
    # Tasks are sent through the store, and the store's clients resolve its name again.
    has_no_clients = service.is_job or service.only_takes_tasks or service.is_proxied
    return not (has_no_clients or is_system(service.name))


def _networks_with_clients(spec: Revision, name: str, replicas: Iterable[Replica]) -> set[str]:
    """Return the networks on which a running container might call the service."""
    clients = (
        r for r in replicas if r.service != service_behind(name) and not is_system(r.service)
    )
    external = (it["name"] for it in spec.model.get("networks", {}).values() if it.get("external"))
    return {network for replica in clients for network in replica.endpoints}.union(external)


def in_address_order(
    actions: Sequence[SlotAction], goal: Goal, seen: Observation, now: float
) -> list[SlotAction]:
    """Hold back the starts and stops that could give a slot's address to another container."""
    if not goal.addresses:
        return list(actions)
    ordered: list[SlotAction] = []
    moves: dict[str, list[Start | Stop]] = {}
    for it in actions:
        if isinstance(it, Start) or (isinstance(it, Stop) and it.slot in goal.addresses):
            moves.setdefault(it.replica.host, []).append(it)
        else:
            ordered.append(it)
    for host, own in moves.items():
        ordered += _HostAddresses(host, goal, seen, now).next_actions(own)
    return ordered


class _HostAddresses:
    """The addresses on one host that are free, or about to be, and that a slot needs back."""

    def __init__(self, host: str, goal: Goal, seen: Observation, now: float) -> None:
        def is_here(slot: Slot) -> bool:
            return goal.spec.host_of(slot) == host

        self._seen, self._now = seen, now
        self._wanted = {slot: it for slot, it in goal.addresses.items() if is_here(slot)}
        self._stopping = {slot: at for slot, at in seen.stopping.items() if slot in self._wanted}
        self._freed = [slot for slot in self._wanted if not any(r.running for r in seen.at(slot))]
        self._is_starting = any(
            is_here(slot) and now - began < _START_WAIT for slot, began in seen.starting.items()
        )

    def next_actions(self, actions: list[Start | Stop]) -> list[Start | Stop]:
        """Return the actions that may run now. Starts go first, so that no outage gets longer."""
        starts = [it for it in actions if isinstance(it, Start)]
        if not starts:
            return [] if self._is_starting else actions
        if not (self._freed or self._stopping):
            return list(starts)
        first = min(starts, key=lambda it: self._rank(it.slot))
        if self._is_starting or self._awaits_stop(first.slot):
            return []
        others = (self._wanted[it] for it in (*self._freed, *self._stopping) if it != first.slot)
        reserved = frozenset(address for it in others for address in it.values())
        return [
            replace(first, addresses=AddressRequest(self._wanted.get(first.slot, {}), reserved))
        ]

    def _rank(self, slot: Slot) -> float:
        addresses = self._wanted.get(slot, {}).values()
        return min((int(ip_address(it)) for it in addresses), default=math.inf)

    def _awaits_stop(self, slot: Slot) -> bool:
        """Whether a lower address could become free while the slot's replica starts."""
        # Programs that ignore SIGTERM are all killed at about the same time.
        freed_at = max((r.ended for r in self._seen.at(slot) if r.run), default=-math.inf)
        return any(
            self._rank(other) < self._rank(slot) and self._now - max(began, freed_at) < _STOP_WAIT
            for other, began in self._stopping.items()
        )


def stale_address_warnings(
    goal: Goal, slots: Sequence[SlotState], started: Collection[str]
) -> list[str]:
    """Warn of services that kept running while the address of one that they may call changed."""
    running = [it.replica for it in slots if it.replica and it.replica.running]
    present = {(r.service, *endpoint) for r in running for endpoint in r.endpoints.items()}
    moved = {
        service_behind(r.service): r.started
        for r in running
        if r.id in started
        if any(
            (r.service, *it) not in present for it in goal.last_addresses.get(r.place, {}).items()
        )
    }
    warnings = []
    for name, began in moved.items():
        older = {r.service for r in running if r.id not in started and r.started < began}
        # A service that the command leaves alone has no slot in the goal.
        older |= goal.spec.services.keys() - {it.slot.service for it in slots}
        if clients := [it for it in likely_clients(goal.spec, name) if it in older]:
            warnings.append(
                f"{listed(clients)} kept running and may have cached the old address of {name}. "
                f"{stale_address_remedy(goal, name)}"
            )
    return warnings


def likely_clients(spec: Revision, name: str) -> list[str]:
    """Return the services that depend on this one, and those that could be a proxy before it."""
    networks = spec.services[name].config.get("networks", {}).keys()
    needed = spec.with_dependencies([name])

    def is_client(other: Service) -> bool:
        shares_network = not networks.isdisjoint(other.config.get("networks", {}))
        may_be_proxy = other.published_ports and shares_network and other.name not in needed
        return bool(may_be_proxy) or any(d.service == name for d in other.dependencies)

    running = (it for it in spec.ordered if it.replicas and not (it.is_job or is_system(it.name)))
    return [it.name for it in running if is_client(it)]


def stale_address_remedy(goal: Goal, name: str) -> str:
    remedy = f"`restart: true` under a client's `depends_on: {name}` restarts that client too"
    if not goal.can_reuse_addresses:
        return f"{remedy}. On this engine, a replica gets a new address in any update order."
    if stop_first(goal.spec, goal.spec.services[name]):
        return f"{remedy}."
    return f"{remedy}, and `order: stop-first` would let {name} keep its address."
