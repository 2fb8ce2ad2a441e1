"""Translates a Compose service into Engine API request bodies, as Docker Compose would."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from readyup.providers.docker.translate.common import Entry, Json, Version, present, require
from readyup.providers.docker.translate.mounts import (
    InjectedFile,
    injected_files,
    mounts,
    volume_body,
)
from readyup.providers.docker.translate.networks import (
    endpoints,
    network_body,
    network_config,
    ports,
)
from readyup.providers.docker.translate.resources import resources
from readyup.supervisor.compose import limits
from readyup.supervisor.compose.short_syntax import seccomp_profile
from readyup.supervisor.compose.value_parsers import nanoseconds
from readyup.supervisor.errors import ConfigError

__all__ = [
    "InjectedFile",
    "container_body",
    "endpoints",
    "injected_files",
    "network_body",
    "restart_policy",
    "volume_body",
]

_CONFIG_FIELDS = {
    "domainname": "Domainname",
    "hostname": "Hostname",
    "stdin_open": "OpenStdin",
    "stop_signal": "StopSignal",
    "tty": "Tty",
    "user": "User",
    "working_dir": "WorkingDir",
}
_HOST_CONFIG_FIELDS = {
    "annotations": "Annotations",
    "cgroup": "CgroupnsMode",
    "dns": "Dns",
    "dns_opt": "DnsOptions",
    "dns_search": "DnsSearch",
    "group_add": "GroupAdd",
    "init": "Init",
    "isolation": "Isolation",
    "oom_score_adj": "OomScoreAdj",
    "privileged": "Privileged",
    "read_only": "ReadonlyRootfs",
    "runtime": "Runtime",
    "storage_opt": "StorageOpt",
    "sysctls": "Sysctls",
    "userns_mode": "UsernsMode",
}
_NAMESPACES = {"ipc": "IpcMode", "pid": "PidMode", "uts": "UTSMode", "network_mode": "NetworkMode"}
_HEALTH_TIMES = {"interval": "Interval", "timeout": "Timeout", "start_period": "StartPeriod"}


def container_body(
    service: Entry, model: Entry, *, api_version: Version, containers: Mapping[str, str]
) -> Json:
    """Return the body of POST /containers/create, without Image, RestartPolicy and endpoints.

    `containers` maps each service whose namespaces or volumes this one shares to the id of one of
    its containers. The only I/O is reading a seccomp profile, because the engine takes the
    profile's text and not its path.
    """
    exposed, bindings = ports(service)
    network, host_network = network_config(service, model, api_version, containers)
    host_config = {
        **present(service, _HOST_CONFIG_FIELDS),
        **host_network,
        **_shared_with_containers(service, containers),
        **resources(service),
        **mounts(service, model, api_version),
        **_security_config(service),
        "PortBindings": bindings,
    }
    if "annotations" in service:
        require(api_version, (1, 43), "annotations")
    if "logging" in service:
        host_config["LogConfig"] = present(
            service["logging"], {"driver": "Type", "options": "Config"}
        )
    return {
        **present(service, _CONFIG_FIELDS),
        **_process_config(service, api_version),
        **network,
        "AttachStdout": True,
        "AttachStderr": True,
        "ExposedPorts": exposed,
        "Labels": dict(service.get("labels", {})),
        "HostConfig": host_config,
    }


def restart_policy(service: Entry) -> Json:
    name, _, attempts = service.get("restart", "no").partition(":")
    policy = service.get("deploy", {}).get("restart_policy")
    if policy is not None:
        name, attempts = policy.get("condition", "no"), policy.get("max_attempts")
    name = {"none": "no", "any": "always"}.get(name, name)
    # The engine refuses a count with any other policy.
    return {"Name": name, "MaximumRetryCount": int(attempts or 0) if name == "on-failure" else 0}


def _process_config(service: Entry, api_version: Version) -> Json:
    # A name without a value unsets the image's variable of that name.
    variables = service.get("environment", {}).items()
    body: Json = {
        "Env": [name if value is None else f"{name}={value}" for name, value in variables]
    }
    for key, field in (("command", "Cmd"), ("entrypoint", "Entrypoint")):
        if service.get(key) is not None:
            body[field] = list(service[key])
    if "stop_grace_period" in service:
        body["StopTimeout"] = nanoseconds(service["stop_grace_period"]) // 10**9
    if "healthcheck" in service:
        body["Healthcheck"] = _healthcheck(service["healthcheck"], api_version)
    return body


def _healthcheck(check: Entry, api_version: Version) -> Json:
    # An older engine lacks StartInterval. That does no harm, because readyup runs early checks
    # itself.
    times = _HEALTH_TIMES | ({"start_interval": "StartInterval"} if api_version >= (1, 44) else {})
    body = {field: nanoseconds(value) for field, value in present(check, times).items()}
    test = {"Test": ["NONE"]} if check.get("disable") else {}
    return {**body, **present(check, {"test": "Test", "retries": "Retries"}), **test}


def _shared_with_containers(service: Entry, containers: Mapping[str, str]) -> Json:
    """Return the settings that share namespaces and volumes, with container ids for services."""

    def container(name: str, key: str) -> str:
        if name not in containers:
            raise ConfigError(f"{key} names the service {name}, which has no container; start one")
        return containers[name]

    host_config: Json = {}
    for key, field in _NAMESPACES.items():
        if mode := service.get(key):
            name = mode.removeprefix("service:")
            host_config[field] = mode if name == mode else f"container:{container(name, key)}"
    for source in service.get("volumes_from", ()):
        name, colon, access = source.partition(":")
        resolved = (
            access if name == "container" else container(name, "volumes_from") + colon + access
        )
        host_config.setdefault("VolumesFrom", []).append(resolved)
    return host_config


def _security_config(service: Entry) -> Json:
    host_config: Json = {}
    for field, names in present(service, {"cap_add": "CapAdd", "cap_drop": "CapDrop"}).items():
        bare = {name.upper().removeprefix("CAP_") for name in names}
        host_config[field] = sorted(name if name == "ALL" else f"CAP_{name}" for name in bare)
    for option in service.get("security_opt", ()):
        if option == "systempaths=unconfined":
            host_config |= {"MaskedPaths": [], "ReadonlyPaths": []}
        else:
            path = seccomp_profile(option)
            resolved = f"seccomp={_read_profile(path)}" if path else option
            host_config.setdefault("SecurityOpt", []).append(resolved)
    return host_config


def _read_profile(path: str) -> str:
    try:
        with open(path, "rb") as file:
            profile: Any = json.loads(file.read(limits.FILE_BYTES))
    except (OSError, ValueError, RecursionError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not JSON"
        raise ConfigError(
            f"security_opt: cannot use the seccomp profile {path}: {reason}"
        ) from None
    return json.dumps(profile, separators=(",", ":"))
