"""A service's pod, and the variables that reach it through a Secret."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field

from readyup.providers.docker.api.inspection import KIT_PATH
from readyup.providers.kubernetes.objects import names, storage
from readyup.providers.kubernetes.objects.probes import kubelet_probes, literal
from readyup.providers.kubernetes.objects.unsupported import SECURITY_OPTIONS, device_requests
from readyup.supervisor.model.labels import outline
from readyup.supervisor.model.replica import (
    DIGEST_LABEL,
    OUTLINE_LABEL,
    PROJECT_LABEL,
    SERVICE_LABEL,
)
from readyup.supervisor.model.spec import DEFAULT_GRACE, STORE, Json, Service, Slot, Spec
from readyup.supervisor.store import config as store
from readyup.supervisor.store.client import KEY_VARIABLE
from readyup.supervisor.util.durations import parse_duration
from readyup.supervisor.util.masking import Masker

USERS_FOLDER, USERS_FILE = "/etc/readyup", "users.acl"
POD_VARIABLES = {"READYUP_REPLICA": "metadata.name", "READYUP_POD": "metadata.uid"}
# A new volume belongs to root. Whatever user an image has, this group lets it write there.
_VOLUME_GROUP = 65533
# For a worker to hand back its tasks, once it has stopped waiting for them.
_HANDING_BACK = 5


def stop_grace(service: Service) -> float:
    return parse_duration(service.config.get("stop_grace_period", DEFAULT_GRACE))


def _drain(service: Service) -> float:
    """The cluster tells a pod to go with SIGTERM, so that is when a worker begins to drain."""
    return service.tasks.drain if service.handler else 0.0


def _grace(service: Service) -> int:
    drain = _drain(service)
    return math.ceil(drain + _HANDING_BACK if drain else stop_grace(service))


def users_secret(project: str) -> str:
    return f"{names.stem(project, STORE)}-users"


@dataclass
class Template:
    spec: Spec
    service: Service
    masker: Masker
    variables: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        service = self.service
        given = {
            k: v for k, v in (service.config.get("environment") or {}).items() if v is not None
        }
        known = service.image.environment | given
        # Python holds its output back when that is no terminal.
        self.variables = {"PYTHONUNBUFFERED": known.get("PYTHONUNBUFFERED", "1"), **given}
        if service.uses_store:
            self.variables["PYTHONPATH"] = ":".join(
                filter(None, [known.get("PYTHONPATH"), KIT_PATH])
            )
        if drain := _drain(service):
            self.variables["READYUP_GRACE"] = f"{drain:g}"
        self._process = self._command()

    @property
    def secret_name(self) -> str:
        return (
            f"{names.stem(self.spec.name, self.service.name)}-{names.fingerprint(self.variables)}"
        )

    def pod(self) -> Json:
        spec, service, config = self.spec, self.service, self.service.config
        given = config.get("labels", {})
        labels = {key: value for key, value in given.items() if self._fits_label(value)}
        notes = {key: given[key] for key in given.keys() - labels} | config.get("annotations", {})
        notes |= {
            PROJECT_LABEL: spec.name,
            SERVICE_LABEL: service.name,
            DIGEST_LABEL: service.digest,
        }
        notes[OUTLINE_LABEL] = self._outline()
        if mark := spec.model.get("restarts", {}).get(service.name):
            notes["readyup.restarted"] = mark
        labels |= names.labels(spec.name, service.name) | storage.ties(spec, service)
        pod: Json = {"metadata": {"labels": labels, "annotations": notes}, "spec": self._pod_spec()}
        labels[names.TEMPLATE_LABEL] = names.fingerprint(pod)
        return pod

    def _outline(self) -> str:
        """Only what is worth new pods, and no probe left out: none of these may complete."""
        service = self.service
        settings = {k: v for k, v in service.settings.items() if k in ("job", "handler", "tasks")}
        ready = {} if service.is_job else {"ready": service.probes}
        return outline(Service(service.name, {}, settings | ready), self.masker)

    def _fits_label(self, value: str) -> bool:
        return names.is_label_value(value) and self.masker.mask(value) == value

    def _pod_spec(self) -> Json:
        service, config, target = self.service, self.service.config, self.service.config["target"]
        volumes, mounts = storage.volumes_of(self.spec, service)
        if service.name == STORE:
            volumes.append(
                {"name": "users", "secret": {"secretName": users_secret(self.spec.name)}}
            )
            mounts.append({"name": "users", "mountPath": USERS_FOLDER, "readOnly": True})
        account = None if service.name == STORE else target.get("service_account")
        together = [
            {
                "labelSelector": {"matchLabels": {key: value}},
                "topologyKey": "kubernetes.io/hostname",
            }
            for key, value in storage.ties(self.spec, service).items()
        ]
        affinity: Json = {"requiredDuringSchedulingIgnoredDuringExecution": together}
        if len(together) > 1:
            # Those terms see only a pod that has all of the volumes. These count one by one.
            each = [{"weight": 100, "podAffinityTerm": term} for term in together]
            affinity["preferredDuringSchedulingIgnoredDuringExecution"] = each
        optional = {
            "volumes": volumes,
            "affinity": together and {"podAffinity": affinity},
            "nodeSelector": _architecture(config) | target.get("node_selector", {}),
            "imagePullSecrets": [{"name": name} for name in target.get("pull_secrets", ())],
            "serviceAccountName": account,
            # The pod's own first process then reaps children, and signals act as they usually do.
            # A worker that is told to go before it has a handler for that must not miss it.
            "shareProcessNamespace": bool(config.get("init") or service.handler),
            "hostname": config.get("hostname"),
            "runtimeClassName": config.get("runtime"),
            "securityContext": self._pod_security(),
            **_resolver(config),
        }
        return {
            "containers": [self._container(mounts)],
            "restartPolicy": "Never" if service.is_job else "Always",
            "terminationGracePeriodSeconds": _grace(service),
            # The ledger lies in this namespace, and agents must not be able to read it.
            "automountServiceAccountToken": bool(account),
            # A Service called `redis` would set REDIS_PORT in every pod.
            "enableServiceLinks": False,
            **_present(optional),
        }

    def _container(self, mounts: list[Json]) -> Json:
        service, config = self.service, self.service.config
        hooks = {"postStart": config.get("post_start"), "preStop": config.get("pre_stop")}
        optional = {
            **self._process,
            "workingDir": config.get("working_dir"),
            "env": service.uses_store and self._identity(),
            "volumeMounts": mounts,
            "resources": _resources(service),
            "securityContext": _security(config),
            "lifecycle": {k: {"exec": {"command": v[0]["command"]}} for k, v in hooks.items() if v},
            "stdin": config.get("stdin_open"),
            "tty": config.get("tty"),
        }
        timeout = service.settings.get("timeout") or self.spec.settings.get("timeout") or 0
        return {
            "name": names.CONTAINER,
            "image": service.image.name,
            "imagePullPolicy": _pull_policy(service),
            "envFrom": [{"secretRef": {"name": self.secret_name}}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            **_present(optional),
            **kubelet_probes(service, timeout),
        }

    def _command(self) -> Json:
        entrypoint, command = (self.service.config.get(k) for k in ("entrypoint", "command"))
        if self.service.name == STORE and command:
            command = [
                f"{USERS_FOLDER}/{USERS_FILE}" if w == store.ACL_FILE else w for w in command
            ]
        if entrypoint in ([], [""]):
            entrypoint, command = command, None
        return {
            key: [self._word(f"READYUP_{key.upper()}_{n}", w) for n, w in enumerate(words or ())]
            for key, words in (("command", entrypoint), ("args", command))
        }

    def _word(self, variable: str, word: str) -> str:
        """A word that holds a secret stays in the Secret, and the kubelet puts it in its place."""
        if self.masker.mask(word) == word:
            return literal(word)
        self.variables[variable] = word
        return f"$({variable})"

    def _identity(self) -> list[Json]:
        own = [
            {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
            for name, path in POD_VARIABLES.items()
        ]
        # No other pod ever has this key, so no report of another can be taken for this one's.
        prefix = store.slot_prefix(self.spec.name, Slot(self.service.name, 0))
        return [*own, {"name": KEY_VARIABLE, "value": f"{prefix}$(READYUP_POD)"}]

    def _pod_security(self) -> Json:
        config = self.service.config
        claims = {"fsGroup": _VOLUME_GROUP, "fsGroupChangePolicy": "OnRootMismatch"}
        optional = {
            "supplementalGroups": [int(group) for group in config.get("group_add", ())],
            "sysctls": [{"name": k, "value": v} for k, v in config.get("sysctls", {}).items()],
        }
        return _present(optional) | (claims if storage.named_volumes(self.service) else {})


def _present(fields: Json) -> Json:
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
    cpu = config.get("platform", "").partition("/")[2].partition("/")[0]
    usual = {"x86_64": "amd64", "aarch64": "arm64"}.get(cpu, cpu)
    return {"kubernetes.io/arch": usual} if cpu else {}


def _resolver(config: Json) -> Json:
    hosts = defaultdict(list)
    for entry in config.get("extra_hosts", ()):
        name, _, address = entry.partition("=")
        hosts[address.strip("[]")].append(name)
    options = (option.partition(":") for option in config.get("dns_opt", ()))
    dns = {
        "nameservers": config.get("dns"),
        "searches": config.get("dns_search"),
        "options": [_present({"name": name, "value": value}) for name, _, value in options],
    }
    aliases = [{"ip": address, "hostnames": found} for address, found in hosts.items()]
    return {"hostAliases": aliases, "dnsConfig": _present(dns)}


def _security(config: Json) -> Json:
    user, _, group = config.get("user", "").replace("root", "0").partition(":")
    found: Json = {k: int(v) for k, v in (("runAsUser", user), ("runAsGroup", group)) if v}
    if found.get("runAsUser"):
        found["runAsNonRoot"] = True
    for option in config.get("security_opt", ()):
        found |= SECURITY_OPTIONS[option.replace(":", "=")]
    capabilities = {
        key: sorted(name.upper().removeprefix("CAP_") for name in config.get(f"cap_{key}", ()))
        for key in ("add", "drop")
    }
    optional = {
        "capabilities": _present(capabilities),
        "privileged": config.get("privileged"),
        "readOnlyRootFilesystem": config.get("read_only"),
    }
    # Docker applies its default profile unless told otherwise. Kubernetes applies none.
    return {"seccompProfile": {"type": "RuntimeDefault"}} | found | _present(optional)


def _resources(service: Service) -> Json:
    config = service.config
    declared = config.get("deploy", {}).get("resources", {})
    limits, reserved = declared.get("limits", {}), declared.get("reservations", {})
    cpus = limits.get("cpus", config.get("cpus"))
    most = {
        "memory": max(int(limits.get("memory", config.get("mem_limit", 0))), 0),
        "cpu": cpus and f"{math.ceil(round(float(cpus) * 1000, 3))}m",
        # A scheduler cannot hand out `all`.
        "nvidia.com/gpu": sum(max(int(it.get("count", 1)), 1) for it in device_requests(service)),
    }
    least = {"memory": int(reserved.get("memory", config.get("mem_reservation", 0)))}
    both = {"limits": _present(most), "requests": _present(least)}
    return _present({kind: {k: str(v) for k, v in it.items()} for kind, it in both.items()})
