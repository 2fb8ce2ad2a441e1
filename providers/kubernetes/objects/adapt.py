"""Makes a file's services fit for a cluster, before they get their digests."""

from __future__ import annotations

from dataclasses import replace

from readyup.providers.kubernetes.objects.bundles import with_bundles
from readyup.providers.kubernetes.objects.unsupported import cautions, refuse
from readyup.supervisor.events import Emit, Note
from readyup.supervisor.model.spec import Json, Service, Spec
from readyup.supervisor.util.masking import Masker

# These lead to the cluster, and differ between operators. The rest is part of a revision.
_ACCESS = ("provider", "kubeconfig", "context", "namespace")
_OF_PODS = ("node_selector", "pull_secrets", "service_account")


def arranged(
    spec: Spec, previous: Spec | None, target: Json, emit: Emit
) -> tuple[Spec, list[Json]]:
    """Return the spec and its new bundles. A service that has a digest was arranged before."""
    fresh = [service for service in spec.ordered if not service.digest]
    if not fresh:
        return spec, []
    target = {key: value for key, value in target.items() if key not in _ACCESS}
    refuse(spec, fresh, target)
    masker = Masker()
    masker.learn_spec(spec)
    for text in cautions(fresh, target, masker):
        emit(Note(text, "warning"))
    fresh = [_adapted(service, target) for service in fresh]
    carried = previous if previous and len(fresh) < len(spec.services) else Spec(spec.name)
    spec = replace(
        spec,
        settings=spec.settings | {"cluster": target},
        model=spec.model | {"bundles": carried.model.get("bundles", {})},
    )
    return with_bundles(spec, fresh, carried.contents, masker)


def _adapted(service: Service, target: Json) -> Service:
    config = service.config | {"target": {key: target[key] for key in _OF_PODS if key in target}}
    if "ports" in config:
        # A Service holds the port and no host does, so any number of replicas can share it.
        config["ports"] = [
            {"outer" if key == "published" else key: value for key, value in port.items()}
            for port in service.config["ports"]
        ]
    return replace(service, config=config)
