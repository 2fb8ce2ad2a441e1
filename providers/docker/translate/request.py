"""Builds what the engine is sent to make a replica. It sends nothing."""

from __future__ import annotations

import io
import tarfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import resources

from readyup.providers.docker.api.inspection import KIT_PATH
from readyup.providers.docker.translate import bodies as translate
from readyup.providers.docker.translate.bodies import InjectedFile
from readyup.supervisor.backend.containers import Launch
from readyup.supervisor.model.owner import origin_among
from readyup.supervisor.model.replica import (
    NETWORKS_LABEL,
    PROJECT_LABEL,
    SERVICE_LABEL,
    SLOT_LABEL,
)
from readyup.supervisor.model.spec import STORE, Json, Service, Spec
from readyup.supervisor.planner.data_warnings import slot_volumes
from readyup.supervisor.store import config as store

KIT_LABEL = "readyup.kit"
# The engine's default is to let a log grow until the disk is full.
_ROTATION = {"Type": "json-file", "Config": {"max-size": "50m", "max-file": "3"}}


@dataclass(frozen=True)
class Surroundings:
    """What a request depends on besides the service."""

    version: tuple[int, int]
    log_driver: str
    # The proxy variables of the operator's Docker configuration, which Compose passes on too.
    proxies: Mapping[str, str]
    # The private address on which to publish `doors`, the ports that probes could not reach else.
    doorway: str | None


def container_request(launch: Launch, image: str, around: Surroundings) -> Json:
    spec, service = launch.spec, launch.service
    body = translate.container_body(
        service.config, spec.model, api_version=around.version, containers=launch.anchors
    )
    host = body["HostConfig"]
    endpoints = endpoints_of(spec, service, around.version, announced=True)
    named = [network for network, endpoint in endpoints.items() if "Aliases" in endpoint]
    body["Image"] = image
    body["Labels"] |= {**launch.labels, NETWORKS_LABEL: " ".join(named)}
    body["Env"] = _environment(launch, body["Env"], around)
    body["NetworkingConfig"] = {"EndpointsConfig": dict(list(endpoints.items())[:1])}
    host["Mounts"] = _mounts(launch, host["Mounts"])
    if "logging" not in service.config and around.log_driver in ("json-file", "none"):
        host["LogConfig"] = _ROTATION
    mode = service.config.get("network_mode", "bridge")
    if around.doorway and mode in ("bridge", "default"):
        for port in _probed_ports(spec, service):
            body["ExposedPorts"].setdefault(f"{port}/tcp", {})
            binding = {"HostIp": around.doorway, "HostPort": ""}
            host["PortBindings"].setdefault(f"{port}/tcp", [binding])
    return body


def endpoints_of(
    spec: Spec, service: Service, version: tuple[int, int], *, announced: bool
) -> dict[str, Json]:
    endpoints = translate.endpoints(service.name, service.config, spec.model, api_version=version)
    if announced:
        return endpoints
    return {name: {k: v for k, v in it.items() if k != "Aliases"} for name, it in endpoints.items()}


def _probed_ports(spec: Spec, service: Service) -> set[int]:
    """Those of the service, and of the services that live in its network namespace."""
    mode = f"service:{service.name}"
    guests = [s for s in spec.services.values() if s.config.get("network_mode") == mode]
    ports = {port for it in (service, *guests) for port in it.probed_ports}
    return ports | ({store.PORT} if service.name == STORE else set())


def _environment(launch: Launch, given: list[str], around: Surroundings) -> list[str]:
    service = launch.service
    own = {**service.image.environment, **(service.config.get("environment") or {})}
    # Python holds its output back when that is no terminal: a log probe would wait for ever.
    defaults = {"PYTHONUNBUFFERED": "1", **around.proxies}
    added = {name: value for name, value in defaults.items() if name not in own}
    added |= launch.environment
    if service.uses_store:
        added["PYTHONPATH"] = ":".join(filter(None, [own.get("PYTHONPATH"), KIT_PATH]))
    kept = [entry for entry in given if entry.partition("=")[0] not in added]
    return kept + [f"{name}={value}" for name, value in added.items()]


def _mounts(launch: Launch, given: list[Json]) -> list[Json]:
    labels = {key: launch.labels[key] for key in (PROJECT_LABEL, SERVICE_LABEL, SLOT_LABEL)}
    labels |= origin_among(launch.labels)
    mounts = {mount["Target"]: mount for mount in given}
    for target, name in slot_volumes(launch.spec.name, launch.service, launch.slot).items():
        mount = mounts.get(target, {"Type": "volume", "Target": target})
        options = mount.get("VolumeOptions", {})
        options = {**options, "Labels": options.get("Labels", {}) | labels}
        mounts[target] = {**mount, "Source": name, "VolumeOptions": options}
    if launch.service.uses_store:
        # A volume takes copied files even under read_only, and goes with its container.
        options = {"Labels": {**labels, KIT_LABEL: "true"}}
        mounts[KIT_PATH] = {"Type": "volume", "Target": KIT_PATH, "VolumeOptions": options}
    return list(mounts.values())


def archives(spec: Spec, service: Service) -> dict[str, bytes]:
    """Return the files to copy into a new container, as a tar archive for each folder."""
    files = {"/": translate.injected_files(service.config, spec.model, spec.contents)}
    if service.name == STORE:
        folder, _, name = store.ACL_FILE.rpartition("/")
        files[folder] = [InjectedFile(name, store.acl_file(spec).encode(), 0o644, 0, 0)]
    if service.uses_store:
        files[KIT_PATH] = [
            InjectedFile(f"readyup_agent/{source.name}", source.read_bytes(), 0o644, 0, 0)
            for source in resources.files("readyup_agent").iterdir()
            if source.name.endswith((".py", ".lua"))
        ]
    return {folder: _tar(entries) for folder, entries in files.items() if entries}


def _tar(files: Iterable[InjectedFile]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for file in files:
            entry = tarfile.TarInfo(file.path.lstrip("/"))
            entry.size, entry.mode, entry.uid, entry.gid = (
                len(file.data),
                file.mode,
                file.uid,
                file.gid,
            )
            archive.addfile(entry, io.BytesIO(file.data))
    return buffer.getvalue()
