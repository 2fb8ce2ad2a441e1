"""Waits for existing containers to become ready. It starts, stops and removes nothing."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.errors import (
    NOTHING_TOUCHED,
    ConfigError,
    DeployError,
    Interrupted,
    UnavailableError,
)
from readyup.supervisor.events import Verdict
from readyup.supervisor.failures.collect import FailureCollector, summarize
from readyup.supervisor.model.labels import spec_from_labels
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import NO_RESTART, Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.secrets import secrets_of
from readyup.supervisor.model.spec import Service
from readyup.supervisor.model.system import without_system
from readyup.supervisor.operations.checks.probe_functions import require_functions
from readyup.supervisor.operations.checks.service_names import require_services
from readyup.supervisor.operations.status import read_ledger
from readyup.supervisor.planner.condition import Condition, SlotState, assess
from readyup.supervisor.planner.healing.current_slots import stays_failed
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.reconcile.observer import Observer, ProbedAs
from readyup.supervisor.reconcile.session import TICK, Session
from readyup.supervisor.state import lock
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.retry import UNAVAILABLE_TIMEOUT, retry
from readyup.supervisor.util.text import listed

# However short the timeout is, a probe gets this long for its first result.
_FIRST_PROBE_TIMEOUT = 5.0
# How often a wait looks whether its services have been stopped meanwhile.
_LEDGER_INTERVAL = 2.0
_REMOVED = Condition("failed", "launch", detail="its container was removed, along with its log")


def wait_for_containers(
    containers: Containers,
    spec: Revision,
    replicas: Sequence[Replica],
    labels: Mapping[str, str],
    cancel: threading.Event,
) -> list[SlotState]:
    """Wait for containers that readyup did not start.

    Each of `replicas` gives its container's slot, and the name of its service in `spec`.
    """
    by_id = {replica.id: replica for replica in replicas}

    def adapt(replica: Replica) -> Replica:
        known = by_id[replica.id]
        return replace(replica, service=known.service, slot=known.slot)

    with closing(Observer(containers, labels, only=by_id, adapt=adapt)) as observer:
        observer.subscribe()
        collector = FailureCollector(containers, observer.store, Masker())
        collector.masker.learn(secrets_of(spec))
        for replica in replicas:
            collector.masker.learn_variables(replica.environment)
        runs = _RunTracker(_without_timeouts(spec), replicas, observer.exits)
        waiter = _Waiter(observer, collector, spec, cancel, runs.ended_at)
        return waiter.run(runs.assess_slots, lambda replica: spec.services[replica.service])


def wait_for_project(
    backend: Backend, context: Context, services: Collection[str], timeout: float | None
) -> None:
    """Wait for a project's replicas. A failed one ends the wait, unless something will heal it."""
    state, recorded = read_ledger(context)
    daemon, self_healing = context.ledger.storage.lock(lock.DAEMON), backend.is_self_healing
    with Session(replace(context, tail=False)) as session:
        seen = session.observe()
        spec = recorded or spec_from_labels(context.project, seen.replicas)
        if not spec.services:
            raise ConfigError(f"{context.project} has no containers to wait for; deploy it first.")
        require_services(context.project, services, spec.services)
        completed = session.load_known_ready(state, recorded, spec, seen)
        awaited = services or spec.services.keys() - spec.optional
        require_functions(context, spec, awaited)
        _refuse_stopped(state, awaited)
        readiness = backend.readiness(_without_timeouts(spec), completed)
        next_read = clock.monotonic() + _LEDGER_INTERVAL

        def assess_slots(seen: Observation, now: float) -> list[SlotState]:
            nonlocal next_read
            if now > next_read:
                next_read = now + _LEDGER_INTERVAL
                with ignoring(UnavailableError):
                    _refuse_stopped(context.ledger.load(), awaited)
            slots = readiness.slots(seen, now)
            chosen = [it for it in slots if it.slot.service in awaited]
            return chosen if self_healing else [_mark_if_missing(it, spec, seen) for it in chosen]

        def is_final(slot: SlotState) -> bool:
            return stays_failed(
                slot, lambda: daemon.holder() is not None, self_healing=self_healing
            )

        timed = replace(spec, timeout=timeout)
        waiter = _Waiter(
            session.observer, session.collector, timed, context.cancel, is_final=is_final
        )
        waiter.run(assess_slots, readiness.probed_as)


def _refuse_stopped(state: LedgerState, awaited: Collection[str]) -> None:
    """Raise if an awaited service is stopped, unless a command may be starting it."""
    names = sorted(name for name in awaited if name in state.stopped)
    if names and not state.unfinished:
        names = sorted(without_system(names)) or names
        summary = f"{listed(names)} {'are' if names[1:] else 'is'} stopped, until `readyup start`"
        raise DeployError(Verdict(False, summary=summary, stopped=state.stopped_names))


def _mark_if_missing(slot_state: SlotState, spec: Revision, seen: Observation) -> SlotState:
    """Mark an empty slot as failed, or as unknown if its host is unreachable."""
    if slot_state.replica or slot_state.condition.good:
        return slot_state
    unreachable = seen.unreachable_hosts.get(spec.host_of(slot_state.slot) or "")
    return replace(
        slot_state, condition=Condition("unknown", detail=unreachable) if unreachable else _REMOVED
    )


