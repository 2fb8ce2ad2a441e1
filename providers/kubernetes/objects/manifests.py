"""Turns a revision into objects. It reads nothing and sends nothing."""

from __future__ import annotations

import base64
import math
from dataclasses import dataclass

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.networking import services_for
from readyup.providers.kubernetes.objects.probes import settle_of
from readyup.providers.kubernetes.objects.storage import claims_for
from readyup.providers.kubernetes.objects.template import USERS_FILE, Template, users_secret
from readyup.supervisor.model.spec import STORE, Json, Service, Spec
from readyup.supervisor.store import config as store
from readyup.supervisor.util.masking import Masker

ENVIRONMENT = "environment"
WORKLOADS = ("Deployment", "Job")
# Until readyup has seen a new pod ready, the cluster must not take it for available: the old
# pods then stay. A pod has to be ready this long for that, until the hold is lifted.
HOLD = 7 * 86400


@dataclass(frozen=True)
class Unit:
    """One service's objects, but for its bundles."""

    service: Service
    # Claims, Secrets and Services, which are made before the workload.
    parts: list[Json]
    workload: Json

    @property
    def template(self) -> str:
        return template_of(self.workload)

    @property
    def objects(self) -> list[Json]:
        return [*self.parts, self.workload]

    @property
    def surges(self) -> bool:
        """Whether all of its new pods start beside the old ones."""
        rolling = self.workload["spec"].get("strategy", {}).get("rollingUpdate", {})
        return bool(rolling.get("maxSurge") == "100%")

    def sized(self, replicas: int, *, held: bool = False) -> Json:
        if self.service.is_job:
            return self.workload
        hold = {"minReadySeconds": HOLD, "progressDeadlineSeconds": 2 * HOLD} if held else {}
        return self.workload | {"spec": self.workload["spec"] | {"replicas": replicas} | hold}


def template_of(workload: Json) -> str:
    return names.label_of(workload["spec"]["template"], names.TEMPLATE_LABEL)


def is_held(workload: Json) -> bool:
    return bool(workload["spec"].get("minReadySeconds") == HOLD)


def size_of(workload: Json) -> int:
    return int(workload["spec"].get("completions" if workload["kind"] == "Job" else "replicas", 1))


def units_of(spec: Spec) -> dict[str, Unit]:
    """Return each service's objects, after those of the services that it depends on."""
    # Only what the revision itself holds decides its pods, so that any machine gets the same.
    masker = Masker()
    masker.learn_spec(Spec(spec.name, spec.services, {}, spec.settings, spec.contents))
    ordered = sorted(spec.ordered, key=lambda service: service.name != STORE)
    return {service.name: _unit(spec, service, masker) for service in ordered}


def _unit(spec: Spec, service: Service, masker: Masker) -> Unit:
    template = Template(spec, service, masker)
    variables = _secret(spec, service, template.secret_name, ENVIRONMENT, template.variables)
    parts = [*claims_for(spec, service), variables | {"immutable": True}]
    if service.name == STORE:
        # It changes in place, since a new user is no reason to restart the store.
        users = {USERS_FILE: store.acl_file(spec)}
        parts.append(_secret(spec, service, users_secret(spec.name), "users", users))
    parts += services_for(spec.name, service, spec.settings["cluster"])
    workload = (_job if service.is_job else _deployment)(spec, service, template.pod())
    return Unit(service, parts, workload)


def _secret(spec: Spec, service: Service, name: str, role: str, values: dict[str, str]) -> Json:
    data = {key: base64.b64encode(_bytes(value)).decode() for key, value in values.items()}
    return names.manifest("Secret", name, spec.name, role, service.name, data=data)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _deployment(spec: Spec, service: Service, pod: Json) -> Json:
    surge = {"maxUnavailable": 0, "maxSurge": service.parallelism or "100%"}
    rolling = {"type": "RollingUpdate", "rollingUpdate": surge}
    body: Json = {
        "replicas": service.replicas,
        "selector": {"matchLabels": names.labels(spec.name, service.name)},
        "strategy": {"type": "Recreate"} if stop_first(service) else rolling,
        # The history is in the ledger. An old ReplicaSet would name a Secret that is gone.
        "revisionHistoryLimit": 0,
        "paused": False,
        "template": pod,
    }
    if settle := math.ceil(settle_of(service)):
        body |= {"minReadySeconds": settle, "progressDeadlineSeconds": settle + 600}
    name = names.stem(spec.name, service.name)
    return names.manifest("Deployment", name, spec.name, "workload", service.name, spec=body)


def _job(spec: Spec, service: Service, pod: Json) -> Json:
    count = service.replicas
    body = {
        "completions": count,
        "parallelism": count,
        "backoffLimit": service.start_retries * count,
    }
    # A Job cannot be changed, so each version of it is another one.
    version = names.fingerprint([pod, count])
    pod["metadata"]["labels"][names.TEMPLATE_LABEL] = version
    name = f"{names.stem(spec.name, service.name)}-{version}"
    body_with_pod = {**body, "template": pod}
    return names.manifest("Job", name, spec.name, "workload", service.name, spec=body_with_pod)


def stop_first(service: Service) -> str | None:
    """Why an old and a new pod must not run together, if they must not."""
    order = (service.config.get("deploy") or {}).get("update_config", {}).get("order")
    lasting = any(mount.get("source") for mount in service.writable_mounts)
    reasons = {
        "a writable mount": lasting and not service.shares_mounts,
        "order: stop-first": order == "stop-first",
        "no probe but `running`": service.unverified and order != "start-first",
    }
    return next((reason for reason, holds in reasons.items() if holds), None)
