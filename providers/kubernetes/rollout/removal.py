"""Deletes pods and objects, and verifies that they are gone."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Iterable

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.manifests import template_of
from readyup.providers.kubernetes.objects.storage import CLAIM
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.providers.kubernetes.rollout.live_objects import LiveObjects, in_parallel
from readyup.providers.kubernetes.rollout.session import ClusterSession, throttle
from readyup.supervisor.errors import ReadyupError, RefusedError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Json
from readyup.supervisor.model.system import STATUS_KEY_VARIABLE
from readyup.supervisor.planner.cleanup.resource_cleanup import Cleanup
from readyup.supervisor.reconcile.cleanup_result import CleanupResult
from readyup.supervisor.reconcile.session import TICK
from readyup.supervisor.tasks.dead_workers import forget_worker
from readyup.supervisor.tasks.queue import Queue
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import count

# The time that a node gets, beyond the grace period, to stop a pod and report that it has.
TERMINATION_MARGIN = 45.0
_MAX_NAMED_PODS = 5


def forget_pod(session: ClusterSession, replica: Replica) -> None:
    """Delete a deleted pod's status key, and release its tasks before their leases end."""
    forget_worker(session.store, replica)
    with ignoring(ReadyupError):
        if STATUS_KEY_VARIABLE in replica.environment:
            session.store.forget(replica)


