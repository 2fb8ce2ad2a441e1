"""Finishes a committed deploy on a cluster."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.bundles import bundles_of
from readyup.providers.kubernetes.objects.manifests import (
    ServiceObjects,
    is_held,
    objects_by_service,
    size_of,
)
from readyup.providers.kubernetes.planner.cleanup import unused_after_commit, unwanted
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.providers.kubernetes.rollout.live_objects import LiveObjects, in_parallel
from readyup.providers.kubernetes.rollout.removal import Removal
from readyup.providers.kubernetes.rollout.session import ClusterSession
from readyup.providers.kubernetes.rollout.teardown import (
    clean_up_store,
    load_objects,
    remove_one_offs,
    still_working,
    superseded_filter,
)
from readyup.providers.kubernetes.rollout.traffic import route_to_all_pods
from readyup.supervisor.errors import LedgerError
from readyup.supervisor.events import Note, Teardown
from readyup.supervisor.model.intent import FinishIntent
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.schedules import abandoned_runs
from readyup.supervisor.state.ledger import Ledger
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import count


def finish(
    session: ClusterSession, state: LedgerState, intent: FinishIntent, spec: Revision
) -> Teardown:
    """After a commit, let the old pods terminate and delete the objects that nothing uses."""
    removal, untouched, pods = Removal(session), intent.untouched, session.cluster.pod_cache
    session.origin = state.origin_labels()
    with removal.catching_errors():
        objects, known = load_objects(removal), pods.known()
        session.old_logs.start(objects.workloads())
        by_service = {
            name: manifests
            for name, manifests in objects_by_service(spec).items()
            if name not in untouched
        }
        in_parallel(partial(_lift_hold, objects), by_service.values())
        for name in spec.optional & by_service.keys():
            removal.delete_old_replica_sets(objects, name)
        removal.delete(objects, unwanted(objects.workloads(), by_service, untouched))
        superseded = superseded_filter(objects, lambda name: name not in untouched)
        removal.wait_until_gone(superseded, known, partial(still_working, session, superseded))
        route_to_all_pods(objects)
        in_parallel(partial(_close_old_ports, objects), by_service.values())
        if not removal.left:
            _announce_drains(session, list(superseded(pods.known())))
        bundles = _bundles_of_revisions(session.context.ledger, state)
        remove_one_offs(session, abandoned_runs(spec, (it.replica for it in pods.one_offs())))
        users = [*pods.known(), *pods.one_offs()]
        removal.delete(
            objects, unused_after_commit(objects.live, users, by_service, untouched, bundles)
        )
        removal.verify(objects)
        clean_up_store(removal, spec)
    return removal.teardown()


def _lift_hold(objects: LiveObjects, manifests: ServiceObjects) -> None:
    live = objects.live.get(names.key_of(manifests.workload))
    if live and is_held(live):
        objects.apply(manifests.with_replicas(size_of(live)))


def _close_old_ports(objects: LiveObjects, manifests: ServiceObjects) -> None:
    """Close the Service ports that only the old pods had."""
    for manifest in manifests.supporting:
        if (
            manifest["kind"] == "Service"
            and objects.with_old_ports(manifest)["spec"] != manifest["spec"]
        ):
            objects.ensure(manifest)


def _announce_drains(session: ClusterSession, pods: list[Pod]) -> None:
    def time_left(pod: Pod) -> int:
        left = (pod.replica.drains_until or 0) - time.monotonic()
        return round(max(left - (pod.drain.grace if pod.drain else 0), 1))

    proxied = defaultdict(list)
    for pod in pods:
        if pod.drain:
            proxied[pod.replica.service].append(time_left(pod))
        else:
            left = f"it has up to {format_duration(time_left(pod))} to finish its work"
            session.context.emit(Note(f"{pod.replica.name} is draining: {left}."))
    for name, times in proxied.items():
        limit = f"open connections have up to {format_duration(max(times))} to end"
        session.context.emit(Note(f"Draining {count(len(times), 'old pod')} of {name}: {limit}."))


def _bundles_of_revisions(ledger: Ledger, state: LedgerState) -> Iterator[Collection[str]]:
    for entry in reversed(state.history):
        if entry.outcome == "deployed":
            with ignoring(LedgerError):
                services = ledger.revision(entry.revision).services
                yield {name for service in services.values() for name in bundles_of(service)}
