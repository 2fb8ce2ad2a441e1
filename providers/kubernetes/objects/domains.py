"""Builds the Ingresses of a service's `domains`, and the Service behind them.

Each domain has its own Ingress. A domain that moves to another service then changes one object,
where two Ingresses with the same host would be refused by some controllers.
"""

from __future__ import annotations

from collections.abc import Sequence

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.networking import app_protocol, domain_port, service_port
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.supervisor.model.spec import Json, Service

INGRESS = "Ingress"
ROLE = "domains"
_NGINX = "nginx.ingress.kubernetes.io"
# By default ingress-nginx buffers requests, limits them to 1 MB and ends one that is silent for a
# minute. Other controllers ignore these.
_STREAMING = {
    f"{_NGINX}/proxy-body-size": "0",
    f"{_NGINX}/proxy-buffering": "off",
    f"{_NGINX}/proxy-read-timeout": "3600",
    f"{_NGINX}/proxy-request-buffering": "off",
    f"{_NGINX}/proxy-send-timeout": "3600",
}


def domains_of(service: Service) -> Sequence[str]:
    proxy = service.settings.proxy
    return list(dict.fromkeys(proxy.domains)) if proxy else ()


def hosts_of(ingress: Json) -> list[str]:
    return [rule["host"] for rule in ingress["spec"].get("rules", ()) if "host" in rule]


def has_issuer(target: ClusterSettings) -> bool:
    """Return whether the target's settings make cert-manager issue certificates."""
    return bool(target.cluster_issuer) or any(map(_asks_cert_manager, target.ingress_annotations))


def domain_objects(project: str, service: Service, target: ClusterSettings) -> list[Json]:
    if not (domains := domains_of(service)):
        return []
    name, number = f"{names.base_name(project, service.name)}-{ROLE}", domain_port(service)
    port = service_port(service, number, number, "TCP")
    spec = {"selector": names.labels(project, service.name), "ports": [port]}
    backend = {"service": {"name": name, "port": {"number": number}}}
    return [
        names.manifest("Service", name, project, ROLE, service.name, spec=spec),
        *(_ingress(project, service, target, domain, backend) for domain in domains),
    ]


def _ingress(
    project: str, service: Service, target: ClusterSettings, domain: str, backend: Json
) -> Json:
    name = names.dns_label(f"{project}.{domain}", 59)
    annotations, tls = dict(_STREAMING), dict[str, object](hosts=[domain])
    if app_protocol(service, domain_port(service)) == "kubernetes.io/h2c":
        annotations[f"{_NGINX}/backend-protocol"] = "GRPC"
    if target.cluster_issuer:
        annotations["cert-manager.io/cluster-issuer"] = target.cluster_issuer
    annotations |= target.ingress_annotations
    if secret := service.settings.proxy and service.settings.proxy.certificate:
        tls["secretName"] = secret
        # cert-manager would try to replace the certificate.
        annotations = {key: it for key, it in annotations.items() if not _asks_cert_manager(key)}
    elif has_issuer(target):
        tls["secretName"] = f"{name}-tls"
    path = {"path": "/", "pathType": "Prefix", "backend": backend}
    spec: Json = {"tls": [tls], "rules": [{"host": domain, "http": {"paths": [path]}}]}
    if target.ingress_class:
        spec["ingressClassName"] = target.ingress_class
    ingress = names.manifest(INGRESS, name, project, ROLE, service.name, spec=spec)
    ingress["metadata"]["annotations"] = annotations | ingress["metadata"]["annotations"]
    return ingress


def _asks_cert_manager(annotation: str) -> bool:
    return annotation.startswith("cert-manager.io/") or annotation == "kubernetes.io/tls-acme"
