"""Builds a service's pod template, and the environment variables that it gets from a Secret."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field

from readyup.providers.docker.api.inspection import KIT_PATH
from readyup.providers.kubernetes.objects import names, security, storage, template_versions
from readyup.providers.kubernetes.objects.drain import (
    ROUTING_SECONDS,
    TOOLS_FOLDER,
    Drain,
    busybox_copier,
    drain_hook,
    drain_of,
)
from readyup.providers.kubernetes.objects.networking import hostnames, ports_of
from readyup.providers.kubernetes.objects.probes import container_probes, escape_variables
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.providers.kubernetes.objects.strategy import stop_first_reason
from readyup.providers.kubernetes.objects.unsupported import device_requests
from readyup.supervisor.model.labels import service_label
from readyup.supervisor.model.replica import (
    DIGEST_LABEL,
    PROJECT_LABEL,
    SERVICE_LABEL,
    SERVICE_SUMMARY_LABEL,
)
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import DEFAULT_GRACE, Json, Service, Slot
from readyup.supervisor.model.system import STATUS_KEY_VARIABLE, STORE, is_system
from readyup.supervisor.store.config import ACL_FILE, slot_prefix
from readyup.supervisor.util.durations import parse_duration
from readyup.supervisor.util.masking import Masker

USERS_FOLDER, USERS_FILE = "/etc/readyup", "users.acl"
POD_VARIABLES = {"READYUP_REPLICA": "metadata.name", "READYUP_POD": "metadata.uid"}
# A new volume belongs to root. With this fsGroup, the image's user can write to it.
_VOLUME_GROUP = 65533
# Extra seconds for a worker to return its unfinished tasks to the queue, after the drain time.
_REQUEUE_SECONDS = 5


def stop_grace(service: Service) -> float:
    return parse_duration(service.config.get("stop_grace_period", DEFAULT_GRACE))


def _drain_seconds(service: Service) -> float:
    """Return how long a worker may drain. It starts when the cluster sends the pod SIGTERM."""
    return service.tasks.drain if service.handler else 0.0


def _termination_grace(service: Service) -> int:
    drain = _drain_seconds(service)
    return math.ceil(drain + _REQUEUE_SECONDS if drain else stop_grace(service))


def _connection_drain(service: Service) -> Drain | None:
    has_busybox = bool(ClusterSettings(service.config["target"]).drain_image)
    overlaps = not stop_first_reason(service)
    return drain_of(service, stop_grace(service), overlaps=overlaps, has_busybox=has_busybox)


def _lifecycle(service: Service, drain: Drain | None) -> Json:
    written = {
        "postStart": service.config.get("post_start"),
        "preStop": service.config.get("pre_stop"),
    }
    hooks: Json = {
        key: {"exec": {"command": it[0]["command"]}} for key, it in written.items() if it
    }
    if drain:
        ports = [number for number, protocol in ports_of(service) if protocol == "TCP"]
        pre_stop = hooks["preStop"]["exec"]["command"] if "preStop" in hooks else []
        hooks["preStop"] = drain_hook(drain, ports, pre_stop)
    elif service.settings.proxy:
        # The kubelet does this itself from Kubernetes 1.30, so it needs no shell.
        hooks.setdefault("preStop", {"sleep": {"seconds": ROUTING_SECONDS}})
    return hooks


def _hook_seconds(service: Service, drain: Drain | None) -> int:
    """Return how long a pod may wait for its connections before it gets SIGTERM."""
    if drain:
        return drain.limit
    return ROUTING_SECONDS if service.settings.proxy else 0


def users_secret(project: str) -> str:
    return f"{names.base_name(project, STORE)}-users"


@dataclass
class Template:
    """Builds one service's pod template. `variables` are the contents of its Secret."""

    spec: Revision
    service: Service
    masker: Masker
    variables: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        service = self.service
        given = {
            k: v for k, v in (service.config.get("environment") or {}).items() if v is not None
        }
        known = service.image.environment | given
        # Python buffers its output when that is not a terminal.
        self.variables = {"PYTHONUNBUFFERED": known.get("PYTHONUNBUFFERED", "1"), **given}
        if service.uses_store:
            self.variables["PYTHONPATH"] = ":".join(
                filter(None, [known.get("PYTHONPATH"), KIT_PATH])
            )
        if drain := _drain_seconds(service):
            self.variables["READYUP_GRACE"] = f"{drain:g}"
        self._process = self._command()
        self._drain = _connection_drain(service)

    @property
    def secret_name(self) -> str:
        prefix = names.base_name(self.spec.name, self.service.name)
        return f"{prefix}-{names.fingerprint(self.variables)}"

    @property
    def _is_revised(self) -> bool:
        return self.service.name in template_versions.revised_in(self.spec)

    @property
    def _is_restricted(self) -> bool:
        """Whether the target asks for pods that pass the Pod Security standard `restricted`."""
        return ClusterSettings(self.service.config["target"]).pod_security == "restricted"

    @property
    def _is_unprivileged_store(self) -> bool:
        # Started as root, the entrypoint of Redis 8 drops the volume's group, and does not take
        # over a volume that has a `lost+found`.
        return self.service.name == STORE and (self._is_revised or self._is_restricted)

    def pod(self) -> Json:
        spec, service, config = self.spec, self.service, self.service.config
        given = config.get("labels", {})
        labels = {key: value for key, value in given.items() if self._fits_label(value)}
        annotations = {key: given[key] for key in given.keys() - labels}
        annotations |= config.get("annotations", {})
        annotations |= {
            PROJECT_LABEL: spec.name,
            SERVICE_LABEL: service.name,
            DIGEST_LABEL: service.digest,
        }
        annotations[SERVICE_SUMMARY_LABEL] = self._service_annotation()
        if restart_marker := spec.model.get("restarts", {}).get(service.name):
            annotations["readyup.restarted"] = restart_marker
        labels |= names.labels(spec.name, service.name) | storage.affinity_labels(spec, service)
        pod: Json = {
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": self._pod_spec(),
        }
        labels[names.TEMPLATE_LABEL] = names.fingerprint(pod)
        return pod

    def _service_annotation(self) -> str:
        """Return the annotation that describes the service.

        It holds only settings whose change should replace the pods. The probes are always listed
        unless the service is a job, because a Deployment's pod must never count as completed.
        """
        service = self.service
        settings = service.settings.only("job", "handler", "tasks")
        ready = {} if service.is_job else {"ready": service.probes}
        return service_label(Service(service.name, {}, settings.updated(**ready)), self.masker)

    def _fits_label(self, value: str) -> bool:
        return names.is_label_value(value) and not self.masker.holds_secret(value)

    def _pod_spec(self) -> Json:
        service, config = self.service, self.service.config
        target = ClusterSettings(config["target"])
        volumes, mounts = storage.volumes_of(self.spec, service)
        if service.name == STORE:
            volumes.append(
                {"name": "users", "secret": {"secretName": users_secret(self.spec.name)}}
            )
            mounts.append({"name": "users", "mountPath": USERS_FOLDER, "readOnly": True})
        drain_image = self._drain and target.drain_image
        if drain_image:
            volumes.append({"name": "drain-tools", "emptyDir": {}})
            mounts.append({"name": "drain-tools", "mountPath": TOOLS_FOLDER, "readOnly": True})
        container = self._container(mounts)
        account = None if is_system(service.name) else target.service_account
        same_node = [
            {
                "labelSelector": {"matchLabels": {key: value}},
                "topologyKey": "kubernetes.io/hostname",
            }
            for key, value in storage.affinity_labels(self.spec, service).items()
        ]
        affinity: Json = {"requiredDuringSchedulingIgnoredDuringExecution": same_node}
        if len(same_node) > 1:
            # The required terms match only a pod that has all of the volumes. These preferred terms
            # match each volume separately.
            each = [{"weight": 100, "podAffinityTerm": term} for term in same_node]
            affinity["preferredDuringSchedulingIgnoredDuringExecution"] = each
        optional = {
            "volumes": volumes,
            "initContainers": drain_image and [busybox_copier(drain_image, container)],
            "affinity": same_node and {"podAffinity": affinity},
            "nodeSelector": _architecture(config) | dict(target.node_selector),
            "imagePullSecrets": [{"name": name} for name in target.pull_secrets],
            "serviceAccountName": account,
            # The pause container is then PID 1. It reaps children, and signals have their default
            # effect, so a worker does not miss a SIGTERM that arrives before it has installed its
            # handler. It also lets the drain's hook kill a program that ignores SIGTERM.
            "shareProcessNamespace": bool(config.get("init", self._drain) or service.handler),
            "hostname": config.get("hostname"),
            "runtimeClassName": config.get("runtime"),
            "securityContext": self._pod_security(),
            **_dns_settings(config, self._loopback_names()),
        }
        return {
            "containers": [container],
            "restartPolicy": "Never" if service.is_job else "Always",
            "terminationGracePeriodSeconds": _hook_seconds(service, self._drain)
            + _termination_grace(service),
            # The ledger is stored in this namespace, and agents must not be able to read it.
            "automountServiceAccountToken": bool(account),
            # A Service called `redis` would set REDIS_PORT in every pod.
            "enableServiceLinks": False,
            **_without_empty(optional),
        }

    def _loopback_names(self) -> list[str]:
        """Return the service's names that must lead to the pod itself.

        A Service leads only to ready pods, so a check that calls one would never pass.
        """
        if not (self._is_revised and self.service.checks_own_name):
            return []
        return [it for it in hostnames(self.service) if it != self.service.config.get("hostname")]

    def _container(self, mounts: list[Json]) -> Json:
        service, config = self.service, self.service.config
        optional = {
            **self._process,
            "workingDir": config.get("working_dir"),
            "env": service.uses_store and self._identity_variables(),
            "volumeMounts": mounts,
            "resources": _resources(service),
            "securityContext": self._container_security(),
            "lifecycle": _lifecycle(service, self._drain),
            "stdin": config.get("stdin_open"),
            "tty": config.get("tty"),
        }
        timeout = service.settings.timeout or self.spec.settings.timeout or 0
        probes = container_probes(service, timeout, is_revised=self._is_revised)
        if self._drain:
            # The hook also runs before a restart, and a program that hangs closes no connection.
            seconds = ROUTING_SECONDS + _termination_grace(service)
            for key in probes.keys() - {"readinessProbe"}:
                probes[key] |= {"terminationGracePeriodSeconds": seconds}
        return {
            "name": names.CONTAINER,
            "image": service.image.name,
            "imagePullPolicy": _pull_policy(service),
            "envFrom": [{"secretRef": {"name": self.secret_name}}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            **_without_empty(optional),
            **probes,
        }

    def _command(self) -> Json:
        entrypoint, command = (self.service.config.get(k) for k in ("entrypoint", "command"))
        if self.service.name == STORE and command:
            command = [f"{USERS_FOLDER}/{USERS_FILE}" if w == ACL_FILE else w for w in command]
        if entrypoint in ([], [""]):
            entrypoint, command = command, None
        return {
            key: [
                self._argument(f"READYUP_{key.upper()}_{n}", w) for n, w in enumerate(words or ())
            ]
            for key, words in (("command", entrypoint), ("args", command))
        }

    def _argument(self, variable: str, argument: str) -> str:
        """Return one argument of the command, escaped for Kubernetes.

        An argument that contains a secret is moved to a variable in the Secret, which the kubelet
        expands.
        """
        if not self.masker.holds_secret(argument):
            return escape_variables(argument)
        self.variables[variable] = argument
        return f"$({variable})"

    def _identity_variables(self) -> list[Json]:
        own = [
            {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
            for name, path in POD_VARIABLES.items()
        ]
        # The key includes the pod's UID, so another pod's report is never mistaken for this one's.
        prefix = slot_prefix(self.spec.name, Slot(self.service.name, 0))
        return [*own, {"name": STATUS_KEY_VARIABLE, "value": f"{prefix}$(READYUP_POD)"}]

    def _container_security(self) -> Json:
        config = security.STORE_KEYS if self._is_unprivileged_store else self.service.config
        return security.container_security(config, is_restricted=self._is_restricted)

    def _pod_security(self) -> Json:
        config = self.service.config
        claims = {"fsGroup": _VOLUME_GROUP, "fsGroupChangePolicy": "OnRootMismatch"}
        if self._is_unprivileged_store:
            # Its files belong to another user if an earlier store's image ran as that one.
            claims["fsGroupChangePolicy"] = "Always"
        sysctls = (security.LOW_PORTS if self._is_restricted else {}) | config.get("sysctls", {})
        optional = {
            "supplementalGroups": [int(group) for group in config.get("group_add", ())],
            "sysctls": [{"name": k, "value": v} for k, v in sysctls.items()],
        }
        return _without_empty(optional) | (claims if storage.named_volumes(self.service) else {})


def _without_empty(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value}


def _pull_policy(service: Service) -> str:
    image, written = service.image, service.config.get("pull_policy", "missing")
    if "@" in image.name:
        return "IfNotPresent"
    if written == "never":
        return "Never"
    stale = written not in ("missing", "if_not_present", "build") or image.id != image.name
    return "Always" if stale else "IfNotPresent"


def _architecture(config: Json) -> dict[str, str]:
    cpu = names.architecture_of(config.get("platform", ""))
    return {names.ARCHITECTURE_LABEL: cpu} if cpu else {}


def _dns_settings(config: Json, loopback_names: list[str]) -> Json:
    hosts = defaultdict(list, {"127.0.0.1": [*loopback_names]} if loopback_names else {})
    for entry in config.get("extra_hosts", ()):
        name, _, address = entry.partition("=")
        hosts[address.strip("[]")].append(name)
    options = (option.partition(":") for option in config.get("dns_opt", ()))
    dns = {
        "nameservers": config.get("dns"),
        "searches": config.get("dns_search"),
        "options": [_without_empty({"name": name, "value": value}) for name, _, value in options],
    }
    aliases = [{"ip": address, "hostnames": found} for address, found in hosts.items()]
    return {"hostAliases": aliases, "dnsConfig": _without_empty(dns)}


def _resources(service: Service) -> Json:
    config = service.config
    declared = config.get("deploy", {}).get("resources", {})
    limits, reserved = declared.get("limits", {}), declared.get("reservations", {})
    cpus = limits.get("cpus", config.get("cpus"))
    maximum = {
        "memory": max(int(limits.get("memory", config.get("mem_limit", 0))), 0),
        "cpu": cpus and f"{math.ceil(round(float(cpus) * 1000, 3))}m",
        # The scheduler has no equivalent of `all`, so that counts as one GPU.
        "nvidia.com/gpu": sum(max(int(it.get("count", 1)), 1) for it in device_requests(service)),
    }
    minimum = {"memory": int(reserved.get("memory", config.get("mem_reservation", 0)))}
    both = {"limits": _without_empty(maximum), "requests": _without_empty(minimum)}
    return _without_empty({kind: {k: str(v) for k, v in it.items()} for kind, it in both.items()})
