"""Finishes a deploy, undoes one, or takes a project down, on Docker engines."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

from readyup.providers.docker.adoption import Adoption, without_replaced_replicas
from readyup.providers.docker.stopping import stop_services
from readyup.supervisor.backend.rollout import DownResult, UndoResult
from readyup.supervisor.errors import RefusedError
from readyup.supervisor.events import Note, Teardown
from readyup.supervisor.model.intent import FinishIntent, RolloutIntent, StopIntent
from readyup.supervisor.model.labels import service_from_label
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica, Resource, RestartPolicy
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.cleanup import resource_cleanup
from readyup.supervisor.planner.cleanup.container_removal import superseded_by
from readyup.supervisor.planner.cleanup.resource_cleanup import Cleanup, TeardownScope
from readyup.supervisor.planner.data.ledger_view import LedgerView
from readyup.supervisor.planner.deploy.addresses import stale_address_warnings
from readyup.supervisor.planner.deploy.undo_containers import (
    held_without_need,
    irreversible_effects,
    made_by,
    new_volumes_may_hold_older_data,
    not_waited_for,
    removed_by_undo,
    restored_policies,
    undo_goal,
)
from readyup.supervisor.planner.schedules import abandoned_runs
from readyup.supervisor.reconcile.cleanup_result import NEW_VOLUME, NOT_OURS, CleanupResult
from readyup.supervisor.reconcile.reconciler import Reconciler
from readyup.supervisor.util import clock
from readyup.supervisor.util.durations import format_duration

_KIND_NAMES = {
    "network": "network",
    "kit": "kit volume",
    "copy": "copied mount",
    "pin": "image tag",
}


class _Cleanup(CleanupResult):
    """Removes containers and resources, verifies that they are gone, and counts them."""

    def __init__(self, reconciler: Reconciler) -> None:
        super().__init__(reconciler.session)
        self._reconciler = reconciler

    def remove_containers(
        self,
        is_unwanted: Callable[[Replica], bool],
        policies: Mapping[str, RestartPolicy] = {},
        short_grace: Collection[str] = (),
        *,
        drain: bool = False,
        only_proxied: bool = False,
    ) -> None:
        removed = self._reconciler.dispatcher.removed
        before = len(removed)
        try:
            seen = self._reconciler.remove(
                is_unwanted, policies, short_grace, drain=drain, only_proxied=only_proxied
            )
        finally:
            self.removed["container"] += len(removed) - before
        self.note_unreachable(seen.unreachable_hosts)
        for replica in (it for it in seen.replicas if it.host not in seen.unreachable_hosts):
            if refusal := seen.refusals.get(replica.id):
                self.note(f"container {replica.name}", refusal.message)

    def resources(self) -> list[Resource]:
        return self._reconciler.runtime.resources(self.session.context.project)

    def delete_resources(self, plan: Cleanup, *, quietly: bool = False) -> None:
        """Delete the plan's resources. With `quietly`, one that remains is not reported."""
        errors = self._reconciler.delete(plan.actions)
        for error in errors.values():
            if not isinstance(error, RefusedError):
                raise error
        remaining = self.resources() if plan.actions else []
        # The resources of an unreachable host are missing from that list too, although they may
        # still exist.
        unreachable = self._reconciler.runtime.unreachable_hosts()
        for resource in (it.resource for it in plan.actions if it.resource.host not in unreachable):
            if resource not in remaining and resource.kind == "volume":
                self.note_deleted(resource.title)
            elif resource not in remaining:
                self.removed[_KIND_NAMES[resource.kind]] += 1
            elif not quietly:
                what = f"{_KIND_NAMES.get(resource.kind, 'volume')} {resource.title}"
                self.note(what, errors.get(resource, "it is still there"))
        if not quietly:
            self.note_unreachable(unreachable)


def finish(
    reconciler: Reconciler, state: LedgerState, intent: FinishIntent, spec: Revision
) -> Teardown:
    """Set the restart policies, and remove what the committed revision has replaced."""
    session, result = reconciler.session, _Cleanup(reconciler)
    ledger = LedgerView(state, spec, session.context.ledger.digests)
    with result.catching_errors():
        result.remove_containers(superseded_by(intent, ledger), intent.policies, drain=True)
        if intent.compose:
            Adoption(reconciler, intent.compose).remove(result)
        session.revisions.revoke_other_rights(session.store, spec)
        _report_draining(reconciler)
        _remove_abandoned_runs(reconciler, spec)
        plan = resource_cleanup.after_commit(
            spec, result.resources(), _digests_in_use(reconciler, state)
        )
        result.delete_resources(plan, quietly=True)
    return result.teardown()


def _remove_abandoned_runs(reconciler: Reconciler, spec: Revision) -> None:
    seen = reconciler.observe()
    for replica in abandoned_runs(spec, seen.one_offs):
        if replica.host not in seen.unreachable_hosts:
            reconciler.runtime.remove(replica)


def _report_draining(
    reconciler: Reconciler, is_included: Callable[[Replica], bool] = lambda replica: True
) -> None:
    seen = reconciler.observe()
    for replica in filter(is_included, seen.replicas):
        if replica.drains_until and replica.running:
            left = format_duration(max(round(replica.drains_until - clock.monotonic()), 1))
            text = f"{replica.name} is draining: it has up to {left} to finish its work."
            if replica.is_proxied:
                held = seen.traffic_of(replica).describe_open()
                text += f" It has {held} open." if held else ""
            elif replica.announced and not service_from_label(replica).takes_tasks:
                text += " Until then its service's name still resolves to it."
            reconciler.session.context.emit(Note(text))


