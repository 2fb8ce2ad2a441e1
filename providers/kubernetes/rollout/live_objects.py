"""The objects that a project has in its namespace, but for its pods and its ledger."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.manifests import WORKLOADS, size_of
from readyup.providers.kubernetes.objects.storage import CLAIM
from readyup.providers.kubernetes.rollout.session import cluster_of
from readyup.supervisor.errors import ConfigError, RefusedError
from readyup.supervisor.model.owner import origin_among
from readyup.supervisor.model.replica import DEPLOY_LABEL, DIGEST_LABEL, PROJECT_LABEL, Replica
from readyup.supervisor.model.spec import Json
from readyup.supervisor.reconcile.session import Session

T = TypeVar("T")
R = TypeVar("R")

KINDS = (*WORKLOADS, "Service", "Secret", "ConfigMap", CLAIM)


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(6, "cluster") as pool:
        return list(pool.map(work, items))


def _listed(api: Api, project: str, kinds: Iterable[str]) -> list[Json]:
    chosen = f"{names.selector(project)},{names.ROLE_LABEL},{names.ROLE_LABEL}!=ledger"
    listings = side_by_side(lambda kind: api.list(kind, chosen), kinds)
    return [item for listing in listings for item in listing]


def inventory(session: Session) -> list[Replica]:
    """Return one replica for each workload, since it is those that a deploy makes and removes."""
    cluster = cluster_of(session)
    pods = {pod.replica.service: pod.replica for pod in cluster.mirror.pods()}

    def described(workload: Json) -> Replica:
        key, service = names.key_of(workload), names.service_of(workload)
        origin = origin_among(workload["metadata"].get("annotations") or {})
        return Replica(
            # Whoever applies it again makes it another.
            id=f"{key}@{origin.get(DEPLOY_LABEL, '')}",
            name=key,
            service=service,
            slot=1,
            digest=names.annotation_of(workload["spec"]["template"], DIGEST_LABEL),
            environment=pods[service].environment if service in pods else {},
            labels={PROJECT_LABEL: cluster.project, **origin},
        )

    return [described(it) for it in _listed(cluster.api, cluster.project, WORKLOADS)]


class Estate:
    """Knows them as they were at its last look, with its own changes since."""

    def __init__(self, session: Session) -> None:
        self.api, self.project = cluster_of(session).api, session.context.project
        self._check_lock, self._executor = session.check_lock, session.executor
        # By `names.key_of`.
        self.live: dict[str, Json] = {}
        self.look()

    def look(self) -> None:
        self.live = {names.key_of(item): item for item in _listed(self.api, self.project, KINDS)}

    def workloads(self, service: str | None = None) -> list[Json]:
        found = (item for item in self.live.values() if item["kind"] in WORKLOADS)
        return [item for item in found if service in (None, names.service_of(item))]

    def size(self, service: str) -> int:
        return max(map(size_of, self.workloads(service)), default=0)

    def in_use(self, item: Json) -> bool:
        """Whether a workload's pods name it."""
        name = json.dumps(item["metadata"]["name"])
        return any(name in json.dumps(it["spec"]["template"]["spec"]) for it in self.workloads())

    def outcome(self, manifest: Json) -> Json | None:
        """Return what applying the manifest would make of its object, or None for no change."""
        key, kind = names.key_of(manifest), manifest["kind"]
        if (live := self.live.get(key)) is None:
            return manifest if self._is_free(manifest) else None
        if kind == "Secret":
            return None if manifest["data"] == live.get("data", {}) else manifest
        if kind not in ("Deployment", "Service"):
            # These are named by their content, or cannot be changed.
            return None
        if _headless(manifest) != _headless(live):
            return manifest
        try:
            # The server knows its defaults, and which fields are another's to set.
            after = self.api.apply(manifest, names.manager(self.project), force=True, dry=True)
        except RefusedError as error:
            raise ConfigError(f"The cluster refuses {key}: {error}") from error
        return None if after["spec"] == live["spec"] else after

    def _is_free(self, manifest: Json) -> bool:
        """Whether the name is unused. Another's claim is mounted as it is, as Compose would."""
        kind, name = manifest["kind"], manifest["metadata"]["name"]
        if (found := self.api.get(kind, name)) is None or kind == CLAIM:
            return found is None
        owner = names.label_of(found, PROJECT_LABEL)
        whose = f"belongs to the project {owner}" if owner else "was not made by readyup"
        raise ConfigError(
            f"The {kind} {name} in the namespace {self.api.namespace} {whose}. Nothing was "
            "touched. Give each project its own, as with `namespace: agents-{project}`."
        )

    def put(self, manifest: Json) -> None:
        self._check_lock()
        key = names.key_of(manifest)
        if (live := self.live.get(key)) and _headless(manifest) != _headless(live):
            # A Service can neither gain nor lose its address.
            self.drop(live)
        # Not in a pod's template, where it would replace the pods at every deploy.
        notes = {**manifest["metadata"].get("annotations", {}), **self._executor.origin}
        manifest = manifest | {"metadata": manifest["metadata"] | {"annotations": notes}}
        made = self.api.apply(manifest, names.manager(self.project), force=key in self.live)
        self.live[key] = made

    def ensure(self, manifest: Json) -> None:
        if self.outcome(manifest):
            self.put(manifest)

    def widened(self, manifest: Json) -> Json:
        """A Service keeps its old ports for as long as the old pods serve."""
        live = self.live.get(names.key_of(manifest))
        if manifest["kind"] != "Service" or not (live and live["spec"].get("ports")):
            return manifest
        fields = ("name", "port", "targetPort", "protocol")
        old = [{k: port[k] for k in fields if k in port} for port in live["spec"]["ports"]]
        ports = {(it["port"], it["protocol"]): it for it in old + manifest["spec"].get("ports", [])}
        spec = {key: value for key, value in manifest["spec"].items() if key != "clusterIP"}
        return manifest | {"spec": spec | {"ports": list(ports.values())}}

    def pause(self, service: str) -> None:
        """Keep its Deployment from making a ReplicaSet, until it is applied again."""
        self._check_lock()
        for item in self.workloads(service):
            if item["kind"] == "Deployment":
                paused = self.api.patch(
                    "Deployment", item["metadata"]["name"], {"spec": {"paused": True}}
                )
                self.live[names.key_of(item)] = paused

    def drop(self, item: Json) -> None:
        self._check_lock()
        # A claim that was made anew under the same name is another, with other data.
        same = {"preconditions": {"uid": item["metadata"]["uid"]}} if item["kind"] == CLAIM else {}
        self.api.delete(item["kind"], item["metadata"]["name"], selector=None, **same)
        self.live.pop(names.key_of(item), None)


def _headless(item: Json) -> bool:
    return bool(item["kind"] == "Service" and item["spec"].get("clusterIP") == "None")
