"""Puts services behind proxies, and adds those proxies to a revision as system services.

`behind_proxies` comes before the slots are placed, and `with_proxies` after. Both can be applied to
their own result, as happens when a stored revision is placed again.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.domains import ENTRY_PORT
from readyup.supervisor.model.proxies import (
    HEALTH_PATH,
    HEALTH_PORT,
    LISTENERS_LABEL,
    PROXY_PROTOCOL,
    SYNC_PORT,
    ProxyKind,
    parse_proxy_name,
    preview_hostname,
    proxy_name,
)
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.routes import Protocol
from readyup.supervisor.model.settings import ProxySettings, ServiceSettings
from readyup.supervisor.model.spec import Image, Json, Service, Slot
from readyup.supervisor.model.system import STORE, host_port_of
from readyup.supervisor.planner.hosts.networking import Node, hostnames
from readyup.supervisor.planner.hosts.placement import allowed_hosts

LOCAL_NODES = (Node("local"),)
_OWN_NETWORK = "readyup-proxy"
_PEER_PORTS = range(20000, 30000)
# This is part of every proxy's digest, so a change to it would replace the running proxies. The
# first configuration only answers the probe. A stored one loses its IP addresses, which may belong
# to other containers after a reboot.
_COMMAND = f"""\
for tool in haproxy socat; do
  command -v $tool >/dev/null && continue
  echo "Error: this image has no $tool; check READYUP_PROXY_IMAGE" >&2
  exit 1
done
cd /var/lib/haproxy || exit
rm -f lock retired
[ -s haproxy.cfg ] || cat >haproxy.cfg <<END
global
  maxconn 100
frontend health
  mode http
  timeout client 10s
  bind :{HEALTH_PORT}
  http-request return status 200
END
sed -i 's/init-addr [^ ]*/init-addr none/' haproxy.cfg
exec haproxy -W -db -S unix@/var/lib/haproxy/master.sock,mode,600 -f /var/lib/haproxy/haproxy.cfg
"""


def behind_proxies(spec: Revision, previous: Revision | None, nodes: Sequence[Node]) -> Revision:
    """Take the ports from the services that get a proxy, and remove the proxies themselves.

    A service that changes loses its digest.
    """
    services = {name: it for name, it in spec.services.items() if not parse_proxy_name(name)}
    for name, service in services.items():
        last = previous.services.get(name) if previous else None
        if not service.is_proxied and (proxy := _proxy_settings(service, last, nodes)):
            services[name] = _without_ports(service, proxy)
    spec = replace(spec, services=services)
    for service, job in list(_previewed(spec)):
        services[job.name] = _with_preview_links(spec, service, services[job.name])
    return replace(spec, services=services)


def _proxy_settings(
    service: Service, last: Service | None, nodes: Sequence[Node]
) -> ProxySettings | None:
    """Return the service's `proxy`, or that which it needs for several replicas on one host."""
    if service.settings.proxy or not (service.host_ports and service.may_get_proxy):
        return service.settings.proxy
    # It is kept after a scale-in, because removing it would interrupt the port.
    had_one = last is not None and last.settings.proxy and last.settings.proxy.is_implied
    hosts = {host for slot in service.slots for host in allowed_hosts(service, slot, nodes)}
    is_needed = had_one or service.replicas > len(hosts)
    return ProxySettings({"is_implied": True}) if is_needed else None


def _without_ports(service: Service, proxy: ProxySettings) -> Service:
    if reserved := {ENTRY_PORT, HEALTH_PORT, SYNC_PORT}.intersection(service.tcp_ports):
        raise ConfigError(
            f"services.{service.name}: the proxy uses port {min(reserved)} itself; choose another "
            "port."
        )
    config = dict(service.config)
    published = config.pop("ports", [])
    targets = (str(port["target"]) for port in published)
    config["expose"] = list(dict.fromkeys([*targets, *config.get("expose", [])]))
    # The image is not known yet in a deploy, so its health check never counts.
    protocols = protocols_of(replace(service, image=Image()), proxy)
    label = " ".join(f"{port}/{protocol}" for port, protocol in protocols.items())
    label += f" {PROXY_PROTOCOL}" if proxy.proxy_protocol else ""
    config["labels"] = {**config.get("labels", {}), LISTENERS_LABEL: label}
    settings = service.settings.updated(proxy=proxy.updated(published=published).to_json())
    return replace(service, config=config, settings=settings, digest="")


def protocols_of(service: Service, proxy: ProxySettings) -> dict[int, Protocol]:
    """Return the protocol of each port. The first is the one that domains lead to."""
    http = service.http_probe_ports
    if service.has_probe("healthcheck"):
        urls = re.findall(r"http://[^\s/:'\"]+(?::(\d{1,5}))?", " ".join(service.healthcheck_test))
        http += [int(port or 80) for port in urls]
    candidates = [proxy.port, *http, *service.tcp_ports]
    main = next(port for port in candidates if port in service.tcp_ports)
    if proxy.domains or proxy.session_header or proxy.trusted_proxies:
        http.append(main)
    return {
        port: proxy.protocol or ("http" if port in http else "tcp")
        for port in sorted(service.tcp_ports, key=lambda port: port != main)
    }


