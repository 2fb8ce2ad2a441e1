"""What a program asks of a running project: its addresses and the ends of its logs."""

from __future__ import annotations

import re
from contextlib import closing, suppress
from typing import NamedTuple

from readyup.project import Project
from readyup.supervisor.errors import (
    ConfigError,
    ReadyupError,
)
from readyup.supervisor.events import Failure
from readyup.supervisor.failures.excerpt import quote
from readyup.supervisor.model.labels import spec_from_labels
from readyup.supervisor.model.replica import PROJECT_LABEL, Replica
from readyup.supervisor.model.spec import STORE, Spec
from readyup.supervisor.operations.status import on_record
from readyup.supervisor.util.text import listed, read_lines
from readyup.tunnels import Tunnels

_QUOTED_TAIL = 1000
_MOST_QUOTED = 30


class Address(NamedTuple):
    """Where this machine reaches a port. As text it is `host:port`."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def survey(project: Project) -> tuple[Spec, list[Replica]]:
    _, spec = on_record(project.context)
    provider = project.site.provider
    found = filter(None, map(provider.inspect, provider.find({PROJECT_LABEL: project.name})))
    replicas = sorted(found, key=lambda replica: replica.place)
    for replica in replicas:
        project.masker.learn_variables(replica.environment)
    return spec or spec_from_labels(project.name, replicas), replicas


def _ports(spec: Spec | None, replica: Replica) -> list[int]:
    """Those that the file declares or probes; failing that, the image's."""
    service = spec.services.get(replica.service) if spec else None
    declared = [*service.tcp_ports, *service.probed_ports] if service else []
    return list(dict.fromkeys(declared or replica.exposed))


def address_of(project: Project, replica: Replica, port: int | None, tunnels: Tunnels) -> Address:
    if port is None:
        ports = _ports(on_record(project.context)[1], replica)
        if len(ports) != 1:
            has = f"the ports {listed(map(str, ports))}" if ports else "no declared port"
            raise ConfigError(f"{replica.service} has {has}; name the one that you want.")
        port = ports[0]
    # What another machine publishes may be open only to itself.
    if project.is_local and (published := replica.ports.get(f"{port}/tcp")):
        host, _, number = published.rpartition(":")
        return Address(host.strip("[]"), int(number))
    if address := project.site.provider.address(replica, port):
        if address.dial:
            return Address("127.0.0.1", tunnels.port((replica.place, port), address))
        return Address(address.host, address.port)
    raise ConfigError(
        f"This machine has no route to port {port} of {replica.service}. List it under `ports`, "
        "or for an isolated deployment under `expose`."
    )


def variables_of(project: Project, tunnels: Tunnels) -> dict[str, str]:
    spec, replicas = survey(project)
    first = {r.service: r for r in reversed(replicas) if r.running and r.service != STORE}
    variables, owners = {"READYUP_PROJECT": project.name}, dict[str, str]()
    for service, replica in sorted(first.items()):
        prefix = "READYUP_" + re.sub("[^A-Z0-9]", "_", service.upper())
        for index, port in enumerate(_ports(spec, replica)):
            try:
                at = address_of(project, replica, port, tunnels)
            except ConfigError:
                continue
            for name in [prefix] * (index == 0) + [f"{prefix}_{port}"]:
                if (owner := owners.setdefault(name, service)) != service:
                    raise ConfigError(f"{owner} and {service} both set {name}_URL; rename one.")
                values = {"HOST": at.host, "PORT": at.port, "ADDRESS": at, "URL": f"http://{at}"}
                variables |= {f"{name}_{key}": str(value) for key, value in values.items()}
    return variables


def report_on(project: Project) -> str:
    _, replicas = survey(project)
    # Those that ended badly are the likeliest to explain something. The store seldom is.
    shown = sorted(replicas, key=lambda replica: not replica.exit_code)
    shown = [replica for replica in shown if replica.service != STORE or not replica.running]
    lines = [line for replica in shown[:_MOST_QUOTED] for line in _quoted(project, replica)]
    if more := shown[_MOST_QUOTED:]:
        lines.append(f"The logs of {len(more)} more containers are left out.")
    return "\n".join(lines)


def _quoted(project: Project, replica: Replica) -> list[str]:
    log = ["(its log cannot be read)"]
    provider, mask = project.site.provider, project.masker.mask
    with suppress(ReadyupError), closing(provider.logs(replica, tail=_QUOTED_TAIL)) as stream:
        log = quote(mask(line) for lines in read_lines(stream) for line in lines)
    who = replica.service, replica.name
    return Failure(*who, "exited", replica.exit_code, "", "", log, replica.state).quoted()
