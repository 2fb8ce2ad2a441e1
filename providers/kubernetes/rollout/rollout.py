"""The rollout of the Kubernetes backend. It applies objects, and controllers create the pods."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from readyup.providers.kubernetes.containers import Cluster
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.manifests import objects_by_service, templates_of
from readyup.providers.kubernetes.objects.storage import storage_warnings
from readyup.providers.kubernetes.planner.cleanup import of_services, unwanted
from readyup.providers.kubernetes.planner.deploy import (
    intent_before,
    jobs_of,
    left_alone,
    plan_commit,
    refuse_shared_claims,
    replaced,
    snapshot_of,
    with_unfinished,
)
from readyup.providers.kubernetes.rollout.apply import Applier
from readyup.providers.kubernetes.rollout.changes import describe_step
from readyup.providers.kubernetes.rollout.diff import (
    Comparison,
    restart_times_of,
    with_restart_times,
)
from readyup.providers.kubernetes.rollout.down import down
from readyup.providers.kubernetes.rollout.finish import finish
from readyup.providers.kubernetes.rollout.live_objects import LiveObjects, inventory
from readyup.providers.kubernetes.rollout.session import ClusterSession
from readyup.providers.kubernetes.rollout.stopping import stop_services
from readyup.providers.kubernetes.rollout.undo import undo
from readyup.providers.kubernetes.volumes import Claims
from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.rollout import DownResult, NotReady, UndoResult
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.events import Teardown
from readyup.supervisor.failures.collect import summarize
from readyup.supervisor.model.intent import FinishIntent, RolloutIntent, StopIntent
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica, Resource
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.cleanup.resource_cleanup import TeardownScope
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.data.baseline import Baseline
from readyup.supervisor.planner.deploy.changes import Change, with_warnings
from readyup.supervisor.planner.deploy.commit import Commit
from readyup.supervisor.planner.deploy.job_runs import services_that_may_fail
from readyup.supervisor.state import codec
from readyup.supervisor.state.storage import Lock
from readyup.supervisor.tasks.queue import abandoned_task_warnings
from readyup.supervisor.util.log import ignoring


def open_rollout(cluster: Cluster, context: Context, lock: Lock | None) -> ClusterRollout:
    return ClusterRollout(ClusterSession(cluster, context, lock, watch=lock is not None))


class ClusterRollout:
    """Implements `Rollout` with server-side apply."""

    def __init__(self, session: ClusterSession) -> None:
        self._session, self._claims = session, Claims(session.cluster.api)

    def close(self) -> None:
        self._session.close()

    def inventory(self) -> Sequence[Replica]:
        return inventory(self._session)

    def add_revision(self, spec: Revision) -> None:
        self._session.add_revision(spec)

    def diff(self, request: ResolvedRequest, base: Baseline) -> list[Change]:
        session, state, previous = self._session, base.state, base.previous
        objects, masker = LiveObjects(session), session.context.masker
        comparison = Comparison(session.cluster, objects, previous, state.completed)
        request, steps = comparison.of(with_unfinished(request, state))
        refuse_shared_claims(request, objects.live, steps, state)
        found = [describe_step(request, it, objects, previous, masker) for it in steps.values()]
        missing: list[Resource] = []
        # A plan is shown even if an external volume has yet to be created.
        with ignoring(ConfigError):
            missing = self._claims.missing(request.spec, request.services, lambda text: None)
        claims = self._claims.resources(session.context.project)
        warnings = storage_warnings(
            request.spec, base, replaced(steps), request.scope, missing, claims
        )
        kept = {*steps, *left_alone(request, objects.live, state)}
        extra = sorted({*map(names.service_of, objects.workloads())} - kept)
        removed = [
            Change(it, "remove", objects.size(it), 0, ["it is not in the file"]) for it in extra
        ]
        return with_warnings(found, warnings, masker) + removed

    def validate(self, request: ResolvedRequest, base: Baseline) -> None:
        self._claims.missing(request.spec, request.services, lambda text: None)
        if base.previous:
            objects, cluster = LiveObjects(self._session), self._session.cluster
            Comparison(cluster, objects, base.previous, base.state.completed).of(request)

    def prepare(self, request: ResolvedRequest, base: Baseline, deploy: str) -> _Prepared:
        return _Prepared(self._session, request, base, deploy)

    def finish(self, state: LedgerState, intent: FinishIntent, spec: Revision) -> Teardown:
        return finish(self._session, state, intent, spec)

    def undo(
        self, state: LedgerState, intent: RolloutIntent, previous: Revision | None, *, first: bool
    ) -> UndoResult:
        return undo(self._session, state, intent, previous, first=first)

    def stop(self, spec: Revision, intent: StopIntent) -> Teardown:
        return stop_services(self._session, spec, intent)

    def down(self, spec: Revision | None, scope: TeardownScope) -> DownResult:
        return down(self._session, spec, scope)


class _Prepared:
    """Implements `PreparedRollout`: a step for each service, and a snapshot of the workloads."""

    def __init__(
        self, session: ClusterSession, request: ResolvedRequest, base: Baseline, deploy: str
    ) -> None:
        cluster, state, previous = session.cluster, base.state, base.previous
        self._session, self._base, claims = session, base, Claims(cluster.api)
        missing = claims.missing(request.spec, request.services, session.context.warn)
        self._objects = objects = LiveObjects(session)
        completed = session.load_known_ready(state, previous, request.spec, session.observe())
        if one_offs := cluster.pod_cache.one_offs():
            from readyup.supervisor.planner.data.exclusive_data import refuse_replicas_beside

            refuse_replicas_beside(request, (it.replica for it in one_offs))
        comparison = Comparison(cluster, objects, previous, completed)
        request, steps = comparison.of(with_unfinished(request, state))
        refuse_shared_claims(request, objects.live, steps, state)
        self.request, self._steps = request, steps
        # A restart alone does not create a new revision.
        is_same = with_restart_times(request.spec, restart_times_of(previous)) == previous
        self.intent = intent_before(
            base.revision_number(is_same=is_same),
            deploy,
            objects.live,
            cluster.pod_cache.known(),
            steps,
            missing,
            left_alone(request, objects.live, state),
            state.unfinished,
        )
        present = claims.resources(cluster.project) if missing or state.unfinished else []
        self.warnings: Mapping[str, list[str]] = storage_warnings(
            request.spec, base, replaced(steps), request.scope, missing, present
        )
        self._has_acted = False

    def apply(
        self, labels: Mapping[str, str], write_intent: Callable[[], None]
    ) -> Commit | NotReady:
        session, spec, state = self._session, self.request.spec, self._base.state

        def before_acting() -> None:
            write_intent()
            if not self._has_acted:
                self._read_old_logs({*map(names.service_of, surplus)})
            self._has_acted = True

        session.origin = labels
        by_service = {
            name: it
            for name, it in objects_by_service(spec).items()
            if name not in self.intent.untouched
        }
        surplus = unwanted(self._objects.workloads(), by_service, self.intent.untouched)
        workloads = snapshot_of(self.intent).workloads
        working = {it.service for it in workloads if it.was_ready and it.replicas}
        may_fail = services_that_may_fail(self.request, jobs_of(self.request), working)
        applier = Applier(
            session,
            self._objects,
            spec,
            self._steps,
            before_acting=before_acting,
            may_fail=may_fail,
            last_good=templates_of(self._base.previous),
        )
        with closing(applier):
            if self.intent.revision != state.current or state.unfinished or surplus:
                before_acting()
            plan = applier.run()
        accepted = [it for it in plan.slots if it.slot.service in may_fail]
        session.warn_of_accepted_failures(self.request, self.intent.revision, accepted)
        if plan.done:
            session.warn_of_hidden_crashes(plan.slots)
            failed = {it.slot.service for it in accepted if it.condition.reason}
            for job in failed - self.request.optional:
                # It is recorded as completed, and its failed pods would contradict that.
                before_acting()
                for workload in self._objects.workloads(job):
                    self._objects.delete(workload)
            return self._commit(plan.slots)
        failures = session.collector.all(spec, plan.failures)
        return NotReady(failures, summarize(failures, plan.slots))

    def _read_old_logs(self, removed: set[str]) -> None:
        session = self._session
        changed = removed | {name for name, step in self._steps.items() if step.applies_workload}
        pods = of_services(changed, session.cluster.pod_cache.known())
        session.old_logs.start(self._objects.workloads(), pods)
        session.old_logs.later_revision = self.intent.revision

    def _commit(self, slots: list[SlotState]) -> Commit:
        session, base, spec = self._session, self._base, self.request.spec
        pods = session.cluster.pod_cache.known()
        commit = plan_commit(
            base, self.request, self.intent, slots, pods, has_acted=self._has_acted
        )
        stored = base.previous if self.intent.revision == base.state.current else None
        differs = stored is not None and codec.encode_revision(stored) != codec.encode_revision(
            spec
        )
        warnings = list(abandoned_task_warnings(session.store, base.previous or spec, spec))
        return replace(commit, amends_revision=differs, warnings=warnings)
