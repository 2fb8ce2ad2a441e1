"""Makes a service reachable by name from other hosts.

One replica, the ingress replica, publishes the service's container ports on its host's private
address. On hosts that run no replica of the service, that address is added to the containers'
/etc/hosts. A stored placement calls the ingress "door".
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Service, Slot, compose_container_name
from readyup.supervisor.model.system import (
    STORE,
    STORE_PORT,
    SYSTEM_SERVICES,
    host_port_of,
    hostname_of,
)


@dataclass(frozen=True)
class Node:
    """A host on which replicas can be placed."""

    name: str
    private_address: str = ""
    aliases: frozenset[str] = frozenset()
    # `service:slot`, if the host exists for that one replica.
    dedicated: str = ""


class CrossHostNetwork:
    """Computes the ingress ports and the /etc/hosts entries for a placement.

    `allowed` gives the hosts on which each slot may run.
    """

    def __init__(
        self, spec: Revision, nodes: Sequence[Node], allowed: Mapping[Slot, list[str]]
    ) -> None:
        self.spec = spec
        self.nodes = {node.name: node for node in nodes}
        self._may_run: dict[str, set[str]] = {}
        for slot, hosts in allowed.items():
            self._may_run.setdefault(slot.service, set()).update(hosts)

    def needs_ingress(self, service: Service, hosts: Collection[str]) -> bool:
        """Whether a service that runs on `hosts` needs an ingress replica."""
        # Use the hosts on which callers may run, not those on which they do run. Otherwise moving a
        # caller would replace this service's replica.
        callers = (s for s in self.spec.services.values() if hostnames(self.spec, service, s))
        elsewhere = any(self._may_run.get(caller.name, set()) - set(hosts) for caller in callers)
        # A proxied service has its proxy on every host.
        return elsewhere and bool(declared_ports(service)) and not service.is_proxied

    def ingress_ports(self, service: Service) -> list[str]:
        """Return the host ports that the service's ingress replica needs, such as `8000/tcp`."""
        return [
            f"{host_port}/{protocol}" for host_port, _, protocol in self._ports_to_publish(service)
        ]

    def placement_entries(
        self, hosts: Mapping[Slot, str], ingress_slots: Mapping[str, Slot]
    ) -> dict[str, Json]:
        """Return the value of `Revision.placement` for these hosts and ingress slots."""
        addresses = {
            name: self._private_address(hosts[slot], name) for name, slot in ingress_slots.items()
        }
        present = {(slot.service, host) for slot, host in hosts.items()}
        placement = {}
        for slot, host in sorted(hosts.items()):
            service = self.spec.services[slot.service]
            remote = [
                self.spec.services[name] for name in ingress_slots if (name, host) not in present
            ]
            names = {
                name: addresses[s.name] for s in remote for name in hostnames(self.spec, s, service)
            }
            entry: Json = {"host": host, "names": names}
            if ingress_slots.get(slot.service) == slot:
                ports = [list(port) for port in self._ports_to_publish(service)]
                entry["door"] = {"address": addresses[slot.service], "ports": ports}
            if service.uses_store and any(s.name == STORE for s in remote):
                entry["store_port"] = host_port_of(STORE, self.spec.name)
            placement[slot.key] = entry
        return placement

    def _private_address(self, host: str, service: str) -> str:
        if address := self.nodes[host].private_address:
            return address
        raise ConfigError(
            f"{service} must be reached from other hosts, and {host} has no private address. Add "
            "one under the target's `private_addresses`; readyup does not open these ports on a "
            "public address."
        )

    def _ports_to_publish(self, service: Service) -> list[tuple[int, int, str]]:
        """Return the host port, container port and protocol of each port that an ingress adds."""
        if system := SYSTEM_SERVICES.get(service.name):
            return [(host_port_of(system.name, self.spec.name), system.port, "tcp")]
        already_published = {
            (port["target"], port.get("protocol", "tcp"))
            for port in service.config.get("ports", [])
            if str(port.get("published")) == str(port["target"])
            and port.get("host_ip", "") in ("", "0.0.0.0")
        }
        return [
            (n, n, protocol)
            for n, protocol in declared_ports(service)
            if (n, protocol) not in already_published
        ]


def hostnames(spec: Revision, service: Service, caller: Service) -> list[str]:
    """Return the host names by which `caller` can reach `service`."""
    networks = service.config.get("networks", {})
    shared = [networks[key] or {} for key in caller.config.get("networks", {}) if key in networks]
    if caller.name == service.name or not shared:
        return []
    if system := SYSTEM_SERVICES.get(service.name):
        sharing_namespace = (
            s for s in spec.services.values() if caller.name in (s.name, *s.namespace_owners)
        )
        is_needed = any(map(system.is_needed_by, sharing_namespace))
        return [hostname_of(system.name, spec.name)] if is_needed else []
    links = (link.partition(":") for link in caller.config.get("links", []))
    names = [service.name, service.config.get("container_name")]
    names += [alias for network in shared for alias in network.get("aliases", [])]
    return list(filter(None, [*names, *(alias for to, _, alias in links if to == service.name)]))


def declared_ports(service: Service) -> list[tuple[int, str]]:
    """Return the number and protocol of each container port under `ports` and `expose`."""
    ports = [
        (int(port["target"]), port.get("protocol", "tcp"))
        for port in service.config.get("ports", [])
    ]
    for entry in service.config.get("expose", []):
        numbers, _, protocol = str(entry).partition("/")
        ports += [(number, protocol.lower() or "tcp") for number in _port_numbers(numbers)]
    return sorted(set(ports))


def with_placement_entry(spec: Revision, service: Service, entry: Json) -> Service:
    """Return the service with the extra hosts, ports and store URL of one slot's placement."""
    config = dict(service.config)
    own = {line.partition("=")[0] for line in config.get("extra_hosts", [])}
    names = _compose_names(spec, entry) | entry["names"]
    if added := [f"{name}={to}" for name, to in names.items() if name not in own]:
        config["extra_hosts"] = [*config.get("extra_hosts", []), *added]
    if ingress := entry.get("door"):
        config["ports"] = config.get("ports", []) + [
            {
                "host_ip": ingress["address"],
                "published": str(host_port),
                "target": container_port,
                "protocol": protocol,
            }
            for host_port, container_port, protocol in ingress["ports"]
        ]
    if port := entry.get("store_port"):
        url = config["environment"]["READYUP_STORE_URL"].replace(f":{STORE_PORT}/", f":{port}/")
        config["environment"] = config["environment"] | {"READYUP_STORE_URL": url}
    return replace(service, config=config)


def _compose_names(spec: Revision, entry: Json) -> dict[str, str]:
    """Return the address for the Compose name of each ingress replica that a slot calls.

    These are not stored, because a change to a slot's placement would replace its replica.
    """
    names = {}
    for key, other in spec.placement.items():
        slot = Slot.from_key(key)
        if "door" in other and slot.service in entry["names"]:
            names[compose_container_name(spec.name, slot)] = other["door"]["address"]
    return names


def _port_numbers(text: str) -> range:
    """Return the ports of `80` or `80-89`, and none for any other form."""
    first, _, last = text.partition("-")
    if not (first.isdecimal() and (last or first).isdecimal()):
        return range(0)
    return range(int(first), min(int(last or first), 65535) + 1)
