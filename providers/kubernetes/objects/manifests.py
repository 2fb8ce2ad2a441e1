"""Builds the Kubernetes manifests for a revision, with no I/O."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from dataclasses import dataclass, replace

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.api_versions import api_version
from readyup.providers.kubernetes.objects.domains import domain_objects
from readyup.providers.kubernetes.objects.networking import container_names, services_for
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.providers.kubernetes.objects.storage import claims_for
from readyup.providers.kubernetes.objects.strategy import min_ready_seconds, strategy_of
from readyup.providers.kubernetes.objects.template import USERS_FILE, Template, users_secret
from readyup.supervisor.model.replica import NAME_LABEL, ONE_OFF_LABEL, SERVICE_LABEL
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.secrets import secrets_of
from readyup.supervisor.model.spec import Json, Service
from readyup.supervisor.model.system import STORE, is_system
from readyup.supervisor.store.config import acl_file
from readyup.supervisor.util.masking import Masker

ENVIRONMENT = "environment"
WORKLOADS = ("Deployment", "Job")
# During a rollout, a Deployment is "held" by setting its minReadySeconds to this value. The cluster
# then does not count new pods as available, so it keeps the old ones. readyup lifts the hold once
# it has seen the new pods ready.
_HOLD_SECONDS = 7 * 86400


@dataclass(frozen=True)
class ServiceObjects:
    """The manifests of one service, except for its file bundles."""

    service: Service
    # PersistentVolumeClaims, Secrets, Services and Ingresses.
    supporting: list[Json]
    workload: Json

    @property
    def template(self) -> str:
        return template_of(self.workload)

    @property
    def objects(self) -> list[Json]:
        return (
            self.supporting if self.service.is_scheduled_job else [*self.supporting, self.workload]
        )

    @property
    def surges(self) -> bool:
        """Whether an update starts all new pods while the old ones still run."""
        rolling = self.workload["spec"].get("strategy", {}).get("rollingUpdate", {})
        return bool(rolling.get("maxSurge") == "100%")

    @property
    def is_recreated(self) -> bool:
        """Whether an update starts no new pod until all the old ones have ended."""
        return bool(self.workload["spec"].get("strategy", {}).get("type") == "Recreate")

    def with_replicas(self, replicas: int, *, held: bool = False) -> Json:
        """Return the workload with this many replicas, and with the hold if `held` is set."""
        if self.service.is_job:
            return self.workload
        hold = (
            {"minReadySeconds": _HOLD_SECONDS, "progressDeadlineSeconds": 2 * _HOLD_SECONDS}
            if held
            else {}
        )
        return self.workload | {"spec": self.workload["spec"] | {"replicas": replicas} | hold}


def template_of(workload: Json) -> str:
    """Return the digest of a workload's pod template."""
    return names.label_of(workload["spec"]["template"], names.TEMPLATE_LABEL)


def is_held(workload: Json) -> bool:
    return bool(workload["spec"].get("minReadySeconds") == _HOLD_SECONDS)


def size_of(workload: Json) -> int:
    return int(workload["spec"].get("completions" if workload["kind"] == "Job" else "replicas", 1))


def objects_by_service(spec: Revision) -> dict[str, ServiceObjects]:
    """Return the manifests by service name, in dependency order."""
    masker = masker_of(spec)
    ordered = sorted(spec.ordered, key=lambda service: not is_system(service.name))
    more_names = container_names(spec)
    return {it.name: _service_objects(spec, it, masker, more_names[it.name]) for it in ordered}


def masker_of(spec: Revision) -> Masker:
    # Use only the secrets that the revision itself holds, so that every machine builds the same
    # pods.
    masker = Masker()
    masker.learn(secrets_of(Revision(spec.name, spec.services, {}, spec.settings, spec.contents)))
    return masker


def one_off_job(
    spec: Revision, service: Service, name: str, annotations: Mapping[str, str]
) -> Json:
    """Return a suspended Job that runs the service's container once.

    It has no role, so no deploy lists it. Its pod has the service's name only as an annotation, so
    no Service or Deployment selects it.
    """
    job = replace(service, settings=service.settings.updated(job=True))
    pod = Template(spec, job, masker_of(spec)).pod()
    own = {**annotations, SERVICE_LABEL: service.name, NAME_LABEL: name}
    labels = names.labels(spec.name) | {ONE_OFF_LABEL: "true"}
    del pod["metadata"]["labels"][SERVICE_LABEL]
    pod["metadata"]["labels"] |= labels | {names.TEMPLATE_LABEL: names.fingerprint(name)}
    pod["metadata"]["annotations"] |= own
    return {
        "apiVersion": api_version("Job"),
        "kind": "Job",
        "metadata": {"name": names.dns_label(name), "labels": labels, "annotations": own},
        "spec": {"suspend": True, "backoffLimit": 0, "template": pod},
    }


def templates_of(spec: Revision | None) -> dict[str, str]:
    """Return the digest of each service's pod template."""
    return {name: it.template for name, it in objects_by_service(spec).items()} if spec else {}


def _service_objects(
    spec: Revision, service: Service, masker: Masker, more_names: list[str]
) -> ServiceObjects:
    template = Template(spec, service, masker)
    variables = _secret(spec, service, template.secret_name, ENVIRONMENT, template.variables)
    supporting = [*claims_for(spec, service), variables | {"immutable": True}]
    if service.name == STORE:
        # This Secret is updated in place, so that adding a user does not restart the store.
        users = {USERS_FILE: acl_file(spec)}
        supporting.append(_secret(spec, service, users_secret(spec.name), "users", users))
    supporting += services_for(spec.name, service, ClusterSettings.of(spec), more_names)
    supporting += domain_objects(spec.name, service, ClusterSettings.of(spec))
    workload = (_job if service.is_job else _deployment)(spec, service, template.pod())
    return ServiceObjects(service, supporting, workload)


def _secret(spec: Revision, service: Service, name: str, role: str, values: dict[str, str]) -> Json:
    return names.manifest("Secret", name, spec.name, role, service.name, data=secret_data(values))


def secret_data(values: Mapping[str, str]) -> dict[str, str]:
    encoded = {key: value.encode(errors="surrogateescape") for key, value in values.items()}
    return {key: base64.b64encode(value).decode() for key, value in encoded.items()}


def _deployment(spec: Revision, service: Service, pod: Json) -> Json:
    body: Json = {
        "replicas": service.replicas,
        "selector": {"matchLabels": names.labels(spec.name, service.name)},
        "strategy": strategy_of(spec, service),
        # The history is in the ledger. An old ReplicaSet would refer to a deleted Secret.
        "revisionHistoryLimit": 0,
        "paused": False,
        "template": pod,
    }
    if settle := min_ready_seconds(service):
        body |= {"minReadySeconds": settle, "progressDeadlineSeconds": settle + 600}
    name = names.base_name(spec.name, service.name)
    return names.manifest("Deployment", name, spec.name, "workload", service.name, spec=body)


def _job(spec: Revision, service: Service, pod: Json) -> Json:
    count = service.replicas
    body = {
        "completions": count,
        "parallelism": count,
        "backoffLimit": service.start_retries * count,
    }
    # A Job is immutable, so each version is a separate Job.
    version = names.fingerprint([pod, count])
    pod["metadata"]["labels"][names.TEMPLATE_LABEL] = version
    name = f"{names.base_name(spec.name, service.name)}-{version}"
    body_with_pod = {**body, "template": pod}
    return names.manifest("Job", name, spec.name, "workload", service.name, spec=body_with_pod)