def _digests_in_use(reconciler: Reconciler, state: LedgerState) -> resource_cleanup.Digests:
    @cache
    def digests() -> set[str]:
        good = [entry.revision for entry in state.history if entry.outcome == "deployed"]
        running = {replica.digest for replica in reconciler.observe().replicas}
        return running | reconciler.session.context.ledger.digests(good)

    return digests


def undo(
    reconciler: Reconciler,
    state: LedgerState,
    intent: RolloutIntent,
    previous: Revision | None,
    *,
    first: bool,
) -> UndoResult:
    """Start the containers that ran before a deploy, and remove those that it created."""
    session, result = reconciler.session, _Cleanup(reconciler)
    context = session.context
    with result.catching_errors():
        reconciler.dispatcher.wait_until_idle()
        # A start that reported an error may still have happened.
        refused = {key for key in reconciler.dispatcher.refusals if isinstance(key, str)}
        reconciler.begin_phase()
        # What an undo creates belongs to the old revision. It gets the failed deploy's id, so that
        # an undo which is cut short and repeated does not create a second container beside it.
        reconciler.executor.origin = state.origin_labels(intent.deploys[-1])
        seen = reconciler.observe_with_retry(fresh=True)
        intent = without_replaced_replicas(context, intent, seen.replicas)
        for warning in irreversible_effects(intent, seen):
            context.warn(warning)
        deleting = resource_cleanup.undo_may_delete_volumes(
            is_first_deploy=first, may_hold_older_data=new_volumes_may_hold_older_data(intent, seen)
        )
        goal = undo_goal(
            context.project, intent, previous, seen, {*seen.starts, *refused}, deleting=deleting
        )
        reconciler.dispatcher.starts.clear()
        if goal.slots and previous:
            context.emit(Note(f"Restoring revision {state.current}."))
        session.observer.known_ready_runs = state.proven
        outcome = reconciler.converge(goal)
        result.report_not_restored(goal.spec, state.current, outcome.failures)
        started = reconciler.dispatcher.starts
        for warning in stale_address_warnings(goal, outcome.slots, started):
            context.warn(warning)
        for warning in not_waited_for(intent, outcome.slots, started):
            context.warn(warning)
        # Repeating the undo would not fix those replicas. The daemon or the next deploy replaces
        # them.
        not_restored = len(result.left)

        policies = restored_policies(intent, outcome.slots)
        result.remove_containers(
            removed_by_undo(intent, policies),
            policies,
            goal.short_grace,
            drain=True,
            only_proxied=True,
        )
        for replica in held_without_need(reconciler.observe()):
            reconciler.runtime.set_held(replica, False)
        adoption = Adoption(reconciler, intent.compose)
        if intent.compose:
            not_restored += adoption.give_back(intent, result)
        _report_draining(reconciler, lambda replica: made_by(intent, replica))
        if previous:
            session.revisions.revoke_other_rights(session.store, previous)
        # The deploy may have started these. One that ran before it was started by other means.
        if previous and (names := state.stopped.services - {it.service for it in intent.serving}):
            stop_services(reconciler, previous, StopIntent(sorted(names)), result)
        digests = _digests_in_use(reconciler, state)
        plan = resource_cleanup.after_undo(
            intent, result.resources(), digests, delete_volumes=deleting
        )
        result.note_kept((it.title for it in plan.kept), NEW_VOLUME)
        result.delete_resources(plan)
        # A replica that was not waited for has no evidence.
        ready = (it for it in outcome.slots if it.condition.good and it.condition.evidence)
        proven = {it.replica.id: it.replica.run for it in ready if it.replica}
        is_finished = len(result.left) == not_restored
        return UndoResult(
            result.teardown(),
            is_finished,
            is_aborted=False,
            proven=proven,
            not_given_back=adoption.gone,
        )
    return UndoResult(result.teardown(), is_finished=False, is_aborted=True)


def stop(reconciler: Reconciler, spec: Revision, intent: StopIntent) -> Teardown:
    result = _Cleanup(reconciler)
    with result.catching_errors():
        stop_services(reconciler, spec, intent, result)
    return result.teardown()


def down(reconciler: Reconciler, spec: Revision | None, scope: TeardownScope) -> DownResult:
    """Remove the project's containers and resources, as far as `scope` includes them."""
    result, has_volumes = _Cleanup(reconciler), True
    with result.catching_errors(), reconciler.session.log_keeper.paused():
        observer = reconciler.session.observer
        observer.counts_one_offs = True
        try:
            replicas = reconciler.observe_with_retry().replicas
            result.remove_containers(scope.includes)
        finally:
            observer.counts_one_offs = False
        result.note_unreachable(scope.unchecked)
        resources = [it for it in result.resources() if it.host not in scope.unchecked]
        plan = resource_cleanup.after_down(
            resources, volumes=scope.volumes, external=scope.external
        )
        has_volumes = bool(plan.kept)
        result.note_kept_by_down(plan.kept, scope.external)
        result.delete_resources(plan)
        result.note_kept(_foreign_volumes(reconciler, replicas, resources, scope), NOT_OURS)
        if spec and scope.volumes:
            result.delete_outside_tasks(spec)
    return DownResult(result.teardown(), has_volumes)


def _foreign_volumes(
    reconciler: Reconciler, replicas: Sequence[Replica], own: list[Resource], scope: TeardownScope
) -> set[str]:
    """Return the volumes that Compose created, and any others that the containers wrote to."""
    mounted = [Resource("volume", it.source, r.host) for r in replicas for it in r.writable]
    found = [*reconciler.runtime.foreign_volumes(reconciler.session.context.project), *mounted]
    volumes = (it for it in found if not it.name.startswith("/") and it.name not in scope.external)
    titles = {it.title for it in volumes if it.host not in scope.unchecked}
    return titles - {it.title for it in own}
