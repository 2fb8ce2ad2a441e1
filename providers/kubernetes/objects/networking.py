"""The Services that make a service's names lead to its pods."""

from __future__ import annotations

from readyup.providers.kubernetes.objects import names
from readyup.supervisor.compose.short_syntax import port_range
from readyup.supervisor.model.spec import STORE, Json, Service


def hostnames(service: Service) -> list[str]:
    """The names that others call it by, as far as DNS allows them."""
    if service.is_job:
        return []
    config = service.config
    aliases = [
        a for how in config.get("networks", {}).values() for a in (how or {}).get("aliases", ())
    ]
    # The store goes by its alias alone, which differs for each project in a namespace.
    own = [] if service.name == STORE else [service.name, config.get("container_name")]
    wanted = filter(None, [*own, config.get("hostname"), *aliases])
    usable = (name.lower() for name in wanted if names.dns_label(name.lower()) == name.lower())
    return list(dict.fromkeys(usable))


def ports_of(service: Service) -> list[tuple[int, str]]:
    """Those that it declares or is probed on, each with its protocol."""
    config = service.config
    ports = [(int(it["target"]), it.get("protocol", "tcp")) for it in config.get("ports", ())]
    for entry in config.get("expose", ()):
        span, _, protocol = str(entry).partition("/")
        ports += [(number, protocol or "tcp") for number in port_range(span) or ()]
    ports += [(number, "tcp") for number in service.probed_ports]
    return list(dict.fromkeys((number, protocol.upper()) for number, protocol in ports))


def open_ports(service: Service) -> list[Json]:
    """Those under `ports` that are not bound to one address, such as the loopback's."""
    ports = service.config.get("ports", ())
    return [it for it in ports if it.get("host_ip", "") in ("", "0.0.0.0", "::")]


def services_for(project: str, service: Service, target: Json) -> list[Json]:
    def one(name: str, ports: list[Json], **more: str) -> Json:
        spec: Json = {"selector": names.labels(project, service.name), **more}
        spec |= {"ports": ports} if ports else {}
        return names.manifest("Service", name, project, "name", service.name, spec=spec)

    inner = [_port(number, number, protocol) for number, protocol in ports_of(service)]
    # An address of its own forwards only listed ports. With none, the name gives the pods' own.
    found = [
        one(name, inner, **{} if inner else {"clusterIP": "None"}) for name in hostnames(service)
    ]
    outer = {port["name"]: port for port in map(_outer_port, open_ports(service))}
    if outer and target.get("publish") and not service.is_job:
        name = f"{names.stem(project, service.name)}-published"
        found.append(one(name, list(outer.values()), type=target["publish"]))
    return found


def _outer_port(port: Json) -> Json:
    wanted = port_range(str(port.get("outer", "0"))) or [0]
    inner = int(port["target"])
    return _port(wanted[0] or inner, inner, port.get("protocol", "tcp").upper())


def _port(outer: int, inner: int, protocol: str) -> Json:
    name = f"{protocol.lower()}-{outer}"
    return {"name": name, "port": outer, "targetPort": inner, "protocol": protocol}
