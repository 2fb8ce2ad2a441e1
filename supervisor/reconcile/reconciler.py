"""The loop of observing, planning and acting that brings containers to a goal."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from readyup.supervisor.backend.runtime import Runtime
from readyup.supervisor.model.replica import Replica, Resource, RestartPolicy
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.planner.actions import (
    Create,
    Delete,
    EngineAction,
    Remove,
    SlotAction,
    Stop,
)
from readyup.supervisor.planner.cleanup.container_removal import awaits_proxies, plan_removals
from readyup.supervisor.planner.condition import SlotState, assess
from readyup.supervisor.planner.deploy.rollout import Plan, plan
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.observation import Observation, Refusal
from readyup.supervisor.reconcile.dispatcher import Dispatcher
from readyup.supervisor.reconcile.executor import Executor
from readyup.supervisor.reconcile.exit_tracker import ExitTracker
from readyup.supervisor.reconcile.observer import ProbedAs
from readyup.supervisor.reconcile.session import TICK, Session
from readyup.supervisor.util import clock
from readyup.supervisor.util.retry import UNAVAILABLE_TIMEOUT


class Reconciler:
    """Carries out the planner's actions on a runtime, for one session."""

    def __init__(self, session: Session, runtime: Runtime) -> None:
        self.session, self.runtime = session, runtime
        context = session.context
        self.executor = Executor(
            runtime,
            session.store,
            context.masker,
            self._report_dead,
            session.flush_log,
            context.warn,
            session.revisions,
            wake=session.observer.wake.set,
        )
        self.dispatcher = Dispatcher(session.observer, self.executor, self._handle_result)
        session.source = self.dispatcher
        self.on_result: Callable[[SlotAction, Exception | None], None] = lambda action, error: None
        # Since when each host has been unreachable.
        self._unreachable_since: dict[str, float] = {}
        self._delete_errors: dict[Resource, Exception] = {}

    def observe(self, probed_as: ProbedAs = lambda _: None, *, fresh: bool = False) -> Observation:
        return self._complete_observation(self.session.observe(probed_as, fresh=fresh))

    def observe_with_retry(
        self, probed_as: ProbedAs = lambda _: None, *, fresh: bool = False
    ) -> Observation:
        return self._complete_observation(self.session.observe_with_retry(probed_as, fresh=fresh))

    def act(self, actions: list[SlotAction], spec: Revision, seen: Observation) -> None:
        """Start the actions, except those for unreachable hosts."""
        actions = [it for it in actions if _host_of(it, spec) not in seen.unreachable_hosts]
        if actions:
            self.session.check_lock()
        self.dispatcher.dispatch(actions, spec, seen)

    def begin_phase(self) -> None:
        """Wait for the running actions, and forget which actions have failed."""
        self.dispatcher.wait_until_idle()
        self.dispatcher.clear_failures()

    def converge(
        self,
        goal: Goal,
        before_acting: Callable[[], None] = lambda: None,
        review: Callable[[Observation, Plan], Plan] = lambda seen, step: step,
    ) -> Plan:
        """Plan and act until the goal is reached or has failed.

        An interrupt ends this too, unless the goal is an undo. `review` sees each round's plan
        before it is carried out, and may change it.
        """
        session, wanted = self.session, set(goal.slots)

        def probed_as(replica: Replica) -> Service | None:
            probed = replica.place in wanted and goal.eligible(replica)
            return goal.spec.services[replica.service] if probed else None

        fresh, exits = False, ExitTracker(session.collector, session.context.warn)
        while True:
            seen = self._fail_unreachable(self.observe_with_retry(probed_as, fresh=fresh), goal)
            exits.update(goal.spec, _started_slots(goal, seen))
            step = review(seen, plan(goal, replace(seen, exits=exits.records), clock.monotonic()))
            exits.announce_retries(step.slots)
            session.report_slots(step.slots, goal.preexisting)
            if not goal.undoing and (step.failures or session.context.cancel.is_set()):
                return replace(step, done=False)
            if step.done and fresh:
                return step
            # An event may have been lost, so every container is inspected again before the goal
            # counts as reached.
            fresh = step.done
            if step.actions:
                before_acting()
                self.act(step.actions, goal.spec, seen)
            if seen.starting:
                # The engine is busy with a start, so this delays nothing.
                session.collector.load_rules()
            if not fresh:
                session.observer.wait(TICK)

    def remove(
        self,
        is_unwanted: Callable[[Replica], bool],
        policies: Mapping[str, RestartPolicy],
        short_grace: Collection[str] = (),
        *,
        drain: bool = False,
        only_proxied: bool = False,
    ) -> Observation:
        """Remove the unwanted containers and set restart policies. Return the last observation.

        With `drain`, replicas that have work are left to finish it. `only_proxied` limits that to
        the replicas behind a proxy.
        """
        self.begin_phase()
        session, fresh = self.session, False
        while True:
            seen = self._fail_unreachable(self.observe_with_retry(fresh=fresh))
            now = clock.monotonic() if drain else None
            keep = {replica.id for replica in seen.replicas if not is_unwanted(replica)}
            actions = plan_removals(
                seen,
                keep=keep,
                policies=policies,
                short_grace=short_grace,
                now=now,
                only_proxied=only_proxied,
            )
            is_waiting = now is not None and awaits_proxies(seen, keep, now)
            finished = not (actions or seen.busy or is_waiting)
            if finished and fresh:
                return seen
            fresh = finished
            session.progress.report_stopping(it.replica for it in actions if isinstance(it, Remove))
            self.act(actions, Revision(session.context.project), seen)
            if not fresh:
                session.observer.wait(TICK)

    def delete(self, actions: Sequence[Delete]) -> dict[Resource, Exception]:
        """Delete resources in parallel, and return the errors."""
        self._delete_errors, waiting = {}, list(actions)
        while waiting:
            self.session.check_lock()
            spec = Revision(self.session.context.project)
            waiting = self.dispatcher.dispatch(waiting, spec, Observation())
            self.dispatcher.wait_until_idle()
        return self._delete_errors

    def _complete_observation(self, seen: Observation) -> Observation:
        """Add the proxies' states and the busy replicas, and note when hosts became unreachable."""
        now, since = clock.monotonic(), self._unreachable_since
        self._unreachable_since = {host: since.get(host, now) for host in seen.unreachable_hosts}
        present = {replica.id for replica in seen.replicas}
        working = self.executor.drainer.busy_replicas(present, recent=self.dispatcher.retry_forever)
        proxies = self.executor.proxies.states(seen.readable_proxies)
        return replace(seen, working=working, proxies=proxies) if working or proxies else seen

    def _fail_unreachable(self, seen: Observation, goal: Goal | None = None) -> Observation:
        """Mark all actions on an unreachable host as refused.

        With a `goal`, this happens only once the host has been unreachable for
        `UNAVAILABLE_TIMEOUT`.
        """
        now = clock.monotonic()
        lost = {
            host: Refusal(seen.unreachable_hosts[host], since)
            for host, since in self._unreachable_since.items()
            if goal is None or now - since > UNAVAILABLE_TIMEOUT
        }
        if not lost:
            return seen
        refusals: dict[str | Slot, Refusal] = dict(seen.refusals)
        refusals |= {r.id: lost[r.host] for r in seen.replicas if r.host in lost}
        if goal:
            hosts = {slot: goal.spec.host_of(slot) for slot in goal.slots}
            refusals |= {slot: lost[host] for slot, host in hosts.items() if host in lost}
        return replace(seen, refusals=refusals)

    def _handle_result(self, action: EngineAction, error: Exception | None) -> None:
        if isinstance(action, Delete):
            if error:
                self._delete_errors[action.resource] = error
            return
        if error is None and isinstance(action, Stop | Remove):
            self.session.progress.report_stopped(action.replica, removed=isinstance(action, Remove))
        self.on_result(action, error)

    def _report_dead(self, spec: Revision, slot: SlotState) -> None:
        failure, context = self.session.collector.one(spec, slot), self.session.context
        summary = f"{failure.replica} had already failed: {failure.cause}"
        context.save_report("deploy", None, summary, [failure])
        context.warn(f"{summary}. `readyup why` shows its log.")


def _started_slots(goal: Goal, seen: Observation) -> Iterator[SlotState]:
    """Yield the state of each replica with a restart policy that this rollout has started."""
    for replica in seen.replicas:
        service = goal.spec.services.get(replica.service)
        if not (service and service.has_restart_policy and seen.starts.get(replica.id)):
            continue
        if replica.place not in seen.busy and goal.eligible(replica):
            condition = assess(goal.spec, replica, seen, clock.monotonic())
            yield SlotState(service, replica.place, replica, condition)


def _host_of(action: SlotAction, spec: Revision) -> str:
    return spec.host_of(action.slot) if isinstance(action, Create) else action.replica.host
