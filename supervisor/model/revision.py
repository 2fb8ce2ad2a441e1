"""From a file's reading to a revision: what carries over, and what makes a replica differ."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.spec import STORE, Image, Json, Service, Spec
from readyup.supervisor.util.masking import secrets_among

if TYPE_CHECKING:
    from readyup.supervisor.compose import Document

_RESOURCES = ("networks", "volumes", "secrets", "configs")
# These steer a deploy, or can be changed on a running container, so they replace nothing.
_STEERING = frozenset(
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
_DEPLOY_STEERING = frozenset({"replicas", "restart_policy", "rollback_config", "update_config"})


def spec_of(document: Document) -> Spec:
    configs: Mapping[str, Json] = document.model.get("services", {})
    awaited = {
        name
        for config in configs.values()
        for name, how in config.get("depends_on", {}).items()
        if how.get("condition") == "service_completed_successfully"
    }
    services = {}
    for name, config in configs.items():
        settings = document.service_settings.get(name, {}) | (
            {"job": True} if name in awaited else {}
        )
        own = {key: value for key, value in config.items() if not key.startswith("x-")}
        services[name] = Service(name, own, settings)
    model = {"name": document.name, **{key: document.model.get(key) or {} for key in _RESOURCES}}
    spec = Spec(
        document.name,
        services,
        model,
        document.settings,
        document.contents,
        sorted(document.inactive),
    )
    _check_ports(spec, document)
    _check_tasks(spec, document)
    relative = {path: os.path.relpath(path, document.directory) for path in document.relative}
    home = os.path.expanduser("~")
    personal = {path: f"~/{os.path.relpath(path, home)}" for path in document.personal}
    # A key can reach a container in its command alone, where no variable's name would mark it.
    interpolated = {
        f"secrets/${name}": value
        for name, value in document.sensitive.items()
        if value in secrets_among({name: value})
    }
    return replace(spec, relative=personal | relative, contents=spec.contents | interpolated)


def _check_ports(spec: Spec, document: Document) -> None:
    problems = [
        f"{document.locate('services', service.name, 'x-readyup', 'ready')}: "
        f"services.{service.name}.x-readyup.ready: the http probe has no port, and the service "
        "declares none; write it like `http: {port: 8000}`"
        for service in spec.services.values()
        if any(probe["kind"] == "http" and not probe["port"] for probe in service.probes)
    ]
    if problems:
        raise ConfigError("\n".join(problems))


def _check_tasks(spec: Spec, document: Document) -> None:
    """Find what the file's other keys rule out."""
    problems = []
    for service in spec.services.values():
        several = service.scaling is not None and service.scaling.max > 1
        fixed = service.config.get("container_name") or service.host_ports
        clashes = {
            "a service that takes tasks never completes, so it can be neither a job nor awaited "
            "with service_completed_successfully": service.takes_tasks and service.is_job,
            "`scale` cannot add replicas beside a container_name or a fixed host port": (
                several and fixed
            ),
            '`scale` needs the daemon to start replicas, which `restart: "no"` forbids': (
                service.scaling and service.restart == "no" and not service.tasks.ephemeral
            ),
        }
        where = f"{document.locate('services', service.name, 'x-readyup')}: services.{service.name}"
        problems += [f"{where}.x-readyup: {text}" for text, holds in clashes.items() if holds]
    if problems:
        raise ConfigError("\n".join(problems))


def carry_over(wanted: Spec, previous: Spec | None, *, partial: bool) -> Spec:
    """Keep, as they were, the running services that this deploy leaves out but does not drop."""
    if previous is None:
        return wanted
    kept = {
        name: service
        for name, service in previous.services.items()
        if name not in wanted.services and name != STORE and (partial or name in wanted.spared)
    }
    masked = {key: it for key, it in previous.contents.items() if kept and "/$" in key}
    model, contents = {**wanted.model}, masked | wanted.contents
    for service in kept.values():
        for kind, keys in _references(service).items():
            model[kind] = {key: previous.model[kind][key] for key in keys} | model.get(kind, {})
            held = {f"{kind}/{key}" for key in keys} & previous.contents.keys()
            contents = {key: previous.contents[key] for key in held} | contents
    spared = {*wanted.spared, *(previous.spared if partial else ())} - {*kept, *wanted.services}
    services = kept | wanted.services
    merged = replace(wanted, services=services, model=model, contents=contents)
    return replace(merged, spared=sorted(spared), copies=previous.copies if kept else {})


