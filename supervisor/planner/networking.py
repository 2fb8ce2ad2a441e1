"""How a service's name leads to it from other hosts.

One replica, the door, publishes the service's container ports on its host's private address. Hosts
that run no replica of the service get that address in their containers' hosts files.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from readyup.supervisor.compose.short_syntax import port_range
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.spec import STORE, Json, Service, Slot, Spec
from readyup.supervisor.store import config as store


@dataclass(frozen=True)
class Berth:
    """A host that can take replicas."""

    name: str
    private_address: str = ""
    aliases: frozenset[str] = frozenset()
    # `service:slot`, if the host exists for that one replica.
    dedicated: str = ""


def store_port(project: str) -> int:
    """The store's port on its host: one of its own, so that it clashes with no other Redis."""
    return 20000 + int(hashlib.sha256(project.encode()).hexdigest()[:8], 16) % 10000


class Wiring:
    def __init__(
        self, spec: Spec, berths: Sequence[Berth], allowed: Mapping[Slot, list[str]]
    ) -> None:
        self.spec = spec
        self.berths = {berth.name: berth for berth in berths}
        self._may_run: dict[str, set[str]] = {}
        for slot, hosts in allowed.items():
            self._may_run.setdefault(slot.service, set()).update(hosts)

    def needs_door(self, service: Service, hosts: Collection[str]) -> bool:
        # Where callers may run, not where they do: moving one must not replace this service.
        callers = (s for s in self.spec.services.values() if self._names(service, s))
        elsewhere = any(self._may_run.get(caller.name, set()) - set(hosts) for caller in callers)
        return elsewhere and bool(_container_ports(service))

    def door_ports(self, service: Service) -> list[str]:
        """The host ports that its door takes, as `8000/tcp`."""
        return [f"{outer}/{protocol}" for outer, _, protocol in self._published(service)]

    def describe(self, hosts: Mapping[Slot, str], doors: Mapping[str, Slot]) -> dict[str, Json]:
        addresses = {name: self._private(hosts[slot], name) for name, slot in doors.items()}
        present = {(slot.service, host) for slot, host in hosts.items()}
        placement = {}
        for slot, host in sorted(hosts.items()):
            service = self.spec.services[slot.service]
            far = [self.spec.services[name] for name in doors if (name, host) not in present]
            names = {name: addresses[s.name] for s in far for name in self._names(s, service)}
            entry: Json = {"host": host, "names": names}
            if doors.get(slot.service) == slot:
                ports = [list(port) for port in self._published(service)]
                entry["door"] = {"address": addresses[slot.service], "ports": ports}
            if service.uses_store and any(s.name == STORE for s in far):
                entry["store_port"] = store_port(self.spec.name)
            placement[slot.key] = entry
        return placement

    def _private(self, host: str, service: str) -> str:
        if address := self.berths[host].private_address:
            return address
        raise ConfigError(
            f"{service} must be reached from other hosts, and {host} has no private address. Name "
            "one under the target's `private_addresses`; readyup opens no port on a public one."
        )

    def _published(self, service: Service) -> list[tuple[int, int, str]]:
        """The host port, the container's port and the protocol of each port that a door adds."""
        if service.name == STORE:
            return [(store_port(self.spec.name), store.PORT, "tcp")]
        everywhere = {
            (port["target"], port.get("protocol", "tcp"))
            for port in service.config.get("ports", [])
            if str(port.get("published")) == str(port["target"])
            and port.get("host_ip", "") in ("", "0.0.0.0")
        }
        return [
            (n, n, kind) for n, kind in _container_ports(service) if (n, kind) not in everywhere
        ]

    def _names(self, service: Service, caller: Service) -> list[str]:
        """The names by which the caller knows the service."""
        networks = service.config.get("networks", {})
        shared = [
            networks[key] or {} for key in caller.config.get("networks", {}) if key in networks
        ]
        if caller.name == service.name or not shared:
            return []
        if service.name == STORE:
            guests = (s for s in self.spec.services.values() if caller.name in (s.name, *s.hosts))
            return [store.hostname(self.spec.name)] * any(guest.uses_store for guest in guests)
        links = (link.partition(":") for link in caller.config.get("links", []))
        names = [service.name, service.config.get("container_name")]
        names += [alias for how in shared for alias in how.get("aliases", [])]
        return list(
            filter(None, [*names, *(alias for to, _, alias in links if to == service.name)])
        )


def _container_ports(service: Service) -> list[tuple[int, str]]:
    ports = [(int(p["target"]), p.get("protocol", "tcp")) for p in service.config.get("ports", [])]
    for entry in service.config.get("expose", []):
        numbers, _, protocol = str(entry).partition("/")
        ports += [(number, protocol.lower() or "tcp") for number in port_range(numbers) or ()]
    return sorted(set(ports))


def wired(service: Service, entry: Json) -> Service:
    """Return the service as one slot's container is made from it."""
    config = dict(service.config)
    own = {line.partition("=")[0] for line in config.get("extra_hosts", [])}
    if added := [f"{name}={to}" for name, to in entry["names"].items() if name not in own]:
        config["extra_hosts"] = [*config.get("extra_hosts", []), *added]
    if door := entry.get("door"):
        config["ports"] = config.get("ports", []) + [
            {"host_ip": door["address"], "published": str(outer), "target": inner, "protocol": kind}
            for outer, inner, kind in door["ports"]
        ]
    if port := entry.get("store_port"):
        url = config["environment"]["READYUP_STORE_URL"].replace(f":{store.PORT}/", f":{port}/")
        config["environment"] = config["environment"] | {"READYUP_STORE_URL": url}
    return replace(service, config=config)


def unreachable(spec: Spec) -> Iterator[str]:
    """Warn of dependencies that run elsewhere and declare no port to be reached by."""
    for service in spec.services.values():
        here = {spec.host_of(slot) for slot in service.slots}
        for dependency in spec.needs(service):
            other = spec.services[dependency.service]
            silent = other.replicas and not other.is_job and not _container_ports(other)
            if silent and here - {spec.host_of(slot) for slot in other.slots}:
                yield (
                    f"{service.name} runs on a host without {other.name}, which declares no "
                    "port, so its name does not resolve there. If it is called, list its ports "
                    "under `expose`."
                )
