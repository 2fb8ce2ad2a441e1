"""Waits for containers that are there already. It starts, stops and removes nothing."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.errors import ConfigError, DeployError, Interrupted, UnavailableError
from readyup.supervisor.events import Verdict
from readyup.supervisor.failures.collect import Inquest, summarize
from readyup.supervisor.model.labels import spec_from_labels
from readyup.supervisor.model.replica import NO_RESTART, Replica
from readyup.supervisor.model.spec import Service, Spec
from readyup.supervisor.operations.requests import remembered, require_services
from readyup.supervisor.operations.status import on_record, wanted_by
from readyup.supervisor.planner.condition import Condition, Position, assess
from readyup.supervisor.planner.heal import fill, left_alone
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.reconcile.dispatcher import PATIENCE
from readyup.supervisor.reconcile.observer import Judge, Observer
from readyup.supervisor.reconcile.session import TICK, Context, Session
from readyup.supervisor.state import lock
from readyup.supervisor.util import clock
from readyup.supervisor.util.masking import Masker

# However short the timeout, a probe gets this long for its first answer.
_FIRST_ANSWER = 5.0
_GONE = Condition("failed", "launch", detail="its container was removed, and its log with it")


def wait_for_containers(
    containers: Containers,
    spec: Spec,
    replicas: Sequence[Replica],
    labels: Mapping[str, str],
    cancel: threading.Event,
) -> list[Position]:
    """Wait for containers that others started. Each names its service in `spec`, and its slot."""
    places = {replica.id: replica for replica in replicas}

    def adapt(replica: Replica) -> Replica:
        known = places[replica.id]
        return replace(replica, service=known.service, slot=known.slot)

    with closing(Observer(containers, labels, only=places, adapt=adapt)) as observer:
        observer.subscribe()
        inquest = Inquest(containers, observer.store, Masker())
        inquest.masker.learn_spec(spec)
        for replica in replicas:
            inquest.masker.learn_variables(replica.environment)
        runs = _Runs(_untimed(spec), replicas, observer.exits)
        wait = Wait(observer, inquest, spec, cancel, runs.ended_at)
        return wait.run(runs.survey, lambda replica: spec.services[replica.service])


def wait_for_project(context: Context, services: Collection[str], timeout: float | None) -> None:
    """Wait for a project's replicas. A terminal one ends the wait, unless a daemon will heal it."""
    state, recorded = on_record(context)
    daemon = context.ledger.shelf.latch(lock.DAEMON)
    with Session(replace(context, tail=False)) as session:
        seen = session.observe()
        spec = recorded or spec_from_labels(context.project, seen.replicas)
        if not spec.services:
            raise ConfigError(f"{context.project} has no containers to wait for; deploy it first.")
        require_services(context.project, services, spec.services)
        session.observer.proven, completed = remembered(context.ledger, state, recorded, spec, seen)
        untimed = _untimed(spec)

        def survey(seen: Observation, now: float) -> list[Position]:
            positions = fill(untimed, completed, seen, now)
            chosen = [p for p in positions if not services or p.slot.service in services]
            return [_filled_or_gone(p, spec, seen) for p in chosen]

        def final(position: Position) -> bool:
            return left_alone(position) or daemon.holder() is None

        timed = replace(spec, timeout=timeout)
        wait = Wait(session.observer, session.inquest, timed, context.cancel, final=final)
        wait.run(survey, wanted_by(spec))


def _filled_or_gone(position: Position, spec: Spec, seen: Observation) -> Position:
    if position.replica or position.condition.good:
        return position
    silence = seen.silent.get(spec.host_of(position.slot) or "")
    return replace(position, condition=Condition("unknown", detail=silence) if silence else _GONE)


def _untimed(spec: Spec) -> Spec:
    """A deploy counts from a replica's start. These waits count from their own."""
    return replace(spec, timeout=math.inf)


