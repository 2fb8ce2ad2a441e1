"""The names and labels of a project's objects. Compose allows names that Kubernetes does not."""

from __future__ import annotations

import hashlib
import json
import re

from readyup.providers.kubernetes.client.api import VERSIONS
from readyup.supervisor.model.replica import PROJECT_LABEL, SERVICE_LABEL
from readyup.supervisor.model.spec import Json

# What an object is for. Those of the ledger and the lock are no part of a revision.
ROLE_LABEL = "readyup.role"
# A digest of a pod's whole template, which tells a revision's pods from all others.
TEMPLATE_LABEL = "readyup.template"
# The container in each pod that is the service's. An admission webhook may add others.
CONTAINER = "main"


def fingerprint(value: object, length: int = 10) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def dns_label(text: str, longest: int = 63) -> str:
    """Return the text if it is a valid name, else the nearest one that no other text gives."""
    if len(text) <= longest and re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", text):
        return text
    plain = re.sub(r"^[^a-z]+", "", re.sub(r"[^a-z0-9]+", "-", text.lower())) or "x"
    return f"{plain[: longest - 7].rstrip('-')}-{fingerprint(text, 6)}"


def is_label_value(text: str) -> bool:
    return bool(re.fullmatch(r"([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?", text, re.ASCII))


def label_value(text: str) -> str:
    return text if is_label_value(text) else dns_label(text)


def stem(project: str, service: str) -> str:
    """The name of a service's Deployment. Its other objects and its pods add to that."""
    return dns_label(f"{project}-{service}", 46)


def namespace_of(target: Json, project: str) -> str:
    """The one that the target names, if it does."""
    written: str = target.get("namespace", "")
    filled = written.replace("{project}", project)
    return written if filled == written else dns_label(filled)


def labels(project: str, service: str = "") -> dict[str, str]:
    own = {SERVICE_LABEL: label_value(service)} if service else {}
    return {PROJECT_LABEL: label_value(project), **own}


def selector(project: str, service: str = "") -> str:
    return ",".join(f"{key}={value}" for key, value in labels(project, service).items())


def manager(project: str) -> str:
    """Each project owns its fields, so that two which race for one name get a conflict."""
    return f"readyup-{label_value(project)}"


def manifest(
    kind: str, name: str, project: str, role: str, service: str = "", **body: object
) -> Json:
    metadata: Json = {"name": name, "labels": labels(project, service) | {ROLE_LABEL: role}}
    if service:
        metadata["annotations"] = {SERVICE_LABEL: service}
    return {"apiVersion": VERSIONS.get(kind, "v1"), "kind": kind, "metadata": metadata, **body}


def key_of(item: Json) -> str:
    return f"{item['kind']}/{item['metadata']['name']}"


def label_of(item: Json, label: str) -> str:
    return str((item["metadata"].get("labels") or {}).get(label, ""))


def annotation_of(item: Json, key: str) -> str:
    return str((item["metadata"].get("annotations") or {}).get(key, ""))


def service_of(item: Json) -> str:
    return annotation_of(item, SERVICE_LABEL) or label_of(item, SERVICE_LABEL)
