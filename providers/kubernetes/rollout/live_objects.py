"""Reads and changes a project's objects in its namespace, other than its pods and its ledger."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from readyup.providers.kubernetes.admission import has_no_storage
from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.client.credentials import DeniedError
from readyup.providers.kubernetes.objects import domains, names
from readyup.providers.kubernetes.objects.domains import INGRESS
from readyup.providers.kubernetes.objects.manifests import WORKLOADS, size_of
from readyup.providers.kubernetes.objects.storage import CLAIM
from readyup.providers.kubernetes.rollout.session import ClusterSession
from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError, RefusedError
from readyup.supervisor.model.owner import origin_labels_in
from readyup.supervisor.model.replica import DEPLOY_LABEL, DIGEST_LABEL, PROJECT_LABEL, Replica
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util import clock

T = TypeVar("T")
R = TypeVar("R")

KINDS = (*WORKLOADS, "Service", "Secret", "ConfigMap", CLAIM, INGRESS)


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    return clock.parallel("cluster", work, items, 6)


def _list_objects(api: Api, project: str, kinds: Iterable[str]) -> list[Json]:
    selector = f"{names.selector(project)},{names.ROLE_LABEL},{names.ROLE_LABEL}!=ledger"
    denied: list[DeniedError] = []

    def list_kind(kind: str) -> list[Json]:
        try:
            return api.list(kind, selector)
        except DeniedError as error:
            if kind != INGRESS:
                raise
            denied.append(error)
            return []

    found = [item for listing in in_parallel(list_kind, kinds) for item in listing]
    # A project with no domains works under a role that does not cover Ingresses.
    if denied and any(names.label_of(it, names.ROLE_LABEL) == domains.ROLE for it in found):
        raise denied[0]
    return found


def inventory(session: ClusterSession) -> list[Replica]:
    """Return one `Replica` per workload, because a deploy manages workloads rather than pods."""
    cluster = session.cluster
    pods = {pod.replica.service: pod.replica for pod in cluster.pod_cache.pods()}

    def described(workload: Json) -> Replica:
        key, service = names.key_of(workload), names.service_of(workload)
        origin = origin_labels_in(workload["metadata"].get("annotations") or {})
        return Replica(
            # The id changes whenever another deploy applies the workload.
            id=f"{key}@{origin.get(DEPLOY_LABEL, '')}",
            name=key,
            service=service,
            slot=1,
            digest=names.annotation_of(workload["spec"]["template"], DIGEST_LABEL),
            environment=pods[service].environment if service in pods else {},
            labels={PROJECT_LABEL: cluster.project, **origin},
        )

    return [described(it) for it in _list_objects(cluster.api, cluster.project, WORKLOADS)]


class LiveObjects:
    """The project's objects as of the last `refresh`, plus this instance's own changes."""

    def __init__(self, session: ClusterSession) -> None:
        self.api, self.project = session.cluster.api, session.context.project
        self._check_lock, self._session = session.check_lock, session
        # By `names.key_of`.
        self.live: dict[str, Json] = {}
        self.refresh()

    def refresh(self) -> None:
        self.live = {
            names.key_of(item): item for item in _list_objects(self.api, self.project, KINDS)
        }

    def workloads(self, service: str | None = None) -> list[Json]:
        found = (item for item in self.live.values() if item["kind"] in WORKLOADS)
        return [item for item in found if service in (None, names.service_of(item))]

    def size(self, service: str) -> int:
        return max(map(size_of, self.workloads(service)), default=0)

    def dry_run(self, manifest: Json) -> Json | None:
        """Return the object as it would be after applying the manifest, or None if unchanged."""
        key, kind = names.key_of(manifest), manifest["kind"]
        if (live := self.live.get(key)) is None:
            return manifest if self._is_free(manifest) else None
        if kind == "Secret":
            return None if manifest["data"] == live.get("data", {}) else manifest
        if kind == CLAIM and "storageClassName" not in live["spec"] and has_no_storage(live):
            # It was made when the cluster had no default class. It has no data, and can get one.
            return manifest if "storageClassName" in manifest["spec"] else None
        if kind not in ("Deployment", "Service", INGRESS):
            # The other kinds are named after their content, or are immutable.
            return None
        if _is_headless(manifest) != _is_headless(live):
            return manifest
        if is_switching := _switches_to_recreate(manifest, live):
            # The server may refuse that switch by itself. `apply` prepares it.
            strategy = {"strategy": live["spec"]["strategy"]}
            manifest = manifest | {"spec": manifest["spec"] | strategy}
        try:
            # Only the server knows the defaults, and which fields other managers own.
            after = self.api.apply(
                manifest, names.field_manager(self.project), force=True, dry=True
            )
        except RefusedError as error:
            raise ConfigError(f"The cluster refuses {key}: {error}") from error
        is_reannotated = kind == INGRESS and _own_annotations(after) != _own_annotations(live)
        return after if is_switching or is_reannotated or after["spec"] != live["spec"] else None

    def other_ingresses(self) -> list[Json]:
        """Return the Ingresses outside the project: the cluster's, or else the namespace's."""
        try:
            found = self.api.list_in_all_namespaces(INGRESS)
        except DeniedError:
            found = self.api.list(INGRESS, "")
        own = {item["metadata"]["uid"] for item in self.live.values()}
        return [item for item in found if item["metadata"]["uid"] not in own]

    def _is_free(self, manifest: Json) -> bool:
        """Return whether no object has the manifest's name. Raise if one outside the project does.

        An existing claim is not an error. It is mounted as it is, as Compose does with a volume.
        """
        kind, name = manifest["kind"], manifest["metadata"]["name"]
        if (found := self.api.get(kind, name)) is None or kind == CLAIM:
            return found is None
        owner = names.label_of(found, PROJECT_LABEL)
        whose = f"belongs to the project {owner}" if owner else "was not made by readyup"
        raise ConfigError(
            f"The {kind} {name} in the namespace {self.api.namespace} {whose}. {NOTHING_TOUCHED} "
            "Give each project its own namespace, as with `namespace: agents-{project}`."
        )

    def apply(self, manifest: Json) -> None:
        self._check_lock()
        key = names.key_of(manifest)
        if (live := self.live.get(key)) and _is_headless(manifest) != _is_headless(live):
            # A Service cannot be changed to or from headless, so it is recreated.
            self.delete(live)
        elif live and _switches_to_recreate(manifest, live):
            # An apply cannot remove `rollingUpdate` if another manager or a default has set it. The
            # pause keeps the controller from stopping pods until it has the template as well.
            strategy = {"type": "Recreate", "rollingUpdate": None}
            self.patch(live, {"paused": True, "strategy": strategy})
        # These annotations stay out of the pod template, where they would replace the pods at every
        # deploy.
        annotations = {**manifest["metadata"].get("annotations", {}), **self._session.origin}
        manifest = manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}}
        applied = self.api.apply(
            manifest, names.field_manager(self.project), force=key in self.live
        )
        self.live[key] = applied

    def ensure(self, manifest: Json) -> None:
        if self.dry_run(manifest):
            self.apply(manifest)

    def with_old_ports(self, manifest: Json) -> Json:
        """Return the manifest with a Service's old ports added, which the old pods still need."""
        live = self.live.get(names.key_of(manifest))
        if manifest["kind"] != "Service" or not (live and live["spec"].get("ports")):
            return manifest
        fields = ("name", "port", "targetPort", "protocol", "appProtocol")
        old = [{k: port[k] for k in fields if k in port} for port in live["spec"]["ports"]]
        ports = {(it["port"], it["protocol"]): it for it in old + manifest["spec"].get("ports", [])}
        spec = {key: value for key, value in manifest["spec"].items() if key != "clusterIP"}
        return manifest | {"spec": spec | {"ports": list(ports.values())}}

    def pause(self, service: str) -> None:
        """Pause the service's Deployment, so that it creates no ReplicaSet until reapplied."""
        for item in self.workloads(service):
            if item["kind"] == "Deployment":
                self.patch(item, {"paused": True})

    def patch(self, item: Json, spec: Json) -> None:
        """Merge these fields into the object's spec. A value of None removes a field."""
        self._check_lock()
        patched = self.api.patch(item["kind"], item["metadata"]["name"], {"spec": spec})
        self.live[names.key_of(item)] = patched

    def delete(self, item: Json) -> None:
        self._check_lock()
        # The uid protects a claim that was recreated under the same name, and holds other data.
        options = (
            {"preconditions": {"uid": item["metadata"]["uid"]}} if item["kind"] == CLAIM else {}
        )
        self.api.delete(item["kind"], item["metadata"]["name"], selector=None, **options)
        self.live.pop(names.key_of(item), None)


def _own_annotations(item: Json) -> Json:
    """Return the object's annotations, except those that say which deploy has applied it."""
    annotations = item["metadata"].get("annotations") or {}
    origin = origin_labels_in(annotations)
    return {key: value for key, value in annotations.items() if key not in origin}


def _switches_to_recreate(manifest: Json, live: Json) -> bool:
    if manifest["kind"] != "Deployment":
        return False
    wanted, present = (it["spec"]["strategy"]["type"] for it in (manifest, live))
    return bool(wanted == "Recreate" and present != wanted)


def _is_headless(item: Json) -> bool:
    return bool(item["kind"] == "Service" and item["spec"].get("clusterIP") == "None")
