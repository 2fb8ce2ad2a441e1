"""The objects of a daemon that is installed in the cluster.

They have no role label and their pods no template label, so no deploy or teardown sees them.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.api_versions import api_version
from readyup.providers.kubernetes.objects.probes import escape_variables
from readyup.providers.kubernetes.objects.security import NON_ROOT_USER
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.providers.kubernetes.rbac import DAEMON_RULES
from readyup.supervisor.model.daemon import DAEMON_SERVICE
from readyup.supervisor.model.spec import Json
from readyup.supervisor.state.targets import Target, record_path

# The annotations of its pods.
VERSION = "readyup.daemon.version"
FLAGS = "readyup.daemon.flags"
SETTINGS_DIGEST = "readyup.daemon.settings"
RULES_DIGEST = "readyup.daemon.rules"
# A digest of the whole template, which tells the new pod from the old one.
TEMPLATE_DIGEST = "readyup.daemon.template"
_TARGET_RECORD = "readyup.daemon.target"
# A key of the target that only an installed daemon's own record has.
INSTALLED_KEY = "installed"

ACCESS_KINDS = ("ServiceAccount", "Role", "RoleBinding")
_STATE_DIRECTORY = "/state"


@dataclass(frozen=True)
class DaemonImage:
    """The daemon's image in the registry."""

    # By digest.
    name: str
    architecture: str
    version: str
    # A digest of the rules that this version needs.
    rules: str

    @classmethod
    def of(cls, template: Json) -> DaemonImage:
        spec = template["spec"]
        return cls(
            next(it["image"] for it in spec["containers"] if it["name"] == names.CONTAINER),
            spec.get("nodeSelector", {}).get(names.ARCHITECTURE_LABEL, ""),
            names.annotation_of(template, VERSION),
            names.annotation_of(template, RULES_DIGEST),
        )


def name_of(project: str) -> str:
    """Return the name that all the daemon's objects have."""
    return names.base_name(project, DAEMON_SERVICE)


def selector(project: str) -> str:
    return f"{names.selector(project, DAEMON_SERVICE)},!{names.TEMPLATE_LABEL}"


def settings_digest(target: Target) -> str:
    """Return a digest of what the daemon's pod takes from the target."""
    settings = ClusterSettings(target.settings)
    keys = settings.registry, settings.platform, settings.pull_secrets, settings.node_selector
    return names.fingerprint(keys)


def flags_of(template: Json) -> list[str]:
    return list(json.loads(names.annotation_of(template, FLAGS) or "[]"))


def has_settings(template: Json, target: Target, flags: Sequence[str]) -> bool:
    """Return whether a template is as these settings and flags would make it."""
    found = names.annotation_of(template, SETTINGS_DIGEST), flags_of(template)
    return found == (settings_digest(target), list(flags))


def is_from(pod: Json, template: Json) -> bool:
    digest = names.annotation_of(template, TEMPLATE_DIGEST)
    return names.annotation_of(pod, TEMPLATE_DIGEST) == digest


def rules_digest() -> str:
    return names.fingerprint(DAEMON_RULES)


def _manifest(kind: str, project: str, **body: object) -> Json:
    metadata = {"name": name_of(project), "labels": names.labels(project, DAEMON_SERVICE)}
    return {"apiVersion": api_version(kind), "kind": kind, "metadata": metadata, **body}


def access_objects(project: str, owner: Json, rules: Sequence[Json]) -> list[Json]:
    """Return the daemon's account, role and binding.

    They belong to its Deployment, so the cluster deletes them for a user who may not.
    """
    name = name_of(project)
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name}
    account = {"kind": "ServiceAccount", "name": name, "namespace": owner["metadata"]["namespace"]}
    manifests = [
        _manifest("ServiceAccount", project),
        _manifest("Role", project, rules=list(rules)),
        _manifest("RoleBinding", project, roleRef=role, subjects=[account]),
    ]
    reference = {"apiVersion": api_version("Deployment"), "kind": "Deployment", "name": name}
    for manifest in manifests:
        manifest["metadata"]["ownerReferences"] = [reference | {"uid": owner["metadata"]["uid"]}]
    return manifests


def deployment(project: str, template: Json, replicas: int = 1) -> Json:
    """Return the Deployment. Its old pod stays the leader until the new one is ready."""
    spec = {
        "replicas": replicas,
        "revisionHistoryLimit": 1,
        "selector": {"matchLabels": names.labels(project, DAEMON_SERVICE)},
        "strategy": {
            "type": "RollingUpdate",
            "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0},
        },
        "template": template,
    }
    return _manifest("Deployment", project, spec=spec)


def pod_template(
    target: Target, image: DaemonImage, flags: Sequence[str], listen: tuple[str, int]
) -> Json:
    """Return a template that passes the Pod Security standard `restricted`."""
    settings, project = ClusterSettings(target.settings), target.project
    # With no Compose file, a command uses the record of its target. With no kubeconfig, it uses the
    # pod's account and namespace.
    record = Target(project, target.name, {"provider": target.provider, INSTALLED_KEY: True})
    annotations = {
        VERSION: image.version,
        FLAGS: json.dumps(list(flags)),
        SETTINGS_DIGEST: settings_digest(target),
        RULES_DIGEST: image.rules,
        _TARGET_RECORD: json.dumps({"format": 1, **asdict(record)}),
    }
    record_file = {
        "path": record_path(project, target.name),
        "fieldRef": {"fieldPath": f"metadata.annotations['{_TARGET_RECORD}']"},
    }
    platform = {"kubernetes.io/os": "linux", names.ARCHITECTURE_LABEL: image.architecture}
    spec = {
        "serviceAccountName": name_of(project),
        "automountServiceAccountToken": True,
        "enableServiceLinks": False,
        "nodeSelector": platform | dict(settings.node_selector),
        "imagePullSecrets": [{"name": name} for name in settings.pull_secrets],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": NON_ROOT_USER,
            "runAsGroup": NON_ROOT_USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [_container(target, image, flags, listen)],
        "volumes": [{"name": "state", "downwardAPI": {"items": [record_file]}}],
    }
    annotations[TEMPLATE_DIGEST] = names.fingerprint([annotations, spec])
    metadata = {"labels": names.labels(project, DAEMON_SERVICE), "annotations": annotations}
    return {"metadata": metadata, "spec": spec}


def _container(
    target: Target, image: DaemonImage, flags: Sequence[str], listen: tuple[str, int]
) -> Json:
    host, port = listen
    selection = [f"--project-name={target.project}", f"--target={target.name}"]
    # Of two --listen flags, the last counts.
    arguments = ["daemon", *selection, *flags, f"--listen={host}:{port}"]
    health = {"httpGet": {"path": "/health", "port": port}, "timeoutSeconds": 5}
    return {
        "name": names.CONTAINER,
        "image": image.name,
        "args": [*map(escape_variables, arguments)],
        "env": [{"name": "READYUP_STATE_DIR", "value": _STATE_DIRECTORY}],
        "ports": [{"name": "metrics", "containerPort": port}],
        "startupProbe": health | {"periodSeconds": 1, "failureThreshold": 120},
        "livenessProbe": health | {"periodSeconds": 10, "failureThreshold": 6},
        "resources": {"requests": {"cpu": "20m", "memory": "80Mi"}, "limits": {"memory": "512Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "state", "mountPath": _STATE_DIRECTORY, "readOnly": True}],
    }
