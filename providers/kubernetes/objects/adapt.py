"""Validates and adapts a project's services for Kubernetes, before their digests are computed."""

from __future__ import annotations

from dataclasses import replace

from readyup.providers.kubernetes.objects.bundles import with_bundles
from readyup.providers.kubernetes.objects.certificates import with_current_certificates
from readyup.providers.kubernetes.objects.networking import container_names
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.providers.kubernetes.objects.unsupported import (
    compatibility_warnings,
    reject_unsupported,
)
from readyup.supervisor.events import Emit, Note
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.secrets import secrets_of
from readyup.supervisor.model.spec import Json, Service
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import listed

# These target settings say how to reach the cluster, and differ between operators. All others are
# stored in the revision.
_CONNECTION_KEYS = ("provider", "kubeconfig", "context", "namespace")
_POD_KEYS = ("node_selector", "pod_security", "pull_secrets", "service_account")


def adapt_for_cluster(
    spec: Revision, previous: Revision | None, target: ClusterSettings, emit: Emit
) -> tuple[Revision, list[Json]]:
    """Return the adapted spec, and the manifests of its new file bundles.

    A service that already has a digest was adapted by an earlier deploy, and is left as it is.
    """
    to_adapt = [_with_implied_proxy(it, previous) for it in spec.ordered if not it.digest]
    if not to_adapt:
        return with_current_certificates(spec, previous), []
    target = target.without(*_CONNECTION_KEYS)
    reject_unsupported(spec, to_adapt, target)
    masker = Masker()
    masker.learn(secrets_of(spec))
    for text in compatibility_warnings(spec, to_adapt, target, masker):
        emit(Note(text, "warning"))
    to_adapt = [_adapt_service(service, target) for service in to_adapt]
    carried = previous if previous and len(to_adapt) < len(spec.services) else Revision(spec.name)
    spec = replace(
        spec,
        settings=spec.settings.updated(cluster=target.to_json()),
        model=spec.model | {"bundles": carried.model.get("bundles", {})},
    )
    spec, bundles = with_bundles(spec, to_adapt, carried.contents, masker)
    for name, found in container_names(spec).items():
        if found and spec.services[name].replicas > 1:
            text = (
                f"{listed(found)}: pods are not numbered, so such a name reaches any pod of {name}."
            )
            emit(Note(text, "warning"))
    return spec, bundles


def _with_implied_proxy(service: Service, previous: Revision | None) -> Service:
    """Give a proxy to a service with a fixed host port and several replicas, as on Docker."""
    if service.settings.proxy or not (service.host_ports and service.may_get_proxy):
        return service
    # It is kept after a scale-in, because removing it would replace the pods, stop-first.
    last = previous.services.get(service.name) if previous else None
    had_one = last and last.settings.proxy and last.settings.proxy.is_implied
    if not (had_one or service.replicas > 1):
        return service
    return replace(service, settings=service.settings.updated(proxy={"is_implied": True}))


def _adapt_service(service: Service, target: ClusterSettings) -> Service:
    keys = (*_POD_KEYS, "drain_image") if service.settings.proxy else _POD_KEYS
    config = service.config | {"target": target.only(*keys).to_json()}
    if "ports" in config:
        # The port is published by a Service rather than on a host, so any number of replicas can
        # share it.
        config["ports"] = [
            {"outer" if key == "published" else key: value for key, value in port.items()}
            for port in service.config["ports"]
        ]
    return replace(service, config=config)
