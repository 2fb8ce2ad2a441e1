"""Runs one-off containers on a cluster, each as a Job."""

from __future__ import annotations

from dataclasses import replace

from readyup.providers.kubernetes.admission import refuse_unless_admitted
from readyup.providers.kubernetes.client.api import ConflictError
from readyup.providers.kubernetes.containers import Cluster
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.manifests import one_off_job
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.supervisor.backend.one_offs import OneOff, OneOffListing
from readyup.supervisor.errors import RefusedError
from readyup.supervisor.model.replica import NAME_LABEL, ONE_OFF_LABEL, Replica
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util.log import ignoring


class ClusterOneOffs:
    """`OneOffs` for scheduled runs. A Job is created suspended, and is started by resuming it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._api = cluster, cluster.api

    def list(self) -> OneOffListing:
        jobs = self._api.list("Job", f"{names.selector(self._cluster.project)},{ONE_OFF_LABEL}")
        found = {it.one_off_name: it for it in map(without_pod, jobs)}
        cache = self._cluster.pod_cache
        known = {pod.replica.one_off_name for pod in cache.one_offs() if pod.finished}
        # A watch can fall behind, and a Job that has ended with no pod counts as failed.
        cache.pods(fresh=any(it.state == "exited" for n, it in found.items() if n not in known))
        found |= {pod.replica.one_off_name: with_reason(pod) for pod in cache.one_offs()}
        return OneOffListing([*found.values()])

    def create(self, request: OneOff) -> Replica:
        manifest = one_off_job(request.spec, request.service, request.name, request.labels)
        refuse_unless_admitted(self._api, manifest)
        with ignoring(ConflictError):
            return without_pod(self._api.call("POST", self._api.path("Job"), manifest))
        job = self._api.get("Job", manifest["metadata"]["name"])
        if job is None or names.annotation_of(job, NAME_LABEL) != request.name:
            raise RefusedError(f"another Job has the name {manifest['metadata']['name']}")
        return without_pod(job)

    def start(self, request: OneOff, replica: Replica) -> None:
        self._api.patch("Job", names.dns_label(request.name), {"spec": {"suspend": False}})

    def stop(self, replica: Replica) -> None:
        self.remove(replica)

    def remove(self, replica: Replica) -> None:
        self._api.delete("Job", names.dns_label(replica.one_off_name))


def with_reason(pod: Pod) -> Replica:
    """Return the pod's replica, with why it does not run as its error."""
    return replace(pod.replica, error=": ".join(filter(None, pod.waiting)))


def without_pod(job: Json) -> Replica:
    """Describe a Job whose pod is not there yet, or not any more."""
    metadata, conditions = job["metadata"], (job.get("status") or {}).get("conditions") or ()
    ended = {it["type"] for it in conditions if it["status"] == "True"} & {"Complete", "Failed"}
    return Replica(
        id=metadata["uid"],
        name=metadata["name"],
        service=names.service_of(job),
        slot=1,
        state="exited" if ended else "created",
        exit_code=0 if "Complete" in ended else None,
        error="its pod was deleted" if ended else "the cluster has not created its pod",
        labels=metadata["labels"] | metadata["annotations"],
        host="",
    )