@dataclass
class Wait:
    observer: Observer
    inquest: Inquest
    spec: Spec
    cancel: threading.Event
    # By container: the engine's time at which the failed run ended, if another has begun since.
    ended_at: Mapping[str, float] = field(default_factory=dict)
    # Whether a terminal replica stays so.
    final: Callable[[Position], bool] = lambda position: True

    def run(
        self, survey: Callable[[Observation, float], list[Position]], judge: Judge
    ) -> list[Position]:
        began, fresh = clock.monotonic(), False
        while not self.cancel.is_set():
            seen, now = self._look(judge, fresh), clock.monotonic()
            positions = survey(seen, now)
            waiting = [p for p in positions if not p.condition.good]
            if not waiting and fresh:
                return positions
            if terminal := [p for p in waiting if p.condition.reason and self.final(p)]:
                raise self._failed(terminal, positions)
            if any(self._overdue(position, now - began) for position in waiting):
                raise self._failed([_timed_out(position) for position in waiting], positions)
            # Ready is said only after a look at everything, since an event may have been lost.
            fresh = not waiting
            if waiting:
                self.observer.wait(TICK)
        raise Interrupted("Interrupted while waiting. Nothing was touched.")

    def _look(self, judge: Judge, fresh: bool) -> Observation:
        deadline = clock.monotonic() + PATIENCE
        while True:
            try:
                seen = self.observer.observe(judge, fresh=fresh)
                return replace(seen, silent=self.inquest.containers.silent())
            except UnavailableError:
                if clock.monotonic() > deadline or self.cancel.wait(5 * TICK):
                    raise

    def _overdue(self, position: Position, waited: float) -> bool:
        running = position.replica and position.replica.running
        untried = running and position.service.probes and not position.condition.evidence
        return waited > max(self.spec.timeout_for(position.service), _FIRST_ANSWER * bool(untried))

    def _failed(self, failed: list[Position], positions: list[Position]) -> DeployError:
        failures = [
            self.inquest.one(
                self.spec, p, until=self.ended_at.get(p.replica.id, 0) if p.replica else 0
            )
            for p in failed
        ]
        return DeployError(Verdict(False, None, failures, summary=summarize(failures, positions)))


def _timed_out(position: Position) -> Position:
    condition = replace(position.condition, state="failed")
    return replace(position, condition=replace(condition, reason=condition.reason or "timeout"))


class _Runs:
    """Holds each container to the run that the wait met, since the engine may restart it."""

    def __init__(self, spec: Spec, replicas: Sequence[Replica], exits: Mapping[str, int]) -> None:
        self._spec, self._exits = spec, exits
        rank = {service.name: index for index, service in enumerate(spec.ordered)}
        ordered = sorted(replicas, key=lambda replica: (rank[replica.service], replica.slot))
        self._known = {replica.id: replica for replica in ordered}
        # Runs that began before a dependency was ready. Their restart policy may get them through.
        self._excused: set[tuple[str, str]] = set()
        self.ended_at: dict[str, float] = {}

    def survey(self, seen: Observation, now: float) -> list[Position]:
        present = {replica.id: replica for replica in seen.replicas}
        positions: list[Position] = []
        for known in list(self._known.values()):
            service, replica = self._spec.services[known.service], present.get(known.id)
            if replica is None:
                gone = replace(known, state="removed")
                positions.append(Position(service, known.place, gone, _GONE))
                continue
            needs = {dependency.service for dependency in service.dependencies}
            early = any(p.slot.service in needs and not p.condition.good for p in positions)
            if early and replica.policy != NO_RESTART:
                self._excused |= {(replica.id, replica.run), (known.id, known.run)}
            positions.append(self._position(service, known, replica, seen, now))
        return positions

    def _position(
        self, service: Service, known: Replica, replica: Replica, seen: Observation, now: float
    ) -> Position:
        overtaken = replica.running and known.run not in ("", replica.run)
        if overtaken and (known.id, known.run) not in self._excused:
            self.ended_at[replica.id] = replica.since
            ended = replace(replica, state="exited", exit_code=self._exits.get(replica.id))
            return Position(service, replica.place, ended, Condition("failed", "exited"))
        self._known[replica.id] = replica
        if replica.state == "restarting" and (replica.id, replica.run) in self._excused:
            condition = Condition("starting", detail=f"it exited with code {replica.exit_code}")
        elif replica.state == "created" and replica.error:
            condition = Condition("failed", "launch", detail=replica.error)
        else:
            condition = assess(self._spec, replica, seen, now)
        return Position(service, replica.place, replica, condition)