def resolve(spec: Spec, images: Mapping[str, Image]) -> Spec:
    """Give the services in `images` their image and their digest."""
    resolved = replace(spec, services=dict(spec.services))
    for service in spec.ordered:
        if service.name in images:
            service = replace(
                service, image=_less_borrowed(resolved, service, images[service.name])
            )
            resolved.services[service.name] = replace(service, digest=_digest(resolved, service))
    return replace(resolved)


def _less_borrowed(spec: Spec, service: Service, image: Image) -> Image:
    """Drop the image's volumes at paths where `volumes_from` mounts another container's."""
    lent = _lent(spec, service)
    # What a foreign container lends is not known here, so the engine is left to sort it out.
    own = [] if lent is None else [it for it in image.volumes if it.rstrip("/") not in lent]
    return replace(image, volumes=own)


def _lent(spec: Spec, service: Service) -> set[str] | None:
    paths: set[str] = set()
    for entry in service.config.get("volumes_from", []):
        lender = spec.services.get(entry.partition(":")[0])
        if lender is None or (further := _lent(spec, lender)) is None:
            return None
        mounts = [*lender.config.get("volumes", []), *lender.writable_mounts]
        paths |= further | {mount["target"].rstrip("/") for mount in mounts}
    return paths


def essence(spec: Spec, service: Service) -> Json:
    """Everything that decides what a replica's container is like, but for its files' content."""
    config = {key: value for key, value in service.config.items() if key not in _STEERING}
    deploy = config.pop("deploy", None) or {}
    config["deploy"] = {key: deploy[key] for key in deploy.keys() - _DEPLOY_STEERING if deploy[key]}
    names = {
        f"{kind}.{key}": definition.get("file") or definition.get("name")
        for kind, keys in _references(service).items()
        for key in keys
        if (definition := spec.model.get(kind, {}).get(key))
    }
    anchors = {
        name: spec.services[name].digest for name in service.anchors if name in spec.services
    }
    return {**config, "image": service.image.id, "resources": names, "tied to": anchors}


def _references(service: Service) -> dict[str, list[str]]:
    config = service.config
    volumes = [m.get("source") for m in config.get("volumes", []) if m["type"] == "volume"]
    return {
        "networks": list(config.get("networks", {})),
        "volumes": list(filter(None, volumes)),
        "secrets": [entry["source"] for entry in config.get("secrets", [])],
        "configs": [entry["source"] for entry in config.get("configs", [])],
    }


def _digest(spec: Spec, service: Service) -> str:
    digest = hashlib.sha256(json.dumps(essence(spec, service), sort_keys=True).encode())
    references = _references(service)
    for kind in ("secrets", "configs"):
        for key in references[kind]:
            content = spec.contents.get(f"{kind}/{key}", "").encode(errors="surrogateescape")
            digest.update(content + _file_digest(spec.model[kind][key].get("file", "")))
    return digest.hexdigest()[:32]


def _file_digest(path: str) -> bytes:
    """A rotated secret must reach its replicas, so its content counts."""
    try:
        if not os.path.isfile(path):
            return b""
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        # The engine may read a file that the operator cannot.
        return b""


def scaled(spec: Spec, counts: Mapping[str, int]) -> Spec:
    services = dict(spec.services)
    for name, number in counts.items():
        service = services[name]
        if service.scaling:
            raise ConfigError(
                f"{name} scales on its backlog; change its x-readyup.scale, and deploy."
            )
        # With several hosts it is for the placement to say whether the ports are enough.
        fixed = service.config.get("container_name") or (not spec.placement and service.host_ports)
        if number > 1 and fixed:
            what = "a container_name" if isinstance(fixed, str) else f"host port {min(fixed)}"
            raise ConfigError(f"{name} cannot have {number} replicas: only one can hold {what}")
        if number != service.replicas:
            services[name] = replace(service, config=service.config | {"scale": number})
    return replace(spec, services=services)
