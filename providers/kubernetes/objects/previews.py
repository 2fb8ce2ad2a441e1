"""Builds the Services through which jobs reach new pods that get no clients before `verify`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.manifests import ServiceObjects
from readyup.providers.kubernetes.objects.networking import internal_ports, with_pods_of
from readyup.supervisor.model.spec import Json

ROLE = "preview"


def preview_service(project: str, manifests: ServiceObjects) -> Json:
    """Return a Service that leads to the new pods only."""
    service = manifests.service
    name = f"{names.base_name(project, service.name)}-{ROLE}"
    spec = {"selector": names.labels(project, service.name), "ports": internal_ports(service)}
    manifest = names.manifest("Service", name, project, ROLE, service.name, spec=spec)
    return with_pods_of(manifest, manifests.template)


def with_previews(job: Json, namespace: str, addresses: Mapping[str, Iterable[str]]) -> Json:
    """Return the Job with entries in its /etc/hosts. `addresses` has the names of each address."""
    suffixes = ("", f".{namespace}", f".{namespace}.svc", f".{namespace}.svc.cluster.local")
    template = job["spec"]["template"]
    aliases = [*template["spec"].get("hostAliases", ())]
    written = {name for alias in aliases for name in alias["hostnames"]}
    for address, found in addresses.items():
        if hostnames := [it + end for it in found if it not in written for end in suffixes]:
            aliases.append({"ip": address, "hostnames": hostnames})
    template = template | {"spec": template["spec"] | {"hostAliases": aliases}}
    return job | {"spec": job["spec"] | {"template": template}}
