"""Builds the requests and file archives that create a replica. It sends nothing."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from readyup.providers.docker.api.inspection import KIT_PATH
from readyup.providers.docker.translate import bodies
from readyup.providers.docker.translate.bodies import InjectedFile
from readyup.providers.docker.translate.compose_labels import compose_labels
from readyup.supervisor.backend.runtime import Launch
from readyup.supervisor.model.mounts import anonymous_volumes
from readyup.supervisor.model.owner import origin_labels_in
from readyup.supervisor.model.proxies import replica_hostname
from readyup.supervisor.model.replica import (
    ADOPTED_VOLUMES_LABEL,
    LINKS_LABEL,
    NAME_LABEL,
    NETWORKS_LABEL,
    ONE_OFF_LABEL,
    PROJECT_LABEL,
    SERVICE_LABEL,
    SLOT_LABEL,
)
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Service, Slot, compose_container_name
from readyup.supervisor.model.system import STORE, SYSTEM_SERVICES
from readyup.supervisor.store.config import ACL_FILE, acl_file

if TYPE_CHECKING:
    from readyup.supervisor.model.one_offs import RunMode

# Marks the volume that holds the agent package (the kit).
KIT_LABEL = "readyup.kit"
# The engine's default is to let a log grow until the disk is full.
_LOG_ROTATION = {"Type": "json-file", "Config": {"max-size": "50m", "max-file": "3"}}


@dataclass(frozen=True)
class EngineSettings:
    """The facts about the engine that a create request depends on."""

    version: tuple[int, int]
    log_driver: str
    # The proxy variables of the operator's Docker configuration, which Compose passes on too.
    proxies: Mapping[str, str]
    # The private address on which to publish probed ports. None if probes can connect to the
    # container directly, or if there is no such address.
    publish_address: str | None


def container_request(
    launch: Launch, image: str, settings: EngineSettings, image_digest: str = ""
) -> Json:
    """`image_digest` is what Compose knows the image by, if that is not its id."""
    spec, service = launch.spec, launch.service
    body = bodies.container_body(
        service.config, spec.model, api_version=settings.version, containers=launch.owner_containers
    )
    host_config = body["HostConfig"]
    is_one_off = ONE_OFF_LABEL in launch.labels
    endpoints = endpoints_of(
        spec, service, launch.slot, settings.version, announced=not is_one_off, name=launch.name
    )
    with_aliases = [network for network, endpoint in endpoints.items() if "Aliases" in endpoint]
    body["Image"] = image
    body["Labels"] |= {**launch.labels, NETWORKS_LABEL: " ".join(with_aliases)}
    body["Labels"] |= compose_labels(launch, image_digest or service.image.id)
    adopted = spec.adopted_volumes.get(Slot(service.name, launch.slot).key)
    if adopted and not is_one_off:
        body["Labels"][ADOPTED_VOLUMES_LABEL] = " ".join(adopted.values())
    if linked := [launch.owner_containers[name] for name in service.bridge_links]:
        body["Labels"][LINKS_LABEL] = " ".join(linked)
    body["Env"] = _environment(launch, body["Env"], settings)
    body["NetworkingConfig"] = {"EndpointsConfig": dict(list(endpoints.items())[:1])}
    _move_mac_address(body, settings.version)
    host_config["Mounts"] = _mounts(launch, host_config["Mounts"])
    if service.is_proxied and service.checks_own_name:
        # The name leads to the proxy, which has no route to a replica until its check has passed.
        own = [f"{name}:127.0.0.1" for name in sorted(service.host_names)]
        host_config["ExtraHosts"] = [*host_config.get("ExtraHosts", []), *own]
    if "logging" not in service.config and settings.log_driver in ("json-file", "none"):
        host_config["LogConfig"] = _LOG_ROTATION
    mode = service.config.get("network_mode", "bridge")
    if launch.mode:
        _apply_mode(body, launch.mode, settings.version)
    if is_one_off:
        host_config["PortBindings"] = {}
    elif settings.publish_address and mode in ("bridge", "default"):
        for port in _probed_ports(spec, service):
            body["ExposedPorts"].setdefault(f"{port}/tcp", {})
            binding = {"HostIp": settings.publish_address, "HostPort": ""}
            host_config["PortBindings"].setdefault(f"{port}/tcp", [binding])
    return body


def _move_mac_address(body: Json, version: tuple[int, int]) -> None:
    """Put the MAC address for a `network_mode` on its endpoint. API 1.52 reads it only there."""
    mode = body["HostConfig"].get("NetworkMode", "")
    has_endpoint = mode not in ("", "host", "none") and ":" not in mode
    if version >= (1, 44) and has_endpoint and "MacAddress" in body:
        body["NetworkingConfig"]["EndpointsConfig"][mode] = {"MacAddress": body.pop("MacAddress")}


def _apply_mode(body: Json, mode: RunMode, version: tuple[int, int]) -> None:
    body["HostConfig"]["AutoRemove"] = mode.auto_remove
    if mode.is_attached:
        body |= dict.fromkeys(("AttachStdin", "OpenStdin", "StdinOnce"), True)
        body["Tty"] = mode.terminal is not None
    if mode.terminal and version >= (1, 42):
        body["HostConfig"]["ConsoleSize"] = mode.terminal[::-1]


def endpoints_of(
    spec: Revision,
    service: Service,
    slot: int,
    version: tuple[int, int],
    *,
    announced: bool,
    name: str = "",
) -> dict[str, Json]:
    """Return the settings for each of a replica's networks, with DNS aliases if `announced`.

    A proxied replica has an alias that is made from its `name`, in place of the service's.
    """
    endpoints = bodies.endpoints(service.name, service.config, spec.model, api_version=version)
    own_name = compose_container_name(spec.name, Slot(service.name, slot))
    for endpoint in endpoints.values():
        if (aliases := endpoint.pop("Aliases", None)) and announced:
            aliases = [replica_hostname(name)] if service.is_proxied else aliases
            endpoint["Aliases"] = list(dict.fromkeys([*aliases, own_name]))
    return endpoints


def _probed_ports(spec: Revision, service: Service) -> set[int]:
    """Return the probed ports of a service and of those that share its network namespace."""
    mode = f"service:{service.name}"
    sidecars = [s for s in spec.services.values() if s.config.get("network_mode") == mode]
    ports = {port for it in (service, *sidecars) for port in it.probed_ports}
    system = SYSTEM_SERVICES.get(service.name)
    return ports | {system.port} if system else ports


def _environment(launch: Launch, given: list[str], settings: EngineSettings) -> list[str]:
    service = launch.service
    own = {**service.image.environment, **(service.config.get("environment") or {})}
    # Python buffers its output when that is not a terminal, so a log probe would never see it.
    defaults = {"PYTHONUNBUFFERED": "1", **settings.proxies}
    added = {name: value for name, value in defaults.items() if name not in own}
    added |= launch.environment
    if service.uses_store:
        added["PYTHONPATH"] = ":".join(filter(None, [own.get("PYTHONPATH"), KIT_PATH]))
    kept = [entry for entry in given if entry.partition("=")[0] not in added]
    return kept + [f"{name}={value}" for name, value in added.items()]


def _mounts(launch: Launch, given: list[Json]) -> list[Json]:
    labels = {key: launch.labels[key] for key in (PROJECT_LABEL, SERVICE_LABEL, SLOT_LABEL)}
    labels |= origin_labels_in(launch.labels)
    # For the volumes that are removed with a one-off container.
    own = {**labels, NAME_LABEL: launch.name} if ONE_OFF_LABEL in launch.labels else labels
    mounts = {mount["Target"]: mount for mount in given}
    # A one-off container must not write to a replica's anonymous volumes. A scheduled job has no
    # replica, so its runs keep their data in those of its slot.
    is_guest = ONE_OFF_LABEL in launch.labels and not launch.service.is_scheduled_job
    for target, name in anonymous_volumes(launch.spec, launch.service, launch.slot).items():
        mount = mounts.get(target, {"Type": "volume", "Target": target})
        options = mount.get("VolumeOptions", {})
        options = {**options, "Labels": options.get("Labels", {}) | (own if is_guest else labels)}
        source = {} if is_guest else {"Source": name}
        mounts[target] = {**mount, **source, "VolumeOptions": options}
    if launch.service.uses_store:
        # Files can be copied into a volume even with read_only, and an anonymous volume is removed
        # with its container.
        options = {"Labels": {**own, KIT_LABEL: "true"}}
        mounts[KIT_PATH] = {"Type": "volume", "Target": KIT_PATH, "VolumeOptions": options}
    return list(mounts.values())


def archives(spec: Revision, service: Service) -> dict[str, bytes]:
    """Return the files to copy into a new container, as a tar archive for each folder."""
    files = {"/": bodies.injected_files(service.config, spec.model, spec.contents)}
    if service.name == STORE:
        folder, _, name = ACL_FILE.rpartition("/")
        files[folder] = [InjectedFile(name, acl_file(spec).encode(), 0o644, 0, 0)]
    if service.uses_store:
        from importlib import resources

        files[KIT_PATH] = [
            InjectedFile(f"readyup_agent/{source.name}", source.read_bytes(), 0o644, 0, 0)
            for source in resources.files("readyup_agent").iterdir()
            if source.name.endswith((".py", ".lua"))
        ]
    return {folder: _tar(entries) for folder, entries in files.items() if entries}


def _tar(files: Iterable[InjectedFile]) -> bytes:
    import tarfile

    from readyup.supervisor.util.archives import unpadded_writer

    buffer = io.BytesIO()
    with unpadded_writer(buffer) as archive:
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
