"""Finds Compose settings that Kubernetes cannot honour, or that behave differently there."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.networking import hostnames, ports_of, publishable_ports
from readyup.providers.kubernetes.objects.probes import as_runnable, kubelet_probe
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.providers.kubernetes.objects.unsupported_routing import (
    project_routing_problems,
    routing_problems,
    routing_warnings,
)
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Service
from readyup.supervisor.model.system import is_system
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import listed

# Every other key is rejected, so that a key which the loader supports later is never silently
# ignored.
_SUPPORTED_KEYS = frozenset(
    """annotations attach build cap_add cap_drop command configs container_name cpus depends_on
    deploy develop dns dns_opt dns_search entrypoint environment expose extra_hosts gpus group_add
    healthcheck hostname image init labels logging mem_limit mem_reservation networks platform
    ports post_start pre_stop privileged profiles pull_policy read_only restart runtime scale
    secrets security_opt shm_size stdin_open stop_grace_period sysctls tmpfs tty user volumes
    working_dir""".split()  # noqa: SIM905
)
SECURITY_OPTIONS: dict[str, Json] = {
    "no-new-privileges": {"allowPrivilegeEscalation": False},
    "no-new-privileges=true": {"allowPrivilegeEscalation": False},
    "seccomp=unconfined": {"seccompProfile": {"type": "Unconfined"}},
    "apparmor=unconfined": {"appArmorProfile": {"type": "Unconfined"}},
}
_REMEDIES = {
    "devices": "a pod gets devices through a device plugin; for GPUs use `gpus`",
    "links": "`links` is not supported; call a service by its name, or give it a network alias",
    "network_mode": "each pod has a network of its own; remove it",
    "stop_signal": "a pod is stopped with its image's STOPSIGNAL; set it there",
    "ulimits": "the node's container runtime sets ulimits; remove it",
    "volumes_from": "pods cannot share mounts; give both services the same named volume",
}
_LABEL_KEY = re.compile(
    r"([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"
)
_MAX_PORTS = 100

Problem = tuple[str, str]


def reject_unsupported(spec: Revision, services: list[Service], target: ClusterSettings) -> None:
    """Raise one `ConfigError` that lists every setting that Kubernetes cannot honour."""
    problems = [
        f"services.{service.name}.{key}: on Kubernetes, {why}"
        for service in services
        for check in (
            _key_problems,
            _readyup_setting_problems,
            _process_problems,
            _mount_problems,
            _network_problems,
            routing_problems,
        )
        for key, why in check(spec, service, target)
    ]
    owners = defaultdict(list)
    for service in spec.services.values():
        for name in hostnames(service):
            owners[name].append(service.name)
    problems += [
        f"services.{affected[-1]}: on Kubernetes, {listed(affected)} cannot share the name {name}"
        for name, affected in owners.items()
        if len(affected) > 1
    ]
    problems += project_routing_problems(spec)
    if problems:
        raise ConfigError("\n".join(problems))


def _key_problems(spec: Revision, service: Service, target: ClusterSettings) -> Iterator[Problem]:
    config = service.config
    defaults = {"stop_signal"} if config.get("stop_signal") == "SIGTERM" else set()
    for key in sorted(key for key in config.keys() - _SUPPORTED_KEYS - defaults if config[key]):
        yield key, _REMEDIES.get(key, "a pod has no such setting; remove it")
    if config.get("deploy", {}).get("resources", {}).get("limits", {}).get("pids"):
        yield "deploy.resources.limits.pids", "the node limits processes; remove it"
    if "build" in config and not (target.registry or config.get("image")):
        yield "build", "a built image must be pushed; give the target a `registry`"
    for kind in ("labels", "annotations"):
        for key in config.get(kind, {}):
            if not (key.isascii() and _LABEL_KEY.fullmatch(key)):
                yield kind, f"{key!r} is not a valid key; write it like example.com/team"
    for request in device_requests(service):
        if request.get("device_ids") or "gpu" not in request.get("capabilities", ["gpu"]):
            yield "gpus", "only GPUs can be requested, and not by id; give a `count`"


def _readyup_setting_problems(
    spec: Revision, service: Service, target: ClusterSettings
) -> Iterator[Problem]:
    if service.tasks.ephemeral:
        why = "a container that exits after each task goes into CrashLoopBackOff; remove it"
        yield "x-readyup.tasks.ephemeral", why
    built = "build" in service.config and target.registry
    if service.has_probe("healthcheck") and not (built or service.has_healthcheck):
        yield "x-readyup.ready", "a pulled image's HEALTHCHECK is unknown; write a `healthcheck`"


def _process_problems(
    spec: Revision, service: Service, target: ClusterSettings
) -> Iterator[Problem]:
    config = service.config
    if not re.fullmatch(r"([0-9]{1,9}(:[0-9]{1,9})?|root)?", config.get("user", "")):
        yield "user", "the user must be a number, such as 1000 or 1000:1000"
    if not all(re.fullmatch("[0-9]{1,9}", str(it)) for it in config.get("group_add", ())):
        yield "group_add", "each group must be a number"
    if config.get("entrypoint") in ([], [""]) and not config.get("command"):
        yield "entrypoint", "an empty entrypoint needs a `command`"
    for option in config.get("security_opt", ()):
        if option.replace(":", "=") not in SECURITY_OPTIONS:
            yield (
                "security_opt",
                f"{option} is not supported; the supported options are {listed(SECURITY_OPTIONS)}",
            )
    for kind in ("post_start", "pre_stop"):
        hooks = config.get(kind, [])
        if len(hooks) > 1 or any(value for h in hooks for k, value in h.items() if k != "command"):
            yield (
                kind,
                "a container can have only one such hook, and only its `command` is supported",
            )
    for name in config.get("environment") or {}:
        if not re.fullmatch(r"[\w.-]{1,253}", name, re.ASCII) or name.startswith("."):
            yield "environment", f"{name!r} is not a valid variable name; use letters, digits and _"


def _mount_problems(spec: Revision, service: Service, target: ClusterSettings) -> Iterator[Problem]:
    for index, mount in enumerate(service.config.get("volumes", ())):
        key, source = f"volumes[{index}]", mount.get("source", "")
        volume = spec.model.get("volumes", {}).get(source, {}) if mount["type"] == "volume" else {}
        if mount["type"] not in ("bind", "volume", "tmpfs"):
            yield key, f"there is no mount of type {mount['type']}; use a named volume"
        elif mount["type"] == "bind" and not mount.get("read_only"):
            why = f"the writable bind mount at {mount['target']} is not supported"
            yield key, f"{why}; use a named volume, or add :ro to have it copied"
        elif mount["type"] == "bind" and source not in spec.relative:
            yield (
                key,
                f"an absolute bind mount such as {source} is not supported; use a relative path "
                "or a named volume",
            )
        elif volume.get("driver_opts") or volume.get("driver", "local") != "local":
            yield (
                key,
                (
                    f"the volume {source} cannot have a `driver` or `driver_opts`; use the "
                    "target's `storage_class`"
                ),
            )


def _network_problems(
    spec: Revision, service: Service, target: ClusterSettings
) -> Iterator[Problem]:
    for key, network in service.config.get("networks", {}).items():
        if spec.model.get("networks", {}).get(key, {}).get("internal"):
            yield (
                f"networks.{key}",
                (
                    "an `internal` network would not be isolated; remove that key, and write a "
                    "NetworkPolicy"
                ),
            )
        for fixed in sorted(
            (network or {}).keys() & {"ipv4_address", "ipv6_address", "mac_address"}
        ):
            yield f"networks.{key}.{fixed}", "a pod has no fixed address; call it by its name"
    if any(it.endswith("=host-gateway") for it in service.config.get("extra_hosts", ())):
        yield "extra_hosts", "there is no host-gateway; give an address"
    if len(ports_of(service)) > _MAX_PORTS:
        yield (
            "expose",
            f"a service can have at most {_MAX_PORTS} ports, because a Service has no port ranges",
        )
    if (name := service.config.get("hostname")) and names.dns_label(name) != name:
        yield "hostname", "a hostname can have only lower-case letters, digits and -"


def device_requests(service: Service) -> list[Json]:
    reserved = service.config.get("deploy", {}).get("resources", {}).get("reservations", {})
    return [*service.config.get("gpus", ()), *reserved.get("devices", ())]


def _exposes_secret(service: Service, masker: Masker) -> bool:
    """Return whether a hook, label, annotation or probe contains a secret.

    Those are visible in the pod's spec, and the kubelet cannot fill them in from a Secret.
    """
    shown = [service.config.get(key) for key in ("post_start", "pre_stop", "labels", "annotations")]
    if probe := kubelet_probe(service):
        shown.append(as_runnable(service, probe))
    return bool(masker.mask_tree(shown) != shown)


def compatibility_warnings(
    spec: Revision, services: list[Service], target: ClusterSettings, masker: Masker
) -> Iterator[str]:
    """Yield warnings about settings that are accepted, but behave differently than on Docker."""
    own = [service for service in services if not is_system(service.name)]
    found = {
        "`ports` are open inside the cluster only, since the target has no `publish`": [
            s for s in own if publishable_ports(s) and not target.publish
        ],
        "an anonymous volume starts empty, and is deleted with its pod; use a named volume to "
        "keep its data": [s for s in own if any(not m.get("source") for m in s.writable_mounts)],
        "nothing is built, since the target has no `registry`; the nodes pull `image` as it is": [
            s for s in own if "build" in s.config and not target.registry
        ],
        "a secret in a probe, hook or label is visible in the pod's spec; in a shell command, "
        "write $$NAME to read it from the variable instead": [
            s for s in own if _exposes_secret(s, masker)
        ],
        "`logging` is ignored, since the node keeps the logs": [
            s for s in own if "logging" in s.config
        ],
        "`restart` is ignored, since the cluster restarts every container that exits, unless it "
        "is a job": [s for s in own if s.restart in ("no", "on-failure") and not s.is_job],
    }
    for text, affected in found.items():
        if affected:
            yield f"{listed(s.name for s in affected)}: {text}."
    for service in own:
        if ports_of(service) and names.dns_label(service.name) != service.name:
            known = listed(hostnames(service)) or "none"
            yield (
                f"{service.name} is not a valid DNS name, so other services cannot call it by "
                f"that name. Its valid names: {known}. Add a network alias if it needs one."
            )
    if len({key for service in own for key in service.config.get("networks", {})}) > 1:
        yield "`networks` do not isolate services on Kubernetes. Use a NetworkPolicy for that."
    yield from routing_warnings(spec, own, target)