class Removal(CleanupResult):
    """Deletes pods and objects, verifies that they are gone, and counts them."""

    session: ClusterSession

    def __init__(self, session: ClusterSession) -> None:
        super().__init__(session)
        self.cluster = session.cluster
        # The objects to verify, by key, each with the error if the cluster refused to delete it.
        self._deleted: dict[str, str] = {}
        # The ids of the pods that did not terminate in time.
        self._stuck: set[str] = set()

    def delete_claims(self, objects: LiveObjects, plan: Cleanup) -> None:
        """Delete the claims that the plan names."""
        self.delete(objects, [objects.live[f"{CLAIM}/{it.resource.name}"] for it in plan.actions])

    def delete(self, objects: LiveObjects, items: Iterable[Json]) -> None:
        def delete(item: Json) -> None:
            self._deleted[names.key_of(item)] = ""
            try:
                objects.delete(item)
            except RefusedError as error:
                self._deleted[names.key_of(item)] = str(error)

        in_parallel(delete, list(items))

    def verify(self, objects: LiveObjects) -> None:
        """Wait until the deleted objects are gone, and record those that remain.

        A deleted claim stays until the cluster has seen that no pod uses it.
        """
        deadline, pause = time.monotonic() + (0 if self.left else TERMINATION_MARGIN), TICK
        while self._deleted:
            objects.refresh()
            is_pending = any(key in objects.live and not why for key, why in self._deleted.items())
            if not is_pending or time.monotonic() > deadline:
                break
            time.sleep(pause := min(2 * pause, 2))
        for key, why in self._deleted.items():
            if item := objects.live.get(key):
                finalizers = ", ".join(item["metadata"].get("finalizers", ()))
                self.note(
                    key,
                    why
                    or (
                        f"it waits for the finalizers {finalizers}"
                        if finalizers
                        else "it is still there"
                    ),
                )
            elif key.startswith(CLAIM):
                self.note_deleted(key.partition("/")[2])
            else:
                self.removed["other object"] += 1
        self._deleted = {}

    def stop_pods(
        self, objects: LiveObjects, service: str, kept_templates: Collection[str], grace: float
    ) -> None:
        """Stop a service's pods within `grace`, except for those of `kept_templates`.

        The kubelet uses the grace period of the first deletion that it sees. So this pauses the
        Deployment and deletes its ReplicaSets, to keep the controllers from deleting or replacing a
        pod. The caller must then delete the workload or apply it again.
        """
        seconds, api = max(math.ceil(grace), 1), self.cluster.api
        if any(replica.grace > seconds for replica in self._pods_to_stop(service, kept_templates)):
            selector = self._selector(service, kept_templates)
            objects.pause(service)
            api.delete("ReplicaSet", selector=selector, propagationPolicy="Orphan")
            api.delete("Pod", selector=selector, gracePeriodSeconds=seconds)
        self.drain_workers(service, kept_templates, seconds)

    def delete_old_replica_sets(self, objects: LiveObjects, service: str) -> None:
        """Delete the service's old pods, which the controller keeps while the new ones fail."""
        current = {template_of(it) for it in objects.workloads(service) if it["kind"] != "Job"}
        if current and self._pods_to_stop(service, current):
            self.session.check_lock()
            self.cluster.api.delete("ReplicaSet", selector=self._selector(service, current))

    def _selector(self, service: str, kept_templates: Collection[str]) -> str:
        selector = f"{names.selector(self.cluster.project, service)},{names.TEMPLATE_LABEL}"
        return selector + (f" notin ({','.join(sorted(kept_templates))})" if kept_templates else "")

    def drain_workers(self, service: str, kept_templates: Collection[str], grace: float) -> None:
        """Tell the workers among those pods to return their tasks to the queue within `grace`."""
        for replica in self._pods_to_stop(service, kept_templates):
            self._drain_worker(replica, math.ceil(grace))

    def _pods_to_stop(self, service: str, kept_templates: Collection[str]) -> list[Replica]:
        own = (pod for pod in self.cluster.pod_cache.known() if pod.replica.service == service)
        return [
            pod.replica for pod in own if pod.template not in kept_templates and not pod.finished
        ]

    def _drain_worker(self, replica: Replica, seconds: int) -> None:
        """Shorten a worker's drain, and keep its interrupted tasks from being charged an attempt.

        The worker would otherwise assume that it has its full `drain` time.
        """
        queue = Queue.served_by(self.session.store, replica)
        with ignoring(ReadyupError):
            if queue and queue.run(
                "excuse", replica.name, int(TERMINATION_MARGIN + seconds) * 1000
            ):
                queue.run("drain", replica.name, seconds * 1000)

    def wait_until_gone(
        self,
        select: Callable[[list[Pod]], Iterable[Pod]],
        known: Collection[Pod] = (),
        working: Callable[[], Collection[str]] = tuple,
    ) -> None:
        """Wait until the pods that `select` picks are gone, except for those that `working` names.

        `known` is the list of pods from before the first of them was deleted.
        """
        session, pod_cache = self.session, self.cluster.pod_cache
        self._delete_orphans(select(list(known)))
        seen = {pod.id: pod.replica for pod in select(list(known))}
        progressed_at, fewest, fresh = time.monotonic(), math.inf, False
        while True:
            began = time.thread_time()
            session.observe_with_retry()
            pods = {p.id: p.replica for p in select(pod_cache.known()) if p.id not in self._stuck}
            seen |= pods
            session.progress.report_stopping(
                replica for replica in pods.values() if replica.draining
            )
            busy, now = working() if pods else (), time.monotonic()
            waiting = [replica for replica in pods.values() if replica.name not in busy]
            if len(waiting) < fewest:
                fewest, progressed_at = len(waiting), now
            due = max(
                [
                    progressed_at,
                    *(min(it.drains_until or 0, progressed_at + it.grace) for it in waiting),
                ]
            )
            is_over = not waiting or now > due + TERMINATION_MARGIN
            if is_over and (fresh or not seen):
                break
            if fresh := is_over:
                pod_cache.pods(fresh=True)
            else:
                throttle(began)
                session.observer.wait(5 * TICK)
        self._record_outcome(
            [it for uid, it in seen.items() if pod_cache.last_seen(uid) is None], waiting
        )

    def _delete_orphans(self, pods: Iterable[Pod]) -> None:
        """Delete the pods that have no ReplicaSet, as left by a command killed in `stop_pods`."""
        for pod in pods:
            if pod.orphaned and not pod.terminating:
                self.session.check_lock()
                self.cluster.api.delete("Pod", pod.replica.name)

    def _record_outcome(self, gone: list[Replica], stuck: list[Replica]) -> None:
        for replica in gone:
            self.session.progress.report_stopped(replica, removed=True)
            forget_pod(self.session, replica)
        self.removed["container"] += len(gone)
        self._stuck |= {replica.id for replica in stuck}
        for replica in stuck[:_MAX_NAMED_PODS]:
            why = (
                f"it is still terminating on {replica.host}"
                if replica.draining
                else "it is still there"
            )
            self.note(f"pod {replica.name}", why)
        if len(stuck) > _MAX_NAMED_PODS:
            self.left.append(count(len(stuck) - _MAX_NAMED_PODS, "more pod"))
