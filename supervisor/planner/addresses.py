"""Lets a slot keep its IP addresses when its replica stops and another starts.

Clients such as nginx resolve a name only once. The engine gives a starting container the lowest
free address of its network, so the order of stops and starts decides who gets which.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from ipaddress import ip_address

from readyup.supervisor.model.intent import RolloutIntent
from readyup.supervisor.model.replica import AddressRequest, Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Slot
from readyup.supervisor.model.system import Role, is_system
from readyup.supervisor.planner.actions import SlotAction, Start, Stop
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.old_replicas import stop_first
from readyup.supervisor.util.text import listed

# How long a start waits for a stop that is about to free a lower address.
_STOP_WAIT = 2.0
# A start that has taken this long has its address, and is running a hook.
_START_WAIT = 10.0


def addresses_to_keep(
    goal: Goal, seen: Observation, intent: RolloutIntent | None
) -> dict[Slot, Mapping[str, str]]:
    """Return the addresses that a client may have cached, of the slots that may be stopped.

    `intent` has the addresses from before an unfinished deploy.
    """
    spec, slots = goal.spec, set(goal.slots)
    recorded = {it.id: it.addresses for it in intent.serving} if intent else {}
    found: dict[Slot, Mapping[str, str]] = {}
    for replica in sorted(seen.replicas, key=lambda r: r.id in recorded):
        addresses = recorded.get(replica.id) or replica.endpoints
        is_in_slot = replica.place in slots and replica.host == spec.host_of(replica.place)
        if addresses and is_in_slot and replica.role is Role.REPLICA and not replica.draining:
            found[replica.place] = addresses
    kept: dict[Slot, Mapping[str, str]] = {}
    for name in {slot.service for slot in found}:
        service = spec.services[name]
        if not service.is_job and (name in goal.restart or stop_first(spec, service)):
            networks = _networks_with_clients(spec, name, seen.replicas)
            kept |= {
                slot: addresses
                for slot, addresses in found.items()
                if slot.service == name and not networks.isdisjoint(addresses)
            }
    return kept


def _networks_with_clients(spec: Revision, name: str, replicas: Iterable[Replica]) -> set[str]:
    """Return the networks on which a running container might call the service."""
    called = spec.with_dependencies([name])
    clients = (r for r in replicas if r.service not in called and not is_system(r.service))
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
    spec: Revision, intent: RolloutIntent, slots: Sequence[SlotState], started: Iterable[str]
) -> list[str]:
    """Warn of services that kept running while the address of a dependency changed."""
    ids = set(started)
    replicas = [it.replica for it in slots if it.replica]
    fresh = {replica.service for replica in replicas if replica.id in ids}
    places = {replica.place for replica in replicas}
    present = {(r.service, *endpoint) for r in replicas for endpoint in r.endpoints.items()}
    moved = {
        it.service
        for it in intent.serving
        if it.service in fresh and Slot(it.service, it.slot) in places
        if any((it.service, *endpoint) not in present for endpoint in it.addresses.items())
        # Tasks are sent through the store, so the address of a task worker does not matter.
        if not spec.services[it.service].only_takes_tasks
    }
    still_running = {it.service for it in intent.serving} - fresh
    return [
        f"{service.name} kept running and may have cached the old address of {listed(called)}. "
        "`restart: true` under its depends_on restarts it too."
        for service in spec.ordered
        if service.name in still_running
        if (called := [d.service for d in service.dependencies if d.service in moved])
    ]
