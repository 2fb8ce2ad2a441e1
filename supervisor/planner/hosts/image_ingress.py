"""Gives an ingress to services whose ports are only in their image's EXPOSE.

This is a second step after placing, because an image is resolved only once its hosts are known. It
moves no slot and refuses nothing: a service whose ports cannot be published gets a warning.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from readyup.supervisor.model.proxies import parse_proxy_name
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Service, Slot, compose_container_name
from readyup.supervisor.model.system import is_system
from readyup.supervisor.planner.hosts.networking import Node, declared_ports, hostnames
from readyup.supervisor.planner.hosts.placement import allowed_hosts
from readyup.supervisor.util.text import listed

# The engine starts a process for each published port, and an image may expose a range of thousands.
_MAX_PORTS = 64
# The keys of a service whose values can hold another service's address.
_KEYS_WITH_ADDRESSES = (
    "command",
    "entrypoint",
    "environment",
    "healthcheck",
    "links",
    "post_start",
    "pre_stop",
)


@dataclass(frozen=True)
class Callee:
    """A service that declares no port, and that may be called from a host on which it is absent."""

    name: str
    # The services that depend on it, directly or not, or that mention it.
    callers: list[str]
    # Those of `callers` that depend on it.
    dependents: list[str]


def find_callees(spec: Revision, nodes: Sequence[Node]) -> list[Callee]:
    """Return the services of a placed revision that need an ingress from their image's ports."""
    running = [
        it
        for name, it in sorted(spec.services.items())
        if it.replicas and not parse_proxy_name(name)
    ]
    found = []
    for service in running:
        if service.is_job or is_system(service.name) or declared_ports(service):
            continue
        all_dependents = spec.with_dependents([service.name])
        callers, dependents = [], []
        for other in running:
            # A service in another's network namespace uses that one's /etc/hosts.
            mode = f"service:{other.name}"
            users = [other, *(s for s in running if s.config.get("network_mode") == mode)]
            if not (names := _names_to_resolve(spec, service, other)):
                continue
            if any(user.name in all_dependents for user in users):
                dependents.append(other.name)
            if other.name in dependents or any(_mentions(spec, user, names) for user in users):
                callers.append(other.name)
        may_run = {
            host
            for name in callers
            for slot in spec.services[name].slots
            for host in allowed_hosts(spec.services[name], slot, nodes)
        }
        if may_run - {spec.host_of(slot) for slot in service.slots}:
            found.append(Callee(service.name, callers, dependents))
    return found


def _names_to_resolve(spec: Revision, service: Service, caller: Service) -> list[str]:
    """Return the caller's names for the service, unless its `extra_hosts` has the address."""
    own = {line.partition("=")[0] for line in caller.config.get("extra_hosts", [])}
    names = hostnames(spec, service, caller)
    if not names or service.name in own:
        return []
    return [*names, *(compose_container_name(spec.name, slot) for slot in service.slots)]


def _mentions(spec: Revision, service: Service, names: Sequence[str]) -> bool:
    """Whether the service's configuration holds one of the names in a place where a host could be.

    A part of a longer name or of a path does not count, and neither does a URL's scheme.
    """
    values = [
        *(service.config.get(key) for key in _KEYS_WITH_ADDRESSES),
        *service.settings.ready,
        *(
            spec.contents.get(f"{kind}/{it['source']}")
            for kind in ("configs", "secrets")
            for it in service.config.get(kind, [])
        ),
    ]
    either = "|".join(map(re.escape, names))
    pattern = re.compile(rf"(?://|:-|(?<![\w./-]))(?:{either})(?![\w-]|\.\w|://)")
    return any(map(pattern.search, _strings_in(values)))


def _strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings_in(item)


