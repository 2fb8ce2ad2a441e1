"""Rewrites a spec so that copies of it can run next to each other and to the real project."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace

from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Json, Service, Spec

SOURCES_LABEL = "readyup.sources"
# The stop_grace_period of a service whose data is deleted with the deployment. The default would
# add ten seconds to every test.
_SHORT_GRACE = "1s"
_DOMAIN_KEYS = ("domains", "port", "certificate", "key")


def isolated(spec: Spec, publish_address: str | None) -> Spec:
    """Return the spec with its own network and volume names, and no fixed ports or container names.

    `publish_address` is the private address on which to publish ports.
    """
    service_by_container = {s.config.get("container_name"): s.name for s in spec.services.values()}
    services = {}
    for name, service in spec.services.items():
        config = deepcopy(service.config)
        _use_ephemeral_ports(config, service, publish_address)
        _rewrite_container_references(config, service_by_container)
        _replace_container_name(config)
        services[name] = replace(service, config=config, settings=_without_domains(service))
    renamed = {kind: _with_private_names(spec, kind) for kind in ("networks", "volumes")}
    return replace(spec, services=services, model=spec.model | renamed)


def _without_domains(service: Service) -> ServiceSettings:
    """Return settings with which a copy takes neither ports 80 and 443 nor a certificate."""
    proxy = service.settings.proxy
    if not (proxy and proxy.domains):
        return service.settings
    kept = {key: it for key, it in proxy.written.items() if key not in _DOMAIN_KEYS}
    return service.settings.updated(proxy=kept)


def _with_private_names(spec: Spec, kind: str) -> Json:
    # Two keys that name the same volume must still share it after the renaming.
    names: dict[str, str] = {}
    return {
        key: entry
        if entry.get("external")
        else entry | {"name": names.setdefault(entry["name"], f"{spec.name}_{key}")}
        for key, entry in spec.model.get(kind, {}).items()
    }


def _use_ephemeral_ports(config: Json, service: Service, publish_address: str | None) -> None:
    """Let the engine choose the host port of each published port."""
    if config.get("network_mode", "bridge") not in ("bridge", "default"):
        return
    ports = {(p["target"], p.get("protocol", "tcp")): p for p in config.get("ports", [])}
    # When container addresses are unreachable, every port that is needed must be published.
    for port in [*service.tcp_ports, *service.probed_ports] if publish_address else []:
        ports.setdefault((port, "tcp"), {"target": port, "protocol": "tcp"})
    for entry in ports.values():
        entry.pop("published", None)
        entry |= {"host_ip": publish_address} if publish_address else {}
    if ports:
        config["ports"] = list(ports.values())


def _rewrite_container_references(
    config: Json, service_by_container: Mapping[str | None, str]
) -> None:
    """Replace each reference to a `container_name` of the project with one to its service.

    The container name would refer to the real deployment's container.
    """

    def rewritten(reference: str, prefix: str) -> str:
        kind, _, rest = reference.partition(":")
        name, colon, mode = rest.partition(":")
        if kind != "container" or name not in service_by_container:
            return reference
        started = {"condition": "service_started", "required": True}
        config.setdefault("depends_on", {}).setdefault(service_by_container[name], started)
        return f"{prefix}{service_by_container[name]}{colon}{mode}"

    for key in config.keys() & {"network_mode", "ipc", "pid"}:
        config[key] = rewritten(config[key] or "", "service:")
    if "volumes_from" in config:
        config["volumes_from"] = [rewritten(entry, "") for entry in config["volumes_from"]]


def _replace_container_name(config: Json) -> None:
    """Replace `container_name` with a network alias, so that the name still resolves."""
    if name := config.pop("container_name", None):
        for key, how in config.get("networks", {}).items():
            aliases = [*(how or {}).get("aliases", []), name]
            config["networks"][key] = {**(how or {}), "aliases": aliases}


def bound_paths(spec: Spec, service: Service) -> Iterator[tuple[str, bool]]:
    """Yield each path of the host that the service mounts, and whether it may write there."""
    for mount in service.config.get("volumes", []):
        volume = spec.model.get("volumes", {}).get(mount.get("source"), {})
        path = mount["source"] if mount["type"] == "bind" else _bind_path(volume)
        if path:
            yield path, not mount.get("read_only")


def _bind_path(volume: Json) -> str | None:
    options = volume.get("driver_opts", {})
    return options.get("device") if "bind" in options.get("o", "").split(",") else None


def to_copy(spec: Spec, relative: Collection[str]) -> list[str]:
    """Return the outermost of the writable bind mounts that the file gives as relative paths."""
    paths = {
        path
        for service in spec.services.values()
        for path, writable in bound_paths(spec, service)
        if writable and path in relative
    }
    return sorted(path for path in paths if _root_of(path, paths - {path}) is None)


def _root_of(path: str, roots: Iterable[str]) -> str | None:
    return next((r for r in roots if f"{path}/".startswith(os.path.join(r, ""))), None)


def with_copies(spec: Spec, copies: Mapping[str, str]) -> Spec:
    """Mount the copies instead of their originals.

    Read-only mounts are changed too, because their services expect to see what the others write.
    """

    def moved(path: str) -> str:
        root = _root_of(path, copies)
        return os.path.normpath(f"{copies[root]}/{path[len(root) :]}") if root else path

    model, services = deepcopy(spec.model), {}
    for volume in model.get("volumes", {}).values():
        if device := _bind_path(volume):
            volume["driver_opts"]["device"] = moved(device)
    for name, service in spec.services.items():
        config = deepcopy(service.config)
        for mount in config.get("volumes", []):
            if mount["type"] == "bind":
                mount["source"] = moved(mount["source"])
        if not _writes_persistent_data(spec, service, copies):
            config.setdefault("stop_grace_period", _SHORT_GRACE)
        services[name] = replace(service, config=config)
    return replace(spec, services=services, model=model)


def _writes_persistent_data(spec: Spec, service: Service, copies: Collection[str]) -> bool:
    volumes = spec.model.get("volumes", {})
    external = any(
        volumes.get(m.get("source"), {}).get("external") for m in service.writable_mounts
    )
    paths = [path for path, writable in bound_paths(spec, service) if writable]
    return external or any(_root_of(path, copies) is None for path in paths)


def with_fingerprints(spec: Spec, fingerprints: Mapping[str, str]) -> Spec:
    """Label each service with its files' fingerprints, so that an edit replaces its replicas."""
    services = {}
    for name, service in spec.services.items():
        own = " ".join(
            fingerprints[path] for path, _ in bound_paths(spec, service) if path in fingerprints
        )
        labels = {**service.config.get("labels", {}), SOURCES_LABEL: own}
        services[name] = replace(service, config=service.config | {"labels": labels})
    return replace(spec, services=services)
