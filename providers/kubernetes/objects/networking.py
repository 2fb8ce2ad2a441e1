"""Builds the Kubernetes Services through which a service's hostnames reach its pods."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Mapping

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.supervisor.compose.short_syntax import port_range
from readyup.supervisor.model.spec import Json, Service, Spec, compose_container_name
from readyup.supervisor.model.system import is_system
from readyup.supervisor.planner.proxies.proxy_services import protocols_of

_APP_PROTOCOLS = {"http": "http", "h2": "kubernetes.io/h2c"}


def hostnames(service: Service) -> list[str]:
    """Return the names by which other services reach this one, if they are valid in DNS."""
    if service.is_job:
        return []
    config = service.config
    aliases = [
        a
        for network in config.get("networks", {}).values()
        for a in (network or {}).get("aliases", ())
    ]
    # The store has only its alias, which is different for each project in a namespace.
    own = [] if is_system(service.name) else [service.name, config.get("container_name")]
    wanted = filter(None, [*own, config.get("hostname"), *aliases])
    usable = (name.lower() for name in wanted if names.dns_label(name.lower()) == name.lower())
    return list(dict.fromkeys(usable))


def container_names_in(project: str, texts: Iterable[str]) -> list[str]:
    """Return the words of the texts that look like Compose's names for the project's containers."""
    pattern = re.compile(rf"{re.escape(project)}-[a-z0-9-]+-\d+(?![\w-])")
    return sorted({name for text in texts for name in pattern.findall(text)})


def container_names(spec: Spec) -> dict[str, list[str]]:
    """Return by service those of Compose's container names that the project mentions.

    Each takes a Service and its address, so the others are left out.
    """
    services = spec.services.values()
    mentioned = set(container_names_in(spec.name, (json.dumps(it.config) for it in services)))
    for bundle in spec.model.get("bundles", {}).values():
        mentioned.update(bundle.get("container_names", ()))
    mentioned -= {name for service in services for name in hostnames(service)}

    def names_of(service: Service) -> list[str]:
        if not mentioned or service.is_job or "container_name" in service.config:
            return []
        own = (compose_container_name(spec.name, slot) for slot in service.slots)
        return [name for name in own if name in mentioned and names.dns_label(name) == name]

    return {service.name: names_of(service) for service in services}


def ports_of(service: Service) -> list[tuple[int, str]]:
    """Return the ports that the service declares or is probed on, each with its protocol."""
    config = service.config
    ports = [(int(it["target"]), it.get("protocol", "tcp")) for it in config.get("ports", ())]
    for entry in config.get("expose", ()):
        span, _, protocol = str(entry).partition("/")
        ports += [(number, protocol or "tcp") for number in port_range(span) or ()]
    ports += [(number, "tcp") for number in service.probed_ports]
    return list(dict.fromkeys((number, protocol.upper()) for number, protocol in ports))


def publishable_ports(service: Service) -> list[Json]:
    """Return the entries of `ports` that are not bound to one address, such as 127.0.0.1."""
    ports = service.config.get("ports", ())
    return [it for it in ports if it.get("host_ip", "") in ("", "0.0.0.0", "::")]


def services_for(
    project: str, service: Service, target: ClusterSettings, more_names: Collection[str]
) -> list[Json]:
    def service_manifest(name: str, ports: list[Json], **more: str) -> Json:
        spec: Json = {"selector": names.labels(project, service.name), **more}
        spec |= {"ports": ports} if ports else {}
        return names.manifest("Service", name, project, "name", service.name, spec=spec)

    internal = internal_ports(service)
    # A cluster IP forwards only the listed ports. With no ports the Service is headless, so its
    # name resolves to the pods' addresses.
    found = [
        service_manifest(name, internal, **{} if internal else {"clusterIP": "None"})
        for name in (*hostnames(service), *more_names)
    ]
    ports = (_published_port(service, it) for it in publishable_ports(service))
    published = {port["name"]: port for port in ports}
    if published and target.publish and not service.is_job:
        name = f"{names.base_name(project, service.name)}-published"
        found.append(service_manifest(name, list(published.values()), type=target.publish))
    return found


def _published_port(service: Service, port: Json) -> Json:
    wanted = port_range(str(port.get("outer", "0"))) or [0]
    container_port = int(port["target"])
    protocol = port.get("protocol", "tcp").upper()
    return service_port(service, wanted[0] or container_port, container_port, protocol)


def internal_ports(service: Service) -> list[Json]:
    return [service_port(service, it, it, protocol) for it, protocol in ports_of(service)]


def service_port(service: Service, port: int, target_port: int, protocol: str) -> Json:
    name = f"{protocol.lower()}-{port}"
    found = {"name": name, "port": port, "targetPort": target_port, "protocol": protocol}
    speaks = protocol == "TCP" and app_protocol(service, target_port)
    return found | ({"appProtocol": speaks} if speaks else {})


def app_protocol(service: Service, port: int) -> str | None:
    """Return what a proxied service speaks on a port, for ingress controllers and meshes."""
    return _APP_PROTOCOLS.get(_protocols(service).get(port, "tcp"))


def domain_port(service: Service) -> int:
    """Return the container port that the service's domains lead to."""
    return next(iter(_protocols(service)))


def _protocols(service: Service) -> Mapping[int, str]:
    proxy = service.settings.proxy
    return protocols_of(service, proxy) if proxy else {}


def selected_template(item: Json) -> str | None:
    """Return the only pod template that a Service leads to, or None if it leads to any."""
    template: str | None = item["spec"].get("selector", {}).get(names.TEMPLATE_LABEL)
    return template


def with_pods_of(manifest: Json, template: str | None) -> Json:
    """Return a Service narrowed to the pods of one template. Other objects are returned as is."""
    if manifest["kind"] != "Service" or template is None:
        return manifest
    selector = manifest["spec"]["selector"] | {names.TEMPLATE_LABEL: template}
    return manifest | {"spec": manifest["spec"] | {"selector": selector}}
