"""The steps that a finish, an undo, `stop` and `down` share."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

from readyup.providers.kubernetes.objects.storage import CLAIM, as_resource
from readyup.providers.kubernetes.objects.template import stop_grace
from readyup.providers.kubernetes.one_offs import ClusterOneOffs
from readyup.providers.kubernetes.planner.cleanup import of_services, superseded_pods
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.providers.kubernetes.rollout.live_objects import LiveObjects, in_parallel
from readyup.providers.kubernetes.rollout.removal import TERMINATION_MARGIN, Removal
from readyup.providers.kubernetes.rollout.session import ClusterSession
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.replica import Replica, Resource
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import DEFAULT_GRACE
from readyup.supervisor.model.system import STATUS_KEY_VARIABLE
from readyup.supervisor.store.config import key_prefix
from readyup.supervisor.tasks.queue import Queue
from readyup.supervisor.util.log import get_logger, ignoring

log = get_logger(__name__)


def load_objects(removal: Removal) -> LiveObjects:
    removal.session.observe_with_retry()
    return LiveObjects(removal.session)


def configured_grace(session: ClusterSession, service: str) -> float:
    """Return the service's stop_grace_period.

    The grace period of a handler's pod is not used, because it holds the drain time instead. That
    of a proxied pod holds both.
    """
    graces = [stop_grace(it) for it in session.revisions.versions_of(service)]
    own = of_services([service], session.cluster.pod_cache.known())
    plain = (pod for pod in own if "READYUP_HANDLER" not in pod.replica.environment)
    graces += [pod.drain.grace if pod.drain else pod.replica.grace for pod in plain]
    return max(graces, default=DEFAULT_GRACE)


def superseded_filter(
    objects: LiveObjects, is_affected: Callable[[str], bool]
) -> Callable[[list[Pod]], Iterator[Pod]]:
    stuck_before = time.monotonic() - TERMINATION_MARGIN
    return lambda pods: superseded_pods(objects.live, pods, is_affected, stuck_before)


def still_working(
    session: ClusterSession, superseded: Callable[[list[Pod]], Iterator[Pod]]
) -> set[str]:
    """Return the terminating pods that have tasks or drain connections. They are not waited for."""
    pods = [pod for pod in superseded(session.cluster.pod_cache.known()) if pod.terminating]
    draining = {pod.replica.name for pod in pods if pod.drains_unattended}
    return draining | _busy_workers(session, [pod.replica for pod in pods])


def _busy_workers(session: ClusterSession, terminating: list[Replica]) -> set[str]:
    queues = {Queue.served_by(session.store, it) for it in terminating}
    working: set[str] = set()
    for queue in filter(None, queues):
        try:
            working |= {holder.replica for holder in queue.load().owners}
        except ReadyupError as error:
            log.debug("assuming that the workers of %s have tasks: %s", queue.service, error)
            working |= {replica.name for replica in terminating if replica.service == queue.service}
    return working & {replica.name for replica in terminating}


def remove_one_offs(session: ClusterSession, replicas: list[Replica]) -> None:
    if replicas:
        session.check_lock()
        in_parallel(ClusterOneOffs(session.cluster).remove, replicas)


def clean_up_store(removal: Removal, spec: Revision) -> None:
    """Revoke the other revision's store rights, and delete the status keys of deleted pods."""
    session = removal.session
    session.revisions.revoke_other_rights(session.store, spec)
    if any(service.uses_store for service in spec.services.values()):
        pods = removal.cluster.pod_cache.known()
        keys = [pod.replica.environment.get(STATUS_KEY_VARIABLE, "") for pod in pods]
        with ignoring(ReadyupError):
            prefix = f"{key_prefix(spec.name)}status:"
            session.store.purge(prefix, spec.settings.store.url, keys)


def claims_in(objects: LiveObjects) -> list[Resource]:
    return [as_resource(item) for item in objects.live.values() if item["kind"] == CLAIM]
