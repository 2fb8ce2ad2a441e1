"""Builds a pod's volumes, and the PersistentVolumeClaims for named volumes."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.bundles import SINGLE_FILE
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.supervisor.model.replica import DEPLOY_LABEL, OWNER_LABEL, Resource
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Image, Json, Service
from readyup.supervisor.planner.data.baseline import Baseline
from readyup.supervisor.util.text import listed

CLAIM = "PersistentVolumeClaim"
_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}


def claim_name(spec: Revision, key: str) -> str:
    volume = spec.model["volumes"][key]
    if volume.get("external"):
        return str(volume["name"])
    return names.dns_label(f"{spec.name}-{key}" if is_project_scoped(spec, key) else volume["name"])


def as_resource(claim: Json) -> Resource:
    origin = (names.annotation_of(claim, key) for key in (DEPLOY_LABEL, OWNER_LABEL))
    return Resource("volume", claim["metadata"]["name"], "local", *origin)


def storage_warnings(
    spec: Revision,
    base: Baseline,
    replaced: Collection[str],
    scope: Collection[str],
    missing: Sequence[Resource],
    present: Sequence[Resource],
) -> dict[str, list[str]]:
    """Return warnings, by service, about data that the new pods will not have.

    `replaced` are the services that get new pods.
    """
    previous = base.trusted
    claims = replace(base, trusted=previous and with_claims_only(previous))
    found = claims.storage(with_claims_only(spec), missing, present).warnings(scope)
    for name, service in previous.services.items() if previous else ():
        paths = [it["target"] for it in service.writable_mounts if not it.get("source")]
        if paths and name in replaced and not service.is_job:
            found.setdefault(name, []).append(
                f"{name} loses its data at {listed(paths)}, because an anonymous volume is "
                "deleted with its pod. Give it a named volume to keep such data."
            )
    return found


def with_claims_only(spec: Revision) -> Revision:
    """Return the spec with only its named volumes, each renamed to the name of its claim."""

    def claims_only(service: Service) -> Service:
        mounts = service.config.get("volumes", ())
        named = [it for it in mounts if it["type"] == "volume" and it.get("source")]
        return replace(service, config=service.config | {"volumes": named}, image=Image())

    volumes = {
        key: it | {"name": claim_name(spec, key)}
        for key, it in spec.model.get("volumes", {}).items()
    }
    services = {name: claims_only(service) for name, service in spec.services.items()}
    return replace(spec, services=services, model=spec.model | {"volumes": volumes})


def is_project_scoped(spec: Revision, key: str) -> bool:
    """Return whether the volume is named after its project, and so is not meant to be shared."""
    volume = spec.model["volumes"][key]
    return not volume.get("external") and volume["name"] == f"{spec.name}_{key}"


def writable_claims(workload: Json) -> set[str]:
    """Return the names of the claims that a workload mounts read-write."""
    pod = workload["spec"]["template"]["spec"]
    mounts = (mount for it in pod["containers"] for mount in it.get("volumeMounts", ()))
    writable = {mount["name"] for mount in mounts if not mount.get("readOnly")}
    claims = (
        it.get("persistentVolumeClaim") for it in pod.get("volumes", ()) if it["name"] in writable
    )
    return {it["claimName"] for it in claims if it}


def named_volumes(service: Service) -> list[str]:
    mounts = service.config.get("volumes", ())
    return list(
        dict.fromkeys(m["source"] for m in mounts if m["type"] == "volume" and m.get("source"))
    )


def claims_for(spec: Revision, service: Service) -> list[Json]:
    target, found = ClusterSettings.of(spec), []
    for key in named_volumes(service):
        if spec.model["volumes"][key].get("external"):
            continue
        own = target.claim(key)
        request = {
            "accessModes": ["ReadWriteMany" if own.shared else "ReadWriteOnce"],
            "resources": {"requests": {"storage": own.size or target.volume_size}},
        }
        if storage_class := own.storage_class or target.storage_class:
            request["storageClassName"] = storage_class
        found.append(
            names.manifest(CLAIM, claim_name(spec, key), spec.name, "volume", spec=request)
        )
    return found


def affinity_labels(spec: Revision, service: Service) -> dict[str, str]:
    """Return a pod label for each ReadWriteOnce volume of the service.

    Only one node can mount such a volume. Pod affinity on the label puts its pods on the same node.
    """
    own = ClusterSettings.of(spec)
    keys = [key for key in named_volumes(service) if not own.claim(key).shared]
    return {f"readyup.volume-{names.fingerprint(claim_name(spec, key))}": "true" for key in keys}


def volumes_of(spec: Revision, service: Service) -> tuple[list[Json], list[Json]]:
    """Return the pod's volumes, and the container's mounts of them."""
    config = service.config
    wanted = [*config.get("volumes", ()), *map(_parse_tmpfs, config.get("tmpfs", ()))]
    if size := config.get("shm_size"):
        wanted.append({"type": "tmpfs", "target": "/dev/shm", "tmpfs": {"size": size}})
    volumes, mounts = {}, []
    for mount in wanted:
        # A pod that lists a claim twice does not start, so mounts of one source share a volume.
        name = f"{mount['type']}-{names.fingerprint(mount.get('source') or mount['target'])}"
        source, sub_path = _volume_source(spec, mount)
        volumes[name] = {"name": name, **source}
        options = {"subPath": sub_path, "readOnly": mount.get("read_only")}
        mounts.append(
            {"name": name, "mountPath": mount["target"], **{k: v for k, v in options.items() if v}}
        )
    return list(volumes.values()), mounts


def _volume_source(spec: Revision, mount: Json) -> tuple[Json, str]:
    """Return the volume source for a mount, and the mount's subPath."""
    name = mount.get("source")
    if mount["type"] == "bundle":
        bundle = spec.model["bundles"][name]
        items = {"items": bundle["items"]} if bundle["items"] else {}
        secret = bundle["kind"] == "Secret"
        source = (
            {"secret": {"secretName": name, **items}}
            if secret
            else {"configMap": {"name": name, **items}}
        )
        return source, SINGLE_FILE if bundle["single"] else ""
    if mount["type"] == "tmpfs":
        size = mount.get("tmpfs", {}).get("size")
        return {"emptyDir": {"medium": "Memory", **({"sizeLimit": str(size)} if size else {})}}, ""
    if not name:
        return {"emptyDir": {}}, ""
    claim = {"persistentVolumeClaim": {"claimName": claim_name(spec, name)}}
    return claim, mount.get("volume", {}).get("subpath", "")


def _parse_tmpfs(entry: str) -> Json:
    target, _, options = entry.partition(":")
    size = re.search(r"(?:^|,)size=([0-9]+)([kmg]?)(?:,|$)", options.lower())
    limit = {"size": int(size[1]) * _UNITS[size[2]]} if size else {}
    return {"type": "tmpfs", "target": target, "tmpfs": limit}
