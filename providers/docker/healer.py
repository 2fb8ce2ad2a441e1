"""The healer of the local, SSH and EC2 backends, which replaces failed containers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from readyup.providers.docker.daemon.own_host import OwnHostPlanner
from readyup.providers.docker.rollout import DockerRollout
from readyup.providers.docker.runtime import restart_policies
from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.healer import HealerOptions, HealPass
from readyup.supervisor.backend.runtime import Runtime
from readyup.supervisor.daemon.base_healer import BaseHealer
from readyup.supervisor.daemon.failure_reporter import FailureReporter
from readyup.supervisor.daemon.traffic_totals import TrafficTotals
from readyup.supervisor.events import Failure, Note, Refilled
from readyup.supervisor.model.domains import domains_of
from readyup.supervisor.model.intent import StopIntent
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.secrets import secrets_of
from readyup.supervisor.model.spec import Slot
from readyup.supervisor.operations.checks.compose_project import compose_containers
from readyup.supervisor.planner.actions import Create, Remove, SlotAction, Start
from readyup.supervisor.planner.data import compose_conflicts
from readyup.supervisor.planner.deploy.addresses import addresses_of
from readyup.supervisor.planner.goal import present_sizes
from readyup.supervisor.planner.healing.backoff import RestartState
from readyup.supervisor.planner.healing.heal import HealInput
from readyup.supervisor.planner.healing.heal_in_place import AbandonedDeploy, heal_in_place
from readyup.supervisor.planner.healing.slot_failures import UnreportedFailure
from readyup.supervisor.planner.healing.unresponsive import still_justified
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.reconcile.reconciler import Reconciler
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.util import clock
from readyup.supervisor.util.text import listed

if TYPE_CHECKING:
    from readyup.providers.docker.domains.keeper import DomainKeeper

# How long a stopping daemon waits for the actions that it has begun.
_STOP_TIMEOUT = 5.0
# How often the proxies' routes and counters are read.
_PROXY_INTERVAL = 3.0


class DockerHealer(BaseHealer):
    """Implements `Healer` with `planner/healing/heal.py` and the reconciler."""

    poll_interval = 0.0

    def __init__(self, runtime: Runtime, context: Context, options: HealerOptions) -> None:
        super().__init__(Session(context, options.lock), options, lambda it: runtime.inspect(it.id))
        self._reconciler = Reconciler(self.session, runtime)
        self._reconciler.on_result = self._report_action
        self._reconciler.executor.recreates_resources = (
            self._reconciler.dispatcher.retry_forever
        ) = True
        self._reconciler.executor.proxies.interval = _PROXY_INTERVAL
        self._reporter = FailureReporter(self.session, runtime)
        self._traffic = TrafficTotals()
        self._input = HealInput(Revision(context.project))
        self._is_healing = False
        self._state, self._compose_warning = LedgerState(), ""
        self._options = options
        # None until a revision has domains.
        self._domains: DomainKeeper | None = None
        self._own_host = OwnHostPlanner(options.only_host, self.wake) if options.only_host else None

    def close(self) -> None:
        if self._domains:
            self._domains.close()
        if self._own_host:
            self._own_host.close()
        self._reconciler.dispatcher.abandon(_STOP_TIMEOUT)
        self._reconciler.executor.proxies.close()
        super().close()

    def reset(self) -> None:
        if self._domains:
            self._domains.stop()
        self._is_healing = False
        self._reconciler.executor.proxies.clear()
        super().reset()

    def start(self, state: LedgerState, spec: Revision) -> Mapping[str, int]:
        seen = self.load_revision(state, spec)
        self._state = state
        self._reconciler.executor.origin = state.origin_labels()
        self._input = HealInput(
            spec,
            restart_policies(spec),
            backoff=self.backoff,
            addresses=state.addresses,
            stopped=state.stopped,
            stop=state.intent if isinstance(state.intent, StopIntent) else None,
        )
        self._is_healing = True
        # Only an installed daemon heals beside an unfinished deploy.
        deploy = None
        if intent := state.unfinished:
            deploy = AbandonedDeploy(intent, self.context.ledger.revision(intent.revision))
            self.context.masker.learn(secrets_of(deploy.spec))
        if self._own_host:
            self._own_host.start(spec, self.completed, deploy)
        # A repair would give up the domains that only the deploy has.
        if domains_of(spec) and domains_of(spec) == domains_of(deploy.spec if deploy else spec):
            self._keep_domains(spec)
        return present_sizes(spec, seen.replicas)

    def _keep_domains(self, spec: Revision) -> None:
        from readyup.providers.docker.domains.keeper import DomainKeeper

        if self._domains is None:
            runtime = self._reconciler.runtime
            self._domains = DomainKeeper(runtime, self.context, self._options, self.wake)
        self._domains.start(spec, self._input.stopped.services)

    def plan(self, restarts: Mapping[Slot, RestartState], sizes: Mapping[str, int]) -> HealPass:
        self.begin_pass()
        seen = self._reconciler.observe(self._input.spec.wanted_as)
        now, watch = clock.monotonic(), self.current_watch()
        heal_input = replace(
            self._input, completed=self.completed, restarts=restarts, sizes=sizes, watch=watch
        )
        planner = self._own_host.heal if self._own_host else heal_in_place
        plan = planner(heal_input, replace(seen, busy=seen.busy | self._reporter.busy), now)
        self.watch = plan.review.watch
        addresses = {**self._input.addresses, **addresses_of(plan.slots)}
        self._input = replace(self._input, runs=plan.runs, addresses=addresses)
        proven = self.record_slots(seen, plan.slots)
        failures, actions = plan.unreported_failures, self._reconciler.dispatcher.due(plan.actions)
        has_work = actions or (self._domains and self._domains.wants_repair)
        return HealPass(
            seen.replicas,
            seen.replicas,
            plan.slots,
            plan.recovered,
            proven,
            self.completed,
            partial(self._report_failures, failures) if failures else None,
            partial(self._apply, actions, seen, now) if has_work else None,
            plan.review.holds,
            plan.review.ready_again,
            self._traffic.update(seen),
        )

    def reported(self) -> Iterator[tuple[UnreportedFailure, Failure]]:
        return self._reporter.finished_reports()

    def is_idle(self) -> bool:
        self._reconciler.dispatcher.collect()
        return self._reconciler.dispatcher.idle and (not self._domains or self._domains.is_idle)

    @contextmanager
    def recovery(self) -> Iterator[DockerRollout]:
        dispatcher, executor = self._reconciler.dispatcher, self._reconciler.executor
        origin = executor.origin
        self.session.observer.mark_stale(None)
        executor.proxies.clear()
        # A recovery gives up as a command would, so that it does not hold the lock for ever.
        dispatcher.retry_forever = False
        try:
            yield DockerRollout(self._reconciler, is_daemon=True)
        finally:
            dispatcher.clear_failures()
            dispatcher.retry_forever, executor.origin = True, origin

    def _report_failures(self, failures: list[UnreportedFailure]) -> None:
        for failure in failures:
            self._reporter.start_report(self._input.spec, self.revision, failure)

    def _apply(self, actions: list[SlotAction], seen: Observation, planned_at: float) -> bool:
        # A replica may have been stopped by a deploy that uses another ledger. Such a deploy
        # creates containers, so nothing is done until every container has been observed.
        present = self.context.containers.find({PROJECT_LABEL: self.context.project})
        missed = set(present) - {replica.id for replica in (*seen.replicas, *seen.one_offs)}
        for container in missed:
            self.session.observer.mark_stale(container)
        self.session.check_lock()
        if missed or self.has_stalled():
            return False
        actions = still_justified(actions, seen, clock.monotonic() - planned_at)
        self._reconciler.act(self._without_compose_services(actions), self._input.spec, seen)
        if self._domains:
            self._domains.repair()
        return True

    def _without_compose_services(self, actions: list[SlotAction]) -> list[SlotAction]:
        """Leave out the actions on services that Compose has containers for, and say so once."""
        if not any(isinstance(it, Create | Start) for it in actions):
            return actions
        containers = compose_containers(self.context)
        found = compose_conflicts.conflicts(self._input.spec, self._state, containers)
        taken = {it.compose_service for it in found} & {it.slot.service for it in actions}
        why = compose_conflicts.describe(found) if taken else ""
        if why and why != self._compose_warning:
            self.context.warn(f"Not starting {listed(sorted(taken))}. {why}")
        self._compose_warning = why
        return [it for it in actions if it.slot.service not in taken]

    def _report_action(self, action: SlotAction, error: Exception | None) -> None:
        if error is not None:
            where = f"slot {action.slot.number} of {action.slot.service or 'no service'}"
            self.context.warn(f"An action on {where} failed: {error}")
        elif not (self._is_healing and self._reconciler.dispatcher.retry_forever):
            return
        elif isinstance(action, Create):
            self.context.emit(Refilled(*action.slot))
        elif isinstance(action, Remove) and action.replica.draining:
            self.context.emit(Note(f"Removed {action.replica.name}, which was draining."))
        elif isinstance(action, Remove) and self._input.spec.wanted_as(action.replica) is None:
            self.context.warn(
                f"Removed {action.replica.name}, which is not part of the current revision."
            )