class ImageIngress:
    """Adds ingress replicas, and their callers' names for them, to a placed revision.

    `foreign_ports` gives, by host, the ports that something other than the revision's services
    holds, as `5432/tcp`.
    """

    def __init__(
        self,
        spec: Revision,
        nodes: Sequence[Node],
        previous: Revision | None,
        replicas: Sequence[Replica],
        foreign_ports: Mapping[str, Collection[str]],
    ) -> None:
        self._spec = replace(spec, placement=dict(spec.placement))
        self._previous, self._replicas = previous or Revision(spec.name), replicas
        self._addresses = {node.name: node.private_address for node in nodes}
        # By host and port, who holds it.
        self._holders = {
            (host, port): "another program"
            for host, ports in foreign_ports.items()
            for port in ports
        }
        for key, entry in spec.placement.items():
            service = spec.services[Slot.from_key(key).service]
            ports = _host_ports(service, entry)
            self._holders |= {(entry["host"], port): service.name for port in ports}

    def add(self, callees: Sequence[Callee]) -> tuple[Revision, list[str]]:
        """Return the revision with the ingresses, and a warning for each service out of reach."""
        # Of two services that are called on the same port, the one that has it keeps it.
        ordered = sorted(callees, key=lambda it: self._last_ingress_slot(it.name) is None)
        warnings = [self._connect(it) for it in ordered if self._remote_slots(it.name, it.callers)]
        for callee in ordered:
            if not self._remote_slots(callee.name, callee.callers):
                self._publish_in_advance(self._spec.services[callee.name])
        return self._spec, [it for it in warnings if it]

    def _connect(self, callee: Callee) -> str | None:
        """Make a service reachable for its callers on other hosts, or return a warning."""
        spec, service = self._spec, self._spec.services[callee.name]
        if not _image_ports(service):
            # With no id the image is not known yet, as in a plan before the first pull.
            remote = self._remote_slots(service.name, callee.dependents) if service.image.id else []
            return (
                _warning(service, remote, "Its image exposes no port either.") if remote else None
            )
        remote, last = (
            self._remote_slots(service.name, callee.callers),
            self._last_ingress_slot(service.name),
        )
        options = sorted(service.slots, key=lambda slot: slot != last)
        slot = next((slot for slot in options if not self._obstacle(slot)), None)
        if slot is None:
            reason = f"Its image's ports are not published, because {self._obstacle(options[0])}."
            return _warning(service, remote, reason)
        address = self._publish(slot)
        for caller in remote:
            entry = spec.placement[caller.key]
            names = dict.fromkeys(hostnames(spec, service, spec.services[caller.service]), address)
            spec.placement[caller.key] = entry | {"names": names | entry["names"]}
        return None

    def _publish_in_advance(self, service: Service) -> None:
        """Publish the ports of a service whose callers are all beside it, if that replaces nothing.

        A caller can then move or scale to another host without a restart of this service.
        """
        last = self._last_ingress_slot(service.name)
        if not (last or service.stop_first):
            # With a fixed host port, its old and new replicas could no longer overlap.
            return
        slot = last or service.slots[0]
        if _image_ports(service) and not self._is_unchanged(slot) and not self._obstacle(slot):
            self._publish(slot)

    def _is_unchanged(self, slot: Slot) -> bool:
        """Whether the slot keeps its replica if nothing is added to its placement."""
        spec, last = self._spec, self._previous.services.get(slot.service)
        is_same_service = last is not None and last.digest == spec.services[slot.service].digest
        if is_same_service and self._previous.placement.get(slot.key) == spec.placement[slot.key]:
            return True
        return any(it.place == slot and spec.wants(it) for it in self._replicas)

    def _remote_slots(self, service: str, callers: Sequence[str]) -> list[Slot]:
        """Return the callers' slots on hosts that have no replica of the service."""
        spec = self._spec
        hosts = {spec.host_of(slot) for slot in spec.services[service].slots}
        slots = (slot for name in callers for slot in spec.services[name].slots)
        return [slot for slot in slots if spec.host_of(slot) not in hosts]

    def _last_ingress_slot(self, service: str) -> Slot | None:
        slots, placement = self._spec.services[service].slots, self._previous.placement
        return next((slot for slot in slots if "door" in placement.get(slot.key, {})), None)

    def _obstacle(self, slot: Slot) -> str | None:
        """Return why the slot cannot publish its image's ports, or None if it can."""
        spec = self._spec
        service, host = spec.services[slot.service], spec.host_of(slot)
        ports, networks = _image_ports(service), spec.model.get("networks", {})
        if len(ports) > _MAX_PORTS:
            return f"there are more than {_MAX_PORTS}"
        if all(networks.get(key, {}).get("internal") for key in service.config["networks"]):
            return "it is only on internal networks"
        if not self._addresses.get(host):
            return f"{host} has no private address"
        for port in ports:
            if holder := self._holders.get((host, port)):
                return f"{holder} uses port {port} on {host}"
        return None

    def _publish(self, slot: Slot) -> str:
        """Make the slot its service's ingress, and return the address that callers use."""
        spec = self._spec
        host, ports = spec.host_of(slot), _image_ports(spec.services[slot.service])
        self._holders |= {(host, port): slot.service for port in ports}
        parts = (port.partition("/") for port in ports)
        ingress = {
            "address": self._addresses[host],
            "ports": sorted([int(number), int(number), protocol] for number, _, protocol in parts),
        }
        spec.placement[slot.key] = spec.placement[slot.key] | {"door": ingress}
        return self._addresses[host]


def _image_ports(service: Service) -> list[str]:
    return [port for port in service.image.ports if re.fullmatch(r"[1-9]\d*/(?:tcp|udp)", port)]


def _host_ports(service: Service, entry: Json) -> set[str]:
    """Return the host ports that one of the service's replicas takes."""
    ingress = entry.get("door", {}).get("ports", [])
    ports = {*service.host_ports, *(f"{number}/{protocol}" for number, _, protocol in ingress)}
    if service.config.get("network_mode") == "host":
        ports |= {f"{number}/{protocol}" for number, protocol in declared_ports(service)}
        ports |= {*service.image.ports, *(f"{number}/tcp" for number in service.probed_ports)}
    return ports


def _warning(service: Service, callers: Sequence[Slot], reason: str) -> str:
    names = list(dict.fromkeys(slot.service for slot in callers))
    return (
        f"{listed(names)} {'runs' if len(names) == 1 else 'run'} on a host without {service.name}, "
        f"which declares no port, so its name does not resolve there. {reason} If other services "
        "call it, list its ports under `expose`, or keep it and its callers together with "
        "x-readyup.hosts."
    )