def _without_timeouts(spec: Revision) -> Revision:
    """Remove the readiness timeouts, which count from a replica's start.

    `_Waiter` applies them itself, counting from the start of the wait.
    """
    return replace(spec, timeout=math.inf)


@dataclass
class _Waiter:
    """Observes slots until all are ready, or one has failed or timed out."""

    observer: Observer
    collector: FailureCollector
    spec: Revision
    cancel: threading.Event
    # By container: the engine's time at which the failed run ended, if another has begun since.
    ended_at: Mapping[str, float] = field(default_factory=dict)
    # Returns whether a failed replica will stay failed.
    is_final: Callable[[SlotState], bool] = lambda slot_state: True

    def run(
        self, assess_slots: Callable[[Observation, float], list[SlotState]], probed_as: ProbedAs
    ) -> list[SlotState]:
        began, fresh = clock.monotonic(), False
        while not self.cancel.is_set():
            seen, now = self._observe(probed_as, fresh), clock.monotonic()
            slots = assess_slots(seen, now)
            waiting = [it for it in slots if not it.condition.good]
            if not waiting and fresh:
                return slots
            if terminal := [it for it in waiting if it.condition.reason and self.is_final(it)]:
                raise self._build_error(terminal, slots)
            if any(self._is_overdue(slot_state, now - began) for slot_state in waiting):
                raise self._build_error(
                    [_mark_timed_out(slot_state) for slot_state in waiting], slots
                )
            # An event may have been lost, so every container is inspected again before the wait
            # succeeds.
            fresh = not waiting
            if waiting:
                self.observer.wait(TICK)
        raise Interrupted(f"Interrupted while waiting. {NOTHING_TOUCHED}")

    def _observe(self, probed_as: ProbedAs, fresh: bool) -> Observation:
        def observe() -> Observation:
            seen = self.observer.observe(probed_as, fresh=fresh)
            return replace(seen, unreachable_hosts=self.collector.containers.unreachable_hosts())

        timeout, cancel = UNAVAILABLE_TIMEOUT, self.cancel
        return retry(observe, on=UnavailableError, timeout=timeout, pause=5 * TICK, cancel=cancel)

    def _is_overdue(self, slot_state: SlotState, waited: float) -> bool:
        running = slot_state.replica and slot_state.replica.running
        awaits_first_result = (
            running and slot_state.service.probes and not slot_state.condition.evidence
        )
        return waited > max(
            self.spec.timeout_for(slot_state.service),
            _FIRST_PROBE_TIMEOUT if awaits_first_result else 0,
        )

    def _build_error(self, failed: list[SlotState], slots: list[SlotState]) -> DeployError:
        failures = [
            self.collector.one(
                self.spec, it, until=self.ended_at.get(it.replica.id, 0) if it.replica else 0
            )
            for it in failed
        ]
        return DeployError(Verdict(False, None, failures, summary=summarize(failures, slots)))


def _mark_timed_out(slot_state: SlotState) -> SlotState:
    condition = replace(slot_state.condition, state="failed")
    return replace(slot_state, condition=replace(condition, reason=condition.reason or "timeout"))


class _RunTracker:
    """Tracks the run that each container had when the wait began.

    If the engine restarts a container, that run counts as failed, even if its exit was not seen.
    """

    def __init__(
        self, spec: Revision, replicas: Sequence[Replica], exits: Mapping[str, int]
    ) -> None:
        self._spec, self._exits = spec, exits
        rank = {service.name: index for index, service in enumerate(spec.ordered)}
        ordered = sorted(replicas, key=lambda replica: (rank[replica.service], replica.slot))
        self._known = {replica.id: replica for replica in ordered}
        # Runs that began before a dependency was ready. Their exit is not a failure, because the
        # restart policy may still get the container ready.
        self._may_restart: set[tuple[str, str]] = set()
        self.ended_at: dict[str, float] = {}

    def assess_slots(self, seen: Observation, now: float) -> list[SlotState]:
        present = {replica.id: replica for replica in seen.replicas}
        slots: list[SlotState] = []
        for known in list(self._known.values()):
            service, replica = self._spec.services[known.service], present.get(known.id)
            if replica is None:
                gone = replace(known, state="removed")
                slots.append(SlotState(service, known.place, gone, _REMOVED))
                continue
            needs = {dependency.service for dependency in service.dependencies}
            is_early = any(it.slot.service in needs and not it.condition.good for it in slots)
            if is_early and replica.policy != NO_RESTART:
                self._may_restart |= {(replica.id, replica.run), (known.id, known.run)}
            slots.append(self._assess_replica(service, known, replica, seen, now))
        return slots

    def _assess_replica(
        self, service: Service, known: Replica, replica: Replica, seen: Observation, now: float
    ) -> SlotState:
        was_restarted = replica.running and known.run not in ("", replica.run)
        if was_restarted and (known.id, known.run) not in self._may_restart:
            self.ended_at[replica.id] = replica.since
            ended = replace(replica, state="exited", exit_code=self._exits.get(replica.id))
            return SlotState(service, replica.place, ended, Condition("failed", "exited"))
        self._known[replica.id] = replica
        if replica.state == "restarting" and (replica.id, replica.run) in self._may_restart:
            condition = Condition("starting", detail=f"it exited with code {replica.exit_code}")
        elif replica.state == "created" and replica.error:
            condition = Condition("failed", "launch", detail=replica.error)
        else:
            condition = assess(self._spec, replica, seen, now)
        return SlotState(service, replica.place, replica, condition)
