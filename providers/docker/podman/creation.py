"""Refuses what Podman would ignore, and adapts the request that creates a container."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence

from readyup.providers.docker.api.client import Api, ConflictError
from readyup.providers.docker.api.inspection import KIT_PATH
from readyup.supervisor.errors import ConfigError, GoneError, RefusedError
from readyup.supervisor.model.proxies import preview_hostname
from readyup.supervisor.model.replica import NAME_LABEL, PROJECT_LABEL
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Service
from readyup.supervisor.util.log import ignoring


def refuse_unsupported(spec: Revision, services: Sequence[Service]) -> None:
    problems = [it for service in services for it in _link_problems(spec, service)]
    # The shared proxy finds each project's proxy, and hides it from others, through Docker's DNS.
    problems += [
        f"services.{service.name}.x-readyup.proxy.domains: readyup does not support domains on "
        "Podman; publish a port instead, and put a proxy of your own in front of it"
        for service in services
        if service.settings.proxy and service.settings.proxy.domains
    ]
    if problems:
        raise ConfigError("\n".join(problems))


def _link_problems(spec: Revision, service: Service) -> Iterator[str]:
    previews = {preview_hostname(spec.name, name) for name in spec.services}
    has_dns = service.config.get("network_mode") not in ("bridge", "default")
    for key in ("links", "external_links"):
        for link in service.config.get(key, ()):
            target, _, alias = link.partition(":")
            if target not in previews and not (has_dns and alias in ("", target)):
                yield (
                    f"services.{service.name}.{key}: Podman does not support links; put both "
                    f"containers on one network, and give {target} the name {alias or target} "
                    "under `aliases`"
                )


def prepare(api: Api, spec: Revision, body: Json, networks: Json) -> Json:
    """Create the container's volumes, and return the request that Podman needs for it.

    `networks` has the settings of all its endpoints.
    """
    host_config = body["HostConfig"]
    mounts = host_config["Mounts"]
    if not host_config.get("AutoRemove"):
        mounts = _with_named_volumes(mounts)
    for mount in mounts:
        # Podman would create the volume without its labels, by which `down` finds it.
        if mount.get("Source") and (labels := _volume_labels(mount)):
            with ignoring(ConflictError):
                api.call("POST", "/volumes/create", {"Name": mount["Source"], "Labels": labels})
    hosts = [*_linked_hosts(api, spec, networks), *host_config.get("ExtraHosts", ())]
    endpoints = body["NetworkingConfig"]["EndpointsConfig"].items()
    renamed = {"default" if name == "bridge" else name: it for name, it in endpoints}
    return body | {
        "NetworkingConfig": {"EndpointsConfig": renamed},
        # Podman would give a variable with no value the one from its own environment.
        "Env": [it for it in body["Env"] if "=" in it],
        "UnsetEnv": [it for it in body["Env"] if "=" not in it],
        "HostConfig": host_config | {"ExtraHosts": hosts, "Mounts": mounts},
    }


def _with_named_volumes(mounts: list[Json]) -> list[Json]:
    """Name a one-off container's anonymous volumes, so that they can be created with labels.

    They are removed by those labels. If none can hold data, the engine removes them with the
    container, which it does only for those that it has named.
    """
    unnamed = [it for it in mounts if NAME_LABEL in _volume_labels(it) and not it.get("Source")]
    if all(it["Target"] == KIT_PATH or it.get("ReadOnly") for it in unnamed):
        return mounts
    # The name has the form of the engine's own, by which readyup knows an anonymous volume.
    return [it | {"Source": secrets.token_hex(32)} if it in unnamed else it for it in mounts]


def _volume_labels(mount: Json) -> Json:
    labels: Json = mount.get("VolumeOptions", {}).get("Labels") or {}
    return labels


def _linked_hosts(api: Api, spec: Revision, networks: Json) -> Iterator[str]:
    """Yield entries for /etc/hosts in place of a job's links to previews.

    Without them, the job would reach the old replicas, and pass a version that it has not seen.
    """
    links = dict.fromkeys(it for endpoint in networks.values() for it in endpoint.get("Links", ()))
    for target, _, alias in (it.partition(":") for it in links):
        if alias != target:
            yield f"{alias}:{_address_of(api, spec, target, networks)}"


def _address_of(api: Api, spec: Revision, alias: str, networks: Json) -> str:
    ours = {"label": [f"{PROJECT_LABEL}={spec.name}"]}
    for listed in api.get("/containers/json", filters=ours):
        with ignoring(GoneError):
            found = api.get(f"/containers/{listed['Id']}/json")["NetworkSettings"]["Networks"] or {}
            for endpoint in (found[name] for name in networks if name in found):
                if alias in (endpoint.get("Aliases") or ()) and endpoint["IPAddress"]:
                    return str(endpoint["IPAddress"])
    raise RefusedError(f"it must reach {alias}, which is not running")
