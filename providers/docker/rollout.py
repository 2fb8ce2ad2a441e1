"""The rollout of the local, SSH and EC2 backends, which changes containers one by one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from readyup.providers.docker import teardown
from readyup.providers.docker.adoption import Adoption, records_for
from readyup.providers.docker.bind_mounts import scan_mounts
from readyup.providers.docker.domains.hooks import DomainHooks, with_left
from readyup.providers.docker.runtime import restart_policies
from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.rollout import DownResult, NotReady, UndoResult
from readyup.supervisor.backend.runtime import Runtime
from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError, DomainError
from readyup.supervisor.events import Teardown
from readyup.supervisor.failures.collect import summarize
from readyup.supervisor.model.intent import FinishIntent, RolloutIntent, StopIntent
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica, Resource
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.operations.checks.storage_users import refuse_stop_beside_copy
from readyup.supervisor.planner.adoption import adopted_data
from readyup.supervisor.planner.canary.plan import impossible_canaries, plan_canaries
from readyup.supervisor.planner.cleanup.container_removal import keeping_replacements
from readyup.supervisor.planner.cleanup.resource_cleanup import TeardownScope
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.data.baseline import Baseline
from readyup.supervisor.planner.deploy import mounted_files
from readyup.supervisor.planner.deploy.addresses import stale_address_warnings
from readyup.supervisor.planner.deploy.changes import (
    Change,
    changes,
    services_left_running,
    with_warnings,
)
from readyup.supervisor.planner.deploy.commit import Commit, plan_commit
from readyup.supervisor.planner.deploy.deploy_goal import goal_for
from readyup.supervisor.planner.deploy.interruptions import interruption_warnings
from readyup.supervisor.planner.deploy.job_runs import jobs_in
from readyup.supervisor.planner.deploy.mounted_files import MountedFiles
from readyup.supervisor.planner.deploy.undo_containers import intent_before
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.proxies.domains import with_domain_changes
from readyup.supervisor.reconcile.reconciler import Reconciler
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.reconcile.stages import converge_in_stages
from readyup.supervisor.state.storage import Lock
from readyup.supervisor.tasks.queue import abandoned_task_warnings
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring


def open_rollout(runtime: Runtime, context: Context, lock: Lock | None) -> DockerRollout:
    return DockerRollout(Reconciler(Session(context, lock, watch=lock is not None), runtime))


class DockerRollout:
    """Implements `Rollout` with the planner and the reconciler."""

    def __init__(self, reconciler: Reconciler, *, is_daemon: bool = False) -> None:
        self._reconciler, self._is_daemon = reconciler, is_daemon
        self._has_prepared = False
        self._session, self._runtime = reconciler.session, reconciler.runtime
        self._domains = DomainHooks(self._runtime, self._session.context, self._session.check_lock)

    def close(self) -> None:
        self._reconciler.dispatcher.wait_until_idle()
        self._reconciler.executor.proxies.close()
        self._session.close()

    def inventory(self) -> Sequence[Replica]:
        replicas = self._reconciler.observe().replicas
        self._domains.note_replicas(replicas)
        return replicas

    def add_revision(self, spec: Revision) -> None:
        self._session.add_revision(spec)
        self._domains.note_revision(spec)

    def diff(self, request: ResolvedRequest, base: Baseline) -> list[Change]:
        session, spec, context = self._session, request.spec, self._session.context
        _refuse_impossible(self._runtime, request, base)
        self._domains.refuse_conflicts(spec)
        completed = session.load_known_ready(base.state, base.previous, spec, session.observe())
        seen = session.probe_once(spec.wanted_as)
        mounts = scan_mounts(request, base.state.mounted_files, context.warn)
        goal = _build_goal(
            request, base, seen, completed, mounts, session.observer.known_ready_runs
        )
        found = changes(goal, base.previous, seen, clock.monotonic(), context.masker)
        found = with_domain_changes(found, base.previous, spec)
        found = adopted_data.with_adoption_changes(found, request)
        found = with_warnings(found, adopted_data.warnings(request, base), context.masker)
        canaries = plan_canaries(request, goal, seen)
        found = [replace(it, reasons=it.reasons + canaries.notes(it.service)) for it in found]
        missing: list[Resource] = []
        # A plan is shown even if an external volume has yet to be created.
        with ignoring(ConfigError):
            missing = self._runtime.missing(spec, request.services, lambda text: None)
        storage = base.storage(spec, missing, self._runtime.resources(context.project))
        kept = services_left_running(found)
        mounts = [it for it in mounts if it.copy or it.service in kept]
        unused = mounted_files.unused_changes(mounts, base.state.mounted_files, seen.replicas)
        found = with_warnings(found, mounted_files.warnings_by_service(unused), context.masker)
        found = with_warnings(found, interruption_warnings(goal, seen), context.masker)
        return with_warnings(found, storage.warnings(request.scope), context.masker)

    def validate(self, request: ResolvedRequest, base: Baseline) -> None:
        self._runtime.missing(request.spec, request.services, lambda text: None)
        _refuse_impossible(self._runtime, request, base)
        self._domains.refuse_conflicts(request.spec)

    def prepare(self, request: ResolvedRequest, base: Baseline, deploy: str) -> _PreparedRollout:
        # A recovery may have run before this. Its starts and failed actions must not count for this
        # deploy.
        self._has_prepared = True
        self._reconciler.begin_phase()
        self._reconciler.dispatcher.starts.clear()
        self._domains.refuse_conflicts(request.spec)
        self._domains.note_intent(base.state.unfinished)
        return _PreparedRollout(self._reconciler, self._domains, request, base, deploy)

    def finish(self, state: LedgerState, intent: FinishIntent, spec: Revision) -> Teardown:
        # A daemon may have replaced containers since an earlier command's commit.
        if self._is_daemon or not self._has_prepared:
            replicas = self._reconciler.observe(fresh=True).replicas
            intent = keeping_replacements(intent, spec, replicas)
        left = self._domains.settle(spec)
        return with_left(teardown.finish(self._reconciler, state, intent, spec), left)

    def undo(
        self, state: LedgerState, intent: RolloutIntent, previous: Revision | None, *, first: bool
    ) -> UndoResult:
        self._domains.note_intent(intent)
        left = self._domains.settle(previous)
        result = teardown.undo(self._reconciler, state, intent, previous, first=first)
        return self._domains.after_undo(result, previous, left)

    def stop(self, spec: Revision, intent: StopIntent) -> Teardown:
        return teardown.stop(self._reconciler, spec, intent)

    def down(self, spec: Revision | None, scope: TeardownScope) -> DownResult:
        left = self._domains.settle(None)
        result = teardown.down(self._reconciler, spec, scope)
        return replace(result, teardown=with_left(result.teardown, left))


class _PreparedRollout:
    """Implements `PreparedRollout`: a goal, and the record of what existed before it."""

    def __init__(
        self,
        reconciler: Reconciler,
        domains: DomainHooks,
        request: ResolvedRequest,
        base: Baseline,
        deploy: str,
    ) -> None:
        session, runtime, spec = reconciler.session, reconciler.runtime, request.spec
        self.request, self._reconciler, self._base = request, reconciler, base
        self._domains = domains
        _refuse_impossible(runtime, request, base)
        self._missing = runtime.missing(spec, request.services, session.context.warn)
        self._mounts = scan_mounts(request, base.state.mounted_files, session.context.warn)
        seen = reconciler.observe(fresh=True)
        if seen.one_offs:
            from readyup.supervisor.planner.data.exclusive_data import refuse_replicas_beside

            refuse_replicas_beside(request, seen.one_offs)
        refuse_stop_beside_copy(session.context, request, seen.replicas)
        completed = session.load_known_ready(base.state, base.previous, spec, seen)
        self._goal = _build_goal(
            request, base, seen, completed, self._mounts, session.observer.known_ready_runs
        )
        self._canaries = plan_canaries(request, self._goal, seen)
        revision = base.revision_number(is_same=spec == base.previous)
        resources = runtime.resources(session.context.project)
        intent = intent_before(
            self._goal, revision, deploy, seen, resources, self._missing, base.state.unfinished
        )
        self.intent = replace(intent, compose=records_for(session.context, request, base.state))
        adopted = adopted_data.warnings(request, base)
        storage = base.storage(spec, self._missing, resources).warnings(request.scope)
        # Under `watch`, every edit would repeat the warning.
        interrupted = {} if request.is_from_watch else interruption_warnings(self._goal, seen)
        self.warnings: Mapping[str, list[str]] = {
            name: [*storage.get(name, []), *interrupted.get(name, []), *adopted.get(name, [])]
            for name in {**storage, **interrupted, **adopted}
        }
        self._has_acted = False

    def apply(
        self, labels: Mapping[str, str], write_intent: Callable[[], None]
    ) -> Commit | NotReady:
        reconciler, spec = self._reconciler, self.request.spec

        def before_acting() -> None:
            write_intent()
            self._has_acted = True

        reconciler.executor.origin = labels
        if self._missing or self.intent.compose or self.intent.revision != self._base.state.current:
            before_acting()
        if self._missing:
            reconciler.runtime.ensure_resources(spec, self.request.services, labels)
        if self.intent.compose and not Adoption(reconciler, self.intent.compose).stop():
            return NotReady([], "")
        try:
            converge = partial(converge_in_stages, reconciler, self._goal, self._canaries)
            plan = self._domains.around(self.request, before_acting, converge)
        except DomainError as error:
            return self._domains.not_ready(spec, error)
        if isinstance(plan, NotReady):
            return plan
        accepted = [it for it in plan.slots if it.slot.service in self._goal.may_fail]
        reconciler.session.warn_of_accepted_failures(self.request, self.intent.revision, accepted)
        if plan.done:
            reconciler.session.warn_of_hidden_crashes(plan.slots)
            return self._with_mounted_files(self._commit(plan.slots))
        failures = reconciler.session.collector.all(spec, plan.failures)
        for name in sorted({it.service for it in failures} & self._stopped_for_their_files()):
            reconciler.session.context.warn(
                f"The old replicas of {name} had to stop first, and are restarted with the changed "
                "files. With read-only mounts they would keep running until the new ones are ready."
            )
        return NotReady(failures, summarize(failures, plan.slots))

    def _stopped_for_their_files(self) -> set[str]:
        """Return the handlers that are replaced stop-first for a change in their mounted files."""
        if self.request.is_from_watch:
            return set()
        services, records = self.request.spec.services, self._base.state.mounted_files
        changed = {it.service for it in self._mounts if it.differs_from(records)}
        return {name for name in changed if services[name].handler and services[name].stop_first}

    def _commit(self, slots: list[SlotState]) -> Commit:
        reconciler, base, spec = self._reconciler, self._base, self.request.spec
        replicas = reconciler.observe_with_retry().replicas
        commit = plan_commit(
            base,
            self.request,
            self._goal,
            self.intent,
            slots,
            replicas,
            restart_policies(spec),
            has_acted=self._has_acted,
        )
        warnings = [
            *abandoned_task_warnings(reconciler.session.store, base.previous or spec, spec),
            *stale_address_warnings(self._goal, slots, reconciler.dispatcher.starts),
        ]
        return replace(commit, warnings=warnings)

    def _with_mounted_files(self, commit: Commit) -> Commit:
        """Add the records of the mounts, and a warning for each change that is not in use."""
        mounts, records = self._mounts, self._base.state.mounted_files
        replicas = [it.replica for it in commit.slots if it.replica]
        # A service with no slots will start with the present files, and a new copy has them.
        in_use = {it.slot.service for it in commit.slots}
        new_copies = {it.name for it in self._missing}
        unused = mounted_files.unused_changes(
            (it for it in mounts if it.service in in_use and it.copy not in new_copies),
            records,
            replicas,
            self._reconciler.dispatcher.starts,
        )
        if self._has_acted and any(it.is_writable and not it.copy for it in mounts):
            # What the new containers have written is no change.
            again = scan_mounts(self.request, {it.key: it.record for it in mounts}, lambda _: None)
            mounts = [*mounts, *(it for it in again if it.is_writable)]
        warnings = mounted_files.warnings_by_service(unused)
        return replace(
            commit,
            warnings=[*commit.warnings, *(text for it in warnings.values() for text in it)],
            mounted_files=mounted_files.records_after(mounts, unused, records),
            with_old_files=sorted(warnings),
        )


def _refuse_impossible(runtime: Runtime, request: ResolvedRequest, base: Baseline) -> None:
    """Raise if two services would share data, a canary cannot run or a network must change."""
    base.refuse_shared_data(request)
    if problems := list(impossible_canaries(request)):
        raise ConfigError("\n".join([*problems, NOTHING_TOUCHED]))
    # Other commands deploy a stored revision, and must work with the networks that exist.
    if request.is_from_file and (
        conflicts := runtime.network_conflicts(request.spec, request.services, base.previous)
    ):
        raise ConfigError("\n".join([*conflicts, NOTHING_TOUCHED]))


def _build_goal(
    request: ResolvedRequest,
    base: Baseline,
    seen: Observation,
    completed: frozenset[str],
    mounts: Sequence[MountedFiles],
    known_ready: Collection[str],
) -> Goal:
    unused = mounted_files.unused_changes(mounts, base.state.mounted_files, seen.replicas)
    return goal_for(
        request,
        base.previous,
        seen,
        completed,
        base.state.unfinished,
        outdated=bool(base.outdated),
        addresses=base.state.addresses,
        ready={*base.state.proven, *known_ready},
        changed_files=mounted_files.services_to_recreate(
            request, unused, jobs_in(request, completed)
        ),
    )
