"""Asks the cluster whether it would accept a pod or a claim. A dry run creates nothing."""

from __future__ import annotations

from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.client.credentials import DeniedError
from readyup.providers.kubernetes.objects import template_versions
from readyup.providers.kubernetes.objects.manifests import objects_by_service
from readyup.providers.kubernetes.objects.security import VIOLATION, violation_hint
from readyup.providers.kubernetes.objects.storage import CLAIM
from readyup.supervisor.errors import GoneError, ReadyupError, RefusedError
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json
from readyup.supervisor.model.system import STORE
from readyup.supervisor.util.log import ignoring

CLASS_HINT = (
    "Set the target's `storage_class` to a class that `kubectl get storageclass` lists. A new "
    "EKS cluster has no default class, and needs the EBS CSI driver."
)
_DRY_RUN = {"dryRun": "All"}


def pod_refusal(api: Api, workload: Json) -> str | None:
    """Return why Pod Security refuses the workload's pods, or "" if it does not.

    The result is None if the cluster does not say, as under a role that cannot create pods.
    """
    template = workload["spec"]["template"]
    # A Job's name is a valid one for a pod, and no pod of a workload has the workload's own.
    metadata = template["metadata"] | {"name": workload["metadata"]["name"]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
    try:
        api.call("POST", api.path("Pod"), pod, query=_DRY_RUN, with_retries=False)
    except ReadyupError as error:
        _, found, rest = str(error).partition(f"violates {VIOLATION}")
        return found + rest if found else None
    return ""


def refuse_unless_admitted(api: Api, workload: Json) -> None:
    if refusal := pod_refusal(api, workload):
        raise RefusedError(f"its pod {refusal}. {violation_hint(refusal)}".strip())


def with_admitted_store(api: Api, spec: Revision) -> Revision:
    """Return the spec with a store that is not root, if Pod Security refuses its original one."""
    revised = template_versions.revised_in(spec)
    if STORE in revised or not pod_refusal(api, objects_by_service(spec)[STORE].workload):
        return spec
    return template_versions.with_revised(spec, {*revised, STORE})


def pod_warning(api: Api, workload: Json) -> str:
    """Return Pod Security's warning about the workload. The namespace may not enforce it."""
    metadata = {"generateName": "readyup-doctor-"}
    with ignoring(DeniedError, GoneError, RefusedError):
        warnings = api.warnings_about(workload | {"metadata": metadata})
        return next((it for it in warnings if VIOLATION in it), "")
    return ""


def class_of(api: Api, claim: Json) -> str | None:
    """Return the class that a new claim would get, "" if none, or None if that is unknown."""
    with ignoring(DeniedError, GoneError, RefusedError):
        created = api.call("POST", api.path(CLAIM), claim, query=_DRY_RUN)
        return str(created["spec"].get("storageClassName") or "")
    return None


def class_exists(api: Api, name: str) -> bool | None:
    """Return whether the StorageClass exists, or None under a Role, which cannot read classes."""
    try:
        api.call("GET", f"/apis/storage.k8s.io/v1/storageclasses/{name}")
    except GoneError:
        return False
    except DeniedError:
        return None
    return True


def has_no_storage(claim: Json) -> bool:
    """Return whether a claim has no volume, and no class that could provide one."""
    return not (claim["spec"].get("volumeName") or claim["spec"].get("storageClassName"))
