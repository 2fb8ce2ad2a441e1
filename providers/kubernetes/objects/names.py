"""The names and labels of a project's objects. Compose allows names that Kubernetes does not."""

from __future__ import annotations

import hashlib
import json
import re

from readyup.providers.kubernetes.objects.api_versions import api_version
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.supervisor.model.replica import PROJECT_LABEL, SERVICE_LABEL
from readyup.supervisor.model.spec import Json

# What an object is for. Objects with the role `ledger` or `lock` are not part of a revision.
ROLE_LABEL = "readyup.role"
# A digest of the whole pod template, which distinguishes a revision's pods from all others.
TEMPLATE_LABEL = "readyup.template"
# The name of the service's container in each pod. An admission webhook may add others.
CONTAINER = "main"
ARCHITECTURE_LABEL = "kubernetes.io/arch"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def fingerprint(value: object, length: int = 10) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def dns_label(text: str, max_length: int = 63) -> str:
    """Return the text if it is a valid DNS label, or else a similar label with a hash suffix."""
    if len(text) <= max_length and re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", text):
        return text
    plain = re.sub(r"^[^a-z]+", "", re.sub(r"[^a-z0-9]+", "-", text.lower())) or "x"
    return f"{plain[: max_length - 7].rstrip('-')}-{fingerprint(text, 6)}"


def is_label_value(text: str) -> bool:
    return bool(re.fullmatch(r"([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?", text, re.ASCII))


def label_value(text: str) -> str:
    return text if is_label_value(text) else dns_label(text)


def base_name(project: str, service: str) -> str:
    """Return the name of a service's Deployment. It is also the prefix of its other objects."""
    return dns_label(f"{project}-{service}", 46)


def namespace_of(target: ClusterSettings, project: str) -> str:
    """Return the target's namespace with `{project}` filled in, or an empty string if unset."""
    written: str = target.namespace
    filled = written.replace("{project}", project)
    return written if filled == written else dns_label(filled)


def architecture_of(platform: str) -> str:
    """Return the nodes' `ARCHITECTURE_LABEL` for a platform such as linux/x86_64, if any."""
    cpu = platform.partition("/")[2].partition("/")[0]
    return _ARCHITECTURES.get(cpu, cpu)


def labels(project: str, service: str = "") -> dict[str, str]:
    own = {SERVICE_LABEL: label_value(service)} if service else {}
    return {PROJECT_LABEL: label_value(project), **own}


def selector(project: str, service: str = "") -> str:
    return ",".join(f"{key}={value}" for key, value in labels(project, service).items())


def field_manager(project: str) -> str:
    """Return the field manager's name for server-side apply.

    Each project has its own, so two projects that apply the same object get a conflict.
    """
    return f"readyup-{label_value(project)}"


def manifest(
    kind: str, name: str, project: str, role: str, service: str = "", **body: object
) -> Json:
    metadata: Json = {"name": name, "labels": labels(project, service) | {ROLE_LABEL: role}}
    if service:
        metadata["annotations"] = {SERVICE_LABEL: service}
    return {"apiVersion": api_version(kind), "kind": kind, "metadata": metadata, **body}


def key_of(item: Json) -> str:
    return f"{item['kind']}/{item['metadata']['name']}"


def label_of(item: Json, label: str) -> str:
    return str((item["metadata"].get("labels") or {}).get(label, ""))


def annotation_of(item: Json, key: str) -> str:
    return str((item["metadata"].get("annotations") or {}).get(key, ""))


def service_of(item: Json) -> str:
    return annotation_of(item, SERVICE_LABEL) or label_of(item, SERVICE_LABEL)
