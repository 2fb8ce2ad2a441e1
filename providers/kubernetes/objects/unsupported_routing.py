"""Finds the keys of `proxy`, `canary` and `acme` that Kubernetes cannot honour, or that differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from readyup.providers.kubernetes.objects.domains import domains_of, has_issuer
from readyup.providers.kubernetes.objects.probes import has_readiness_probe
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.providers.kubernetes.objects.strategy import must_surge, stop_first_reason
from readyup.supervisor.model.spec import Service, Spec
from readyup.supervisor.util.text import listed

_BY_CONTROLLER = "remove it, and set that up in your ingress controller or load balancer"
_REMEDIES = {
    "hold": "a Service refuses connections while no pod is ready; remove it, and let clients retry",
    "proxy_protocol": f"a Service does not speak the PROXY protocol; {_BY_CONTROLLER}",
    "session_header": "a Service does not read headers; remove it, and keep sessions in a store",
    "trusted_proxies": f"readyup does not set X-Forwarded-For; {_BY_CONTROLLER}",
}


def routing_problems(
    spec: Spec, service: Service, target: ClusterSettings
) -> Iterator[tuple[str, str]]:
    """Yield each of the service's keys that is refused, with the reason."""
    if service.settings.canary:
        why = "a Service cannot split or count requests; remove it, and use a `verify` job"
        yield "x-readyup.canary", why
    written = service.settings.proxy.written if service.settings.proxy else {}
    for key in (key for key in _REMEDIES if written.get(key)):
        yield f"x-readyup.proxy.{key}", _REMEDIES[key]
    if written.get("drain") and service.takes_tasks:
        why = "a worker would take new tasks while its connections drain; use `tasks.drain`"
        yield "x-readyup.proxy.drain", why


def project_routing_problems(spec: Spec) -> Iterator[str]:
    for key in sorted(spec.settings.acme.written.keys() & {"directory", "ca"}):
        yield (
            f"x-readyup.acme.{key}: on Kubernetes, cert-manager obtains certificates; remove it, "
            "set it in a ClusterIssuer, and name that as the target's `cluster_issuer`"
        )
    owners = defaultdict(list)
    for service in spec.services.values():
        for domain in domains_of(service):
            owners[domain].append(service.name)
    for domain, affected in owners.items():
        if len(affected) > 1:
            where = f"services.{affected[-1]}.x-readyup.proxy.domains"
            yield f"{where}: {listed(affected)} cannot share the domain {domain}; remove one"


def routing_warnings(spec: Spec, services: list[Service], target: ClusterSettings) -> Iterator[str]:
    proxied = [(it, it.settings.proxy) for it in services if it.settings.proxy]
    uncertified = [s for s, proxy in proxied if proxy.domains and not proxy.certificate]
    found = {
        "an MCP session does not stick to its pod, so clients get 404 after an update, or at any "
        "time if there are several replicas; run the server in stateless mode": [
            s for s, _ in proxied if s.has_probe("mcp")
        ],
        "the domains get the ingress controller's default certificate; give the target a "
        "`cluster_issuer`, or the service a `certificate`": (
            [] if has_issuer(target) else uncertified
        ),
        "`acme.email` is ignored, since cert-manager's issuer has its own account": (
            uncertified if spec.settings.acme.email else []
        ),
        "an old pod drains its tasks, and does not wait for its connections": [
            s for s, _ in proxied if s.takes_tasks
        ],
        "a pod can get traffic before it listens, since the kubelet has no port to probe; "
        "name one under `x-readyup.ready`": [s for s, _ in proxied if not has_readiness_probe(s)],
        "`parallelism` is ignored, since all old pods must serve until `verify` has passed": [
            s for s, _ in proxied if s.parallelism and must_surge(spec, s)
        ],
    }
    for text, affected in found.items():
        if affected:
            yield f"{listed(s.name for s in affected)}: {text}."
    for service, _ in proxied:
        if why := stop_first_reason(service):
            yield f"{service.name}: despite `proxy`, an update stops its old pods first ({why})."