def _previewed(spec: Revision) -> Iterator[tuple[Service, Service]]:
    """Yield each proxied service with each job that must reach its new replicas before users do."""
    jobs = [it for it in spec.services.values() if it.is_job]
    has_verify = any(job.settings.verify for job in jobs)
    for service in (it for it in spec.services.values() if it.is_proxied):
        for job in (it for it in jobs if hostnames(spec, service, it)):
            is_dependent = any(it.service == service.name for it in job.dependencies)
            if job.settings.verify or (is_dependent and (has_verify or service.settings.canary)):
                yield service, job


def _with_preview_links(spec: Revision, service: Service, job: Service) -> Service:
    """Make the service's names lead to its preview, in the job's containers only."""
    preview, present = (
        preview_hostname(spec.name, service.name),
        job.config.get("external_links", []),
    )
    links = [f"{preview}:{name}" for name in dict.fromkeys(hostnames(spec, service, job))]
    if set(links) <= set(present):
        return job
    config = job.config | {
        "external_links": list(dict.fromkeys([*present, *links])),
        "links": [it for it in job.config.get("links", []) if it.partition(":")[0] != service.name],
    }
    return replace(job, config=config, digest="")


def with_proxies(spec: Revision, nodes: Sequence[Node]) -> Revision:
    """Add the proxies to a placed revision. They have no image and no digest yet."""
    proxied = [it for _, it in sorted(spec.services.items()) if it.is_proxied]
    if not proxied:
        return spec
    previewed = {service.name for service, _ in _previewed(spec)}
    groups: list[tuple[ProxyKind, Service]] = [("proxy", it) for it in proxied]
    groups += [("preview", it) for it in proxied if it.name in previewed]
    services, placement = dict(spec.services), dict(spec.placement)
    networks, taken = dict(spec.model["networks"]), _ports_in_use(spec)
    for kind, service in groups:
        config = _container_config(spec, kind, service)
        if _OWN_NETWORK in config["networks"]:
            networks[_OWN_NETWORK] = {"name": f"{spec.name}_{_OWN_NETWORK}"}
        ports = [HEALTH_PORT, *service.tcp_ports] if len(nodes) > 1 else []
        peer_ports = {it: _claim(f"{spec.name}/{kind}/{service.name}/{it}", taken) for it in ports}
        for node in nodes:
            name = proxy_name(kind, service.name, node.name)
            proxy = _proxy_on(node, name, config, peer_ports, service)
            if any(networks[key].get("enable_ipv6") for key in config["networks"]):
                proxy = replace(proxy, settings=proxy.settings.updated(has_ipv6=True))
            services[name] = proxy
            if node.name != "local":
                placement[Slot(name, 1).key] = {"host": node.name, "names": {}}
    model = spec.model | {"networks": networks}
    return replace(spec, services=services, placement=placement, model=model)


def _container_config(spec: Revision, kind: ProxyKind, service: Service) -> Json:
    networks: Json = {}
    for key, options in service.config["networks"].items():
        names = [service.name, *(options or {}).get("aliases", [])]
        priorities = {k: it for k, it in (options or {}).items() if k.endswith("priority")}
        aliases = names if kind == "proxy" else [preview_hostname(spec.name, service.name)]
        networks[key] = {"aliases": aliases, **priorities}
    published = service.published_ports if kind == "proxy" else []
    if all(spec.model["networks"][key].get("internal") for key in networks):
        # The probe and the other hosts need a published port, which such a network does not allow.
        networks[_OWN_NETWORK], published = {}, []
    return {
        "attach": False,
        "cap_drop": ["ALL"],
        "command": [],
        "deploy": {"update_config": {"order": "stop-first"}},
        "entrypoint": ["sh", "-c", _COMMAND],
        "networks": networks,
        "ports": published,
        "restart": "unless-stopped",
        # The image's own signal closes the ports, and then waits for every connection to end.
        "stop_signal": "SIGTERM",
        "sysctls": {"net.ipv4.ip_unprivileged_port_start": "0"},
    }


def _proxy_on(
    node: Node, name: str, config: Json, peer_ports: dict[int, int], service: Service
) -> Service:
    if peer_ports and not node.private_address:
        raise ConfigError(
            f"The proxy of {service.name} balances across hosts, and {node.name} has no private "
            "address. Add one under the target's `private_addresses`; readyup does not open these "
            "ports on a public address."
        )
    for_peers = [
        {
            "host_ip": node.private_address,
            "published": str(number),
            "target": HEALTH_PORT if port == HEALTH_PORT else number,
            "protocol": "tcp",
        }
        for port, number in peer_ports.items()
    ]
    settings: Json = {"ready": [{"kind": "http", "port": HEALTH_PORT, "path": HEALTH_PATH}]}
    if peer_ports:
        settings["peer_address"] = node.private_address
        settings["peer_ports"] = {str(port): number for port, number in peer_ports.items()}
    ports = [*config["ports"], *for_peers]
    return Service(name, config | {"ports": ports}, ServiceSettings(settings))


def _ports_in_use(spec: Revision) -> set[int]:
    services = spec.services.values()
    published = (str(port.get("published")) for it in services for port in it.published_ports)
    return {
        host_port_of(STORE, spec.name),
        *(int(port) for port in published if port.isdecimal()),
        *(port for it in services for port in it.tcp_ports),
    }


def _claim(key: str, taken: set[int]) -> int:
    """Return a port that is not taken, and that differs between projects and services."""
    start = int(hashlib.sha256(key.encode()).hexdigest()[:8], 16)
    ports = (_PEER_PORTS[(start + step) % len(_PEER_PORTS)] for step in range(len(_PEER_PORTS)))
    port = next(it for it in ports if it not in taken)
    taken.add(port)
    return port
