"""Looks up a running project's replicas, and the addresses of its services."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from readyup.project import Project
from readyup.supervisor.compose.to_spec import spec_of
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.labels import spec_from_labels
from readyup.supervisor.model.proxies import proxy_name
from readyup.supervisor.model.replica import PROJECT_LABEL, SERVICE_LABEL, PortAddress, Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.system import Role, is_system
from readyup.supervisor.operations.status import read_ledger
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.text import listed
from readyup.tunnels import Tunnels

log = get_logger(__name__)


class Address(NamedTuple):
    """The host and port at which this machine reaches a service. `str()` gives `host:port`."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def format_url(scheme: str, address: Address, path: str) -> str:
    slash = "/" if path and not path.startswith("/") else ""
    return f"{scheme}://{address}{slash}{path}"


def read_revision_and_replicas(project: Project) -> tuple[Revision, list[Replica]]:
    """Return the current revision and the replicas, and learn their secrets for masking."""
    _, spec = read_ledger(project.context)
    containers = project.backend.containers
    found = filter(None, map(containers.inspect, containers.find({PROJECT_LABEL: project.name})))
    replicas = sorted(
        (it for it in found if it.role is not Role.ONE_OFF), key=lambda replica: replica.place
    )
    for replica in replicas:
        project.masker.learn_variables(replica.environment)
    return spec or spec_from_labels(project.name, replicas), replicas


def _ports(spec: Revision | None, replica: Replica) -> list[int]:
    """Return the ports that the file declares or probes, or else those that the image exposes."""
    service = spec.services.get(replica.service) if spec else None
    declared = [*service.tcp_ports, *service.probed_ports] if service else []
    return list(dict.fromkeys(declared or replica.exposed))


def only_port(service: str, ports: Sequence[int]) -> int:
    """Return the port that a caller means by naming none."""
    if len(ports) != 1:
        has = f"the ports {listed(map(str, ports))}" if ports else "no declared port"
        raise ConfigError(f"{service} has {has}; pass the one that you want as `port`.")
    return ports[0]


def port_number(given: object) -> int:
    """Return a caller's port as a number, or raise `ConfigError`."""
    port = int(given) if isinstance(given, str) and given.isdecimal() else given
    if isinstance(port, int) and 0 < port < 65536:
        return port
    is_path = isinstance(given, str) and given.startswith("/")
    advice = f"pass it to `url` as path={given!r}" if is_path else "use 1 to 65535"
    raise ConfigError(f"{given!r} is not a port; {advice}.")


def _refuse_host_port(project: Project, replica: Replica, port: int) -> None:
    """Raise for the 8080 of `8080:8000`, unless the container has that port too."""
    spec, name = read_ledger(project.context)[1], replica.service
    # The revision of an isolated deployment has lost the host ports of the file.
    written = spec_of(project.document) if project.document else spec
    service = written.services.get(name) if written else None
    if service is None or port in [*service.tcp_ports, *_ports(spec, replica)]:
        return
    for entry in service.published_ports:
        if str(entry.get("published")) == str(port) != str(entry["target"]):
            raise ConfigError(
                f"{port} is a port of the host. Pass the port in the container of {name}, "
                f"which is {entry['target']}."
            )


def address_of(
    project: Project,
    replica: Replica,
    port: int | None,
    tunnels: Tunnels,
    *,
    is_direct: bool = False,
) -> Address:
    """Return the address of a replica's port, or unless `is_direct` that of its proxy."""
    if port is None:
        port = only_port(replica.service, _ports(read_ledger(project.context)[1], replica))
    elif (port := port_number(port)) not in replica.exposed:
        _refuse_host_port(project, replica, port)
    if port in replica.listeners and not is_direct:
        replica = _proxy_of(project, replica) or replica
    # A port that is published on a remote host may be reachable only from that host.
    if project.is_local and (published := replica.ports.get(f"{port}/tcp")):
        host, _, number = published.rpartition(":")
        return Address(host.strip("[]"), int(number))
    if address := project.backend.containers.address(replica, port):
        if address.dial:
            route = _Route(project, replica, port)
            return Address("127.0.0.1", tunnels.port((replica.place, port), route.current))
        return Address(address.host, address.port)
    if not (replica.announced or replica.endpoints):
        raise ConfigError(f"{replica.service} is disconnected from its network; reconnect it.")
    raise ConfigError(
        f"This machine has no route to port {port} of {replica.service}. List it under `ports`, "
        "or for an isolated deployment under `expose`."
    )


class _Route:
    """The way to a slot's port. A restart can change its address, or give that to another slot."""

    def __init__(self, project: Project, replica: Replica, port: int) -> None:
        self._project, self._replica, self._port = project, replica, port

    def current(self) -> PortAddress:
        containers, known = self._project.backend.containers, self._replica
        replica = containers.inspect(known.id)
        if not (replica and replica.running and not replica.draining):
            replica = self._replacement()
        if not (replica and (address := containers.address(replica, self._port))):
            raise ConnectionRefusedError(f"{known.service} cannot be reached")
        self._replica = replica
        return address

    def _replacement(self) -> Replica | None:
        backend, known = self._project.backend, self._replica
        labels = {PROJECT_LABEL: self._project.name, SERVICE_LABEL: known.service}
        found = map(backend.containers.inspect, backend.containers.find(labels, running=True))
        usable = [it for it in found if it and it.role is not Role.ONE_OFF and not it.draining]
        # A platform that replaces replicas by itself need not put the new one in the same slot.
        own = [it for it in usable if it.slot == known.slot or backend.is_self_healing]
        return max(own, key=lambda it: (it.slot == known.slot, it.started), default=None)


def _proxy_of(project: Project, replica: Replica) -> Replica | None:
    containers, name = (
        project.backend.containers,
        proxy_name("proxy", replica.service, replica.host),
    )
    found = containers.find({PROJECT_LABEL: project.name, SERVICE_LABEL: name}, running=True)
    return next(filter(None, map(containers.inspect, found)), None)


def variables_of(project: Project, tunnels: Tunnels) -> dict[str, str]:
    """Return the READYUP_* environment variables that hold the services' addresses."""
    spec, replicas = read_revision_and_replicas(project)
    first = {r.service: r for r in reversed(replicas) if r.running and not is_system(r.service)}
    variables, owners = {"READYUP_PROJECT": project.name}, dict[str, str]()
    for service, replica in sorted(first.items()):
        prefix = "READYUP_" + re.sub("[^A-Z0-9]", "_", service.upper())
        for index, port in enumerate(_ports(spec, replica)):
            try:
                address = address_of(project, replica, port, tunnels)
            except ConfigError as error:
                log.debug("no variables for port %d of %s: %s", port, service, error)
                continue
            with_port = f"{prefix}_{port}"
            for name in [prefix, with_port] if index == 0 else [with_port]:
                if (owner := owners.setdefault(name, service)) != service:
                    raise ConfigError(
                        f"The services {owner} and {service} would both set {name}_URL. Rename "
                        "one of them."
                    )
                values = {
                    "HOST": address.host,
                    "PORT": address.port,
                    "ADDRESS": address,
                    "URL": f"http://{address}",
                }
                variables |= {f"{name}_{key}": str(value) for key, value in values.items()}
    return variables
