"""Computes a service's digest. A replica is replaced when its service's digest changes.

A change to what goes into the digest would replace every replica at the next upgrade.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import replace

from readyup.supervisor.model.revision import Revision, referenced_resources
from readyup.supervisor.model.spec import Image, Json, Service
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)

# These keys only control the deploy, or can be changed on a running container. Changing them does
# not replace any replica.
_IGNORED_KEYS = frozenset(
    [
        "attach",
        "build",
        "depends_on",
        "develop",
        "image",
        "profiles",
        "pull_policy",
        "pull_refresh_after",
        "restart",
        "scale",
    ]
)


_IGNORED_DEPLOY_KEYS = frozenset({"replicas", "restart_policy", "rollback_config", "update_config"})


def resolve(spec: Revision, images: Mapping[str, Image]) -> Revision:
    """Return the revision with the image and the digest set for each service in `images`."""
    resolved = replace(spec, services=dict(spec.services))
    for service in spec.ordered:
        if service.name in images:
            service = replace(
                service, image=_without_inherited_volumes(resolved, service, images[service.name])
            )
            resolved.services[service.name] = replace(service, digest=_digest(resolved, service))
    return replace(resolved)


def _without_inherited_volumes(spec: Revision, service: Service, image: Image) -> Image:
    """Return the image without its volumes at paths that `volumes_from` already mounts."""
    inherited = _inherited_paths(spec, service)
    # The mounts of a container outside the project are unknown here, so the engine decides.
    own = (
        [] if inherited is None else [it for it in image.volumes if it.rstrip("/") not in inherited]
    )
    return replace(image, volumes=own)


def _inherited_paths(spec: Revision, service: Service) -> set[str] | None:
    """Return the paths that `volumes_from` mounts, or None if it names an outside container."""
    paths: set[str] = set()
    for entry in service.config.get("volumes_from", []):
        owner = spec.services.get(entry.partition(":")[0])
        if owner is None or (indirect := _inherited_paths(spec, owner)) is None:
            return None
        mounts = [*owner.config.get("volumes", []), *owner.writable_mounts]
        paths |= indirect | {mount["target"].rstrip("/") for mount in mounts}
    return paths


def digest_inputs(spec: Revision, service: Service) -> Json:
    """Return everything that defines a replica's container, except the content of its files."""
    config = {key: value for key, value in service.config.items() if key not in _IGNORED_KEYS}
    deploy = config.pop("deploy", None) or {}
    config["deploy"] = {
        key: deploy[key] for key in deploy.keys() - _IGNORED_DEPLOY_KEYS if deploy[key]
    }
    names = {
        f"{kind}.{key}": definition.get("file") or definition.get("name")
        for kind, keys in referenced_resources(service).items()
        for key in keys
        if (definition := spec.model.get(kind, {}).get(key))
    }
    owner_digests = {
        name: spec.services[name].digest
        for name in service.namespace_and_volume_owners
        if name in spec.services
    }
    return {**config, "image": service.image.id, "resources": names, "tied to": owner_digests}


def _digest(spec: Revision, service: Service) -> str:
    digest = hashlib.sha256(json.dumps(digest_inputs(spec, service), sort_keys=True).encode())
    references = referenced_resources(service)
    for kind in ("secrets", "configs"):
        for key in references[kind]:
            content = spec.contents.get(f"{kind}/{key}", "").encode(errors="surrogateescape")
            digest.update(content + _file_digest(spec.model[kind][key].get("file", "")))
    return digest.hexdigest()[:32]


def _file_digest(path: str) -> bytes:
    """Return the hash of a file's content, so that rotating a secret replaces its replicas."""
    try:
        if not os.path.isfile(path):
            return b""
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        log.debug("the content of %s is left out of the digest: %s", path, error)
        # The engine may be able to read a file that this user cannot.
        return b""
