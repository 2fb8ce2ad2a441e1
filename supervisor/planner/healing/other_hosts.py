"""Decides what a daemon that is installed on one host checks of the project's other hosts.

It cannot reach their engines. It sees only the ports that they publish for each other.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from readyup.supervisor.model.proxies import HEALTH_PORT, SERVING_PATH, parse_proxy_name
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.model.system import SYSTEM_SERVICES
from readyup.supervisor.planner.condition import SlotState, has_completed
from readyup.supervisor.planner.hosts.networking import declared_ports
from readyup.supervisor.planner.observation import PeerReport, Reach

_MAX_PORTS = 8


class RemoteCheck(NamedTuple):
    """A way to find out whether a service can be used on another host."""

    service: str
    host: str
    address: str
    # The check passes if any of them accepts a connection.
    ports: tuple[int, ...]
    # For a proxied service: its proxy there, and the path that says whether that has a replica.
    proxy: str = ""
    path: str = ""


def remote_checks(spec: Revision, host: str, completed: Collection[str]) -> list[RemoteCheck]:
    """Return the checks of the other hosts' proxies, and of the services that run only there."""
    return [*_proxy_checks(spec, host), *_ingress_checks(spec, host, completed)]


def _proxy_checks(spec: Revision, host: str) -> Iterator[RemoteCheck]:
    for proxy in spec.services.values():
        name, place = parse_proxy_name(proxy.name), spec.host_of(Slot(proxy.name, 1))
        ports = dict(proxy.settings.peer_ports)
        health_port = ports.pop(str(HEALTH_PORT), None)
        if name and place != host and health_port and ports:
            address, path = proxy.settings.peer_address, f"{SERVING_PATH}/{min(ports)}"
            yield RemoteCheck(name.service, place, address, (health_port,), proxy.name, path)


def _ingress_checks(spec: Revision, host: str, completed: Collection[str]) -> Iterator[RemoteCheck]:
    for key, entry in spec.placement.items():
        slot = Slot.from_key(key)
        service = spec.services.get(slot.service)
        if not (service and (ingress := entry.get("door"))):
            continue
        # A host that has a replica of its own does not use the ingress.
        if _slots_on(spec, service, host) or has_completed(service, slot, completed):
            continue
        ports = [(number, protocol) for number, _, protocol in ingress["ports"]]
        if service.name not in SYSTEM_SERVICES:
            ports += declared_ports(service)
        if tcp := [*dict.fromkeys(number for number, protocol in ports if protocol == "tcp")]:
            yield RemoteCheck(service.name, entry["host"], ingress["address"], (*tcp[:_MAX_PORTS],))


def _slots_on(spec: Revision, service: Service, host: str) -> int:
    return sum(spec.host_of(slot) == host for slot in service.slots)


def due_checks(
    checks: Iterable[RemoteCheck],
    slots: Iterable[SlotState],
    dependencies: Mapping[str, Collection[str]],
) -> frozenset[RemoteCheck]:
    """Return the checks to run now.

    A program may log or count a connection that sends nothing, so an ingress is checked only while
    a replica that needs it is failing.
    """
    failing = (it for it in slots if it.condition.evidence and not it.condition.evidence.passing)
    needed = {name for it in failing for name in dependencies.get(it.slot.service, ())}
    return frozenset(it for it in checks if it.proxy or it.service in needed)


def reach_by_service(
    checks: Iterable[RemoteCheck], results: Mapping[RemoteCheck, Reach]
) -> dict[str, Reach | None]:
    """Return each service's best result, or None if it has not been checked yet."""
    found: dict[str, list[Reach]] = {}
    for check in checks:
        name = parse_proxy_name(check.proxy)
        if name is None or name.kind == "proxy":
            found.setdefault(check.service, []).extend(filter(None, [results.get(check)]))
    return {
        service: max(own, key=lambda it: (it.up_for is not None, it.up_for or 0), default=None)
        for service, own in found.items()
    }


def peer_reports(spec: Revision, results: Mapping[RemoteCheck, Reach]) -> dict[str, PeerReport]:
    """Return what the other hosts' proxies have said, by the name of each proxy's service."""
    reports = {}
    for check, result in results.items():
        if check.proxy and result.has_answered and (service := spec.services.get(check.service)):
            # A proxy does not say how many of its replicas are ready.
            replicas = 0 if result.up_for is None else max(_slots_on(spec, service, check.host), 1)
            reports[check.proxy] = PeerReport(check.host, replicas)
    return reports
