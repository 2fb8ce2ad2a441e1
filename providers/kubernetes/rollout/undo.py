"""Undoes a deploy on a cluster."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from readyup.providers.kubernetes.admission import with_admitted_store
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.drain import ROUTING_SECONDS
from readyup.providers.kubernetes.objects.manifests import is_held, template_of, templates_of
from readyup.providers.kubernetes.objects.networking import selected_template
from readyup.providers.kubernetes.planner.cleanup import (
    is_in_use,
    of_services,
    older_claims,
    plan_undo,
    started_by,
    with_earlier_sizes,
)
from readyup.providers.kubernetes.planner.deploy import snapshot_of
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.providers.kubernetes.rollout.apply import Applier
from readyup.providers.kubernetes.rollout.diff import Comparison
from readyup.providers.kubernetes.rollout.draining import limit_drain
from readyup.providers.kubernetes.rollout.live_objects import LiveObjects
from readyup.providers.kubernetes.rollout.removal import Removal
from readyup.providers.kubernetes.rollout.session import ClusterSession
from readyup.providers.kubernetes.rollout.teardown import (
    claims_in,
    clean_up_store,
    configured_grace,
    load_objects,
    still_working,
    superseded_filter,
)
from readyup.providers.kubernetes.rollout.traffic import route_back, route_to_all_pods, services_of
from readyup.supervisor.backend.rollout import UndoResult
from readyup.supervisor.events import Note
from readyup.supervisor.model.intent import RolloutIntent
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.system import STORE
from readyup.supervisor.planner.cleanup import resource_cleanup
from readyup.supervisor.planner.goal import SHORT_GRACE
from readyup.supervisor.reconcile.cleanup_result import NEW_VOLUME
from readyup.supervisor.util.text import listed


def undo(
    session: ClusterSession,
    state: LedgerState,
    intent: RolloutIntent,
    previous: Revision | None,
    *,
    first: bool,
) -> UndoResult:
    """Apply the last good revision again, wait for it, and remove what the deploy created."""
    removal, old_templates = Removal(session), snapshot_of(intent).templates
    # Annotate with the failed deploy's id, so that a repeated undo recognises its own objects.
    session.origin = state.origin_labels(intent.deploys[-1])
    with removal.catching_errors():
        objects, known = load_objects(removal), session.cluster.pod_cache.known()
        plan, last_good = plan_undo(intent, objects.live, previous), templates_of(previous)
        exposed = {
            names.service_of(it)
            for it in services_of(objects)
            if selected_template(it) != last_good.get(names.service_of(it))
        }
        # This comes first, so that the old pods have the traffic before the new ones stop.
        route_back(objects, last_good, known)
        new_pods = (
            it for it in of_services(plan.affected, known) if it.template not in old_templates
        )
        session.old_logs.start(objects.workloads(), new_pods)
        _warn_of_lasting_effects(session, intent, known)
        reused = older_claims(intent, started_by(intent, known))
        deleting = resource_cleanup.undo_may_delete_volumes(
            is_first_deploy=first, may_hold_older_data=bool(reused)
        )
        for name in plan.affected:
            had_clients = name in exposed and name in last_good
            _stop_new_pods(
                removal, objects, intent, name, deleting=deleting, had_clients=had_clients
            )
        removal.delete(objects, plan.new_workloads)
        _restore(removal, objects, state, intent, previous, plan.changed)
        # Repeating the undo would not fix services that failed to come back. The next deploy
        # replaces them.
        not_restored = len(removal.left)

        superseded = superseded_filter(objects, plan.affected.__contains__)

        def older(pods: list[Pod]) -> Iterator[Pod]:
            return (pod for pod in superseded(pods) if pod.template in old_templates)

        # Only the failed revision's workers get no time to drain.
        removal.wait_until_gone(superseded, known, partial(still_working, session, older))
        route_to_all_pods(objects)
        if previous:
            clean_up_store(removal, previous)
        removal.delete(objects, [it for it in plan.new_objects if not is_in_use(it, objects.live)])
        claims = resource_cleanup.after_undo(
            intent, claims_in(objects), digests=lambda: (), delete_volumes=deleting
        )
        removal.note_kept((claim.name for claim in claims.kept), NEW_VOLUME)
        removal.delete_claims(objects, claims)
        removal.verify(objects)
        return UndoResult(removal.teardown(), len(removal.left) == not_restored, is_aborted=False)
    return UndoResult(removal.teardown(), is_finished=False, is_aborted=True)


def _warn_of_lasting_effects(
    session: ClusterSession, intent: RolloutIntent, pods: list[Pod]
) -> None:
    ran = started_by(intent, pods)
    jobs = sorted({pod.replica.service for pod in ran if not pod.from_deployment})
    if jobs and snapshot_of(intent).workloads:
        session.context.warn(f"These jobs ran, and their work is not undone: {listed(jobs)}.")
    if claims := older_claims(intent, ran):
        text = f"New replicas could write to {listed(sorted(claims))}; that data is not restored."
        session.context.warn(text)


def _stop_new_pods(
    removal: Removal,
    objects: LiveObjects,
    intent: RolloutIntent,
    service: str,
    *,
    deleting: bool,
    had_clients: bool,
) -> None:
    """Give a failed revision's pods a second to stop, unless they write to a volume that stays.

    Proxied pods that had clients drain first, but only for their stop_grace_period, because a
    client that keeps its connection would go on using the failed revision.
    """
    own, old_templates = (
        of_services([service], removal.cluster.pod_cache.known()),
        snapshot_of(intent).templates,
    )
    has_persistent_data = older_claims(intent, own) if deleting else any(pod.claims for pod in own)
    grace = configured_grace(removal.session, service) if has_persistent_data else SHORT_GRACE
    new = [pod for pod in own if pod.template not in old_templates]
    graces = [pod.drain.grace for pod in new if pod.drain and pod.was_ready and had_clients]
    drain = max(*graces, ROUTING_SECONDS) if graces else 0
    limit_drain(removal.cluster, new, drain)
    grace += drain
    older = [it for it in objects.workloads(service) if names.key_of(it) in intent.resources]
    if all(it["kind"] == "Job" or is_held(it) for it in older):
        removal.stop_pods(objects, service, old_templates, grace)
    else:
        # Its old pods are gone, and the controller must bring them back one by one.
        removal.drain_workers(service, old_templates, grace)


def _restore(
    removal: Removal,
    objects: LiveObjects,
    state: LedgerState,
    intent: RolloutIntent,
    previous: Revision | None,
    changed: set[str],
) -> None:
    """Apply the previous revision of the changed services, and wait for those that were ready."""
    session = removal.session
    for name in sorted(changed - {*(previous.services if previous else ())}):
        removal.note(f"{name} is not as it was", "no revision says how it was")
    if previous is None or not changed:
        return
    session.context.emit(Note(f"Restoring revision {state.current}."))
    restored = templates_of(previous).get(STORE)
    if restored and restored not in map(template_of, objects.workloads(STORE)):
        previous = with_admitted_store(objects.api, previous)
    steps = Comparison(session.cluster, objects, previous, state.completed).steps(previous, changed)
    wait_for = {it.service for it in snapshot_of(intent).workloads if it.was_ready}
    session.observer.known_ready_runs = state.proven
    with closing(
        Applier(session, objects, previous, with_earlier_sizes(steps, intent), wait_for=wait_for)
    ) as applier:
        outcome = applier.run()
    removal.report_not_restored(previous, state.current, outcome.failures)
