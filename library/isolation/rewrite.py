"""Rewrites a spec so that copies can run beside each other, and beside the real project."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace

from readyup.supervisor.model.spec import Json, Service, Spec

SOURCES_LABEL = "readyup.sources"
# Data that goes with the deployment is not worth ten seconds of every test.
_SHORT_GRACE = "1s"


def isolated(spec: Spec, doorway: str | None) -> Spec:
    """Give it names and ports of its own. `doorway` is the private address to publish on."""
    owners = {s.config.get("container_name"): s.name for s in spec.services.values()}
    services = {}
    for name, service in spec.services.items():
        config = deepcopy(service.config)
        _free_ports(config, service, doorway)
        _follow_containers(config, owners)
        _alias(config)
        services[name] = replace(service, config=config)
    renamed = {kind: _own_names(spec, kind) for kind in ("networks", "volumes")}
    return replace(spec, services=services, model=spec.model | renamed)


def _own_names(spec: Spec, kind: str) -> Json:
    # Two keys that name one volume go on sharing it.
    names: dict[str, str] = {}
    return {
        key: entry
        if entry.get("external")
        else entry | {"name": names.setdefault(entry["name"], f"{spec.name}_{key}")}
        for key, entry in spec.model.get(kind, {}).items()
    }


def _free_ports(config: Json, service: Service, doorway: str | None) -> None:
    if config.get("network_mode", "bridge") not in ("bridge", "default"):
        return
    ports = {(p["target"], p.get("protocol", "tcp")): p for p in config.get("ports", [])}
    # Where containers' own addresses cannot be reached, only a published port can.
    for port in [*service.tcp_ports, *service.probed_ports] if doorway else []:
        ports.setdefault((port, "tcp"), {"target": port, "protocol": "tcp"})
    for entry in ports.values():
        entry.pop("published", None)
        entry |= {"host_ip": doorway} if doorway else {}
    if ports:
        config["ports"] = list(ports.values())


def _follow_containers(config: Json, owners: Mapping[str | None, str]) -> None:
    """A reference to one of the project's container names would lead to the real deployment."""

    def follow(reference: str, prefix: str) -> str:
        kind, _, rest = reference.partition(":")
        name, colon, mode = rest.partition(":")
        if kind != "container" or name not in owners:
            return reference
        started = {"condition": "service_started", "required": True}
        config.setdefault("depends_on", {}).setdefault(owners[name], started)
        return f"{prefix}{owners[name]}{colon}{mode}"

    for key in config.keys() & {"network_mode", "ipc", "pid"}:
        config[key] = follow(config[key] or "", "service:")
    if "volumes_from" in config:
        config["volumes_from"] = [follow(entry, "") for entry in config["volumes_from"]]


def _alias(config: Json) -> None:
    if name := config.pop("container_name", None):
        for key, how in config.get("networks", {}).items():
            aliases = [*(how or {}).get("aliases", []), name]
            config["networks"][key] = {**(how or {}), "aliases": aliases}


def bound_paths(spec: Spec, service: Service) -> Iterator[tuple[str, bool]]:
    """Yield each path of the host that the service mounts, and whether it may write there."""
    for mount in service.config.get("volumes", []):
        volume = spec.model.get("volumes", {}).get(mount.get("source"), {})
        path = mount["source"] if mount["type"] == "bind" else _device(volume)
        if path:
            yield path, not mount.get("read_only")


def _device(volume: Json) -> str | None:
    options = volume.get("driver_opts", {})
    return options.get("device") if "bind" in options.get("o", "").split(",") else None


def to_copy(spec: Spec, relative: Collection[str]) -> list[str]:
    """Return the outermost of the writable paths that the file gives as relative ones."""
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
    """Mount the copies in place of their originals, for readers too: they await the writers."""

    def moved(path: str) -> str:
        root = _root_of(path, copies)
        return os.path.normpath(f"{copies[root]}/{path[len(root) :]}") if root else path

    model, services = deepcopy(spec.model), {}
    for volume in model.get("volumes", {}).values():
        if device := _device(volume):
            volume["driver_opts"]["device"] = moved(device)
    for name, service in spec.services.items():
        config = deepcopy(service.config)
        for mount in config.get("volumes", []):
            if mount["type"] == "bind":
                mount["source"] = moved(mount["source"])
        if not _writes_lasting_data(spec, service, copies):
            config.setdefault("stop_grace_period", _SHORT_GRACE)
        services[name] = replace(service, config=config)
    return replace(spec, services=services, model=model)


def _writes_lasting_data(spec: Spec, service: Service, copies: Collection[str]) -> bool:
    volumes = spec.model.get("volumes", {})
    external = any(
        volumes.get(m.get("source"), {}).get("external") for m in service.writable_mounts
    )
    paths = [path for path, writable in bound_paths(spec, service) if writable]
    return external or any(_root_of(path, copies) is None for path in paths)


def with_marks(spec: Spec, marks: Mapping[str, str]) -> Spec:
    """Label each service with its files' fingerprints, so that an edit replaces its replicas."""
    services = {}
    for name, service in spec.services.items():
        own = " ".join(marks[path] for path, _ in bound_paths(spec, service) if path in marks)
        labels = {**service.config.get("labels", {}), SOURCES_LABEL: own}
        services[name] = replace(service, config=service.config | {"labels": labels})
    return replace(spec, services=services)
