"""How far each slot of a rollout has come, and what it waits for.

A slot is `unstarted` until its replica's run begins, `settled` once that run is ready, and
`serving` once the service's name leads to it.
"""

from __future__ import annotations

from dataclasses import replace

from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import STORE, Dependency, Service, Slot
from readyup.supervisor.planner.condition import Condition, Position
from readyup.supervisor.planner.goal import Goal, survey
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.old_replicas import Outgoing


class Standing:
    def __init__(self, goal: Goal, seen: Observation, now: float) -> None:
        self._goal, self._seen = goal, seen
        surveyed = survey(goal, seen, now)
        self.outgoing = Outgoing(goal, seen, surveyed, now)
        self._rank = {slot.service: index for index, slot in enumerate(goal.slots)}
        # Slots whose replica has failed and gets another run.
        self._retrying: set[Slot] = set()
        # Filled in dependency order, since a slot is judged by those that it depends on.
        self.services: dict[str, list[Position]] = {}
        for position in surveyed:
            self.services.setdefault(position.slot.service, []).append(self._revised(position))
        self.positions = [p for positions in self.services.values() for p in positions]
        self.all_ready = all(map(self.settled, self.positions))

    def unstarted(self, position: Position) -> bool:
        if position.replica is None:
            return not self.settled(position)
        owed = self._goal.owes_start(position.replica, self._seen)
        return (owed or position.slot in self._retrying) and not self.settled(position)

    def settled(self, position: Position) -> bool:
        """An undo goes on past a failure, so there a failed slot holds nothing up."""
        return position.condition.good or (self._goal.undoing and bool(position.condition.reason))

    def serving(self, position: Position) -> bool:
        replica = position.replica
        # With no revision on record, nothing says which names it should have.
        hidden = replica and replica.running and not replica.announced and position.service.image.id
        return self.settled(position) and not (hidden and position.condition.good)

    def store_allows(self, service: Service) -> bool:
        """No replica is launched until the store can confirm that its old keys are gone."""
        return service.name == STORE or all(map(self.settled, self.services.get(STORE, [])))

    def waits_for(self, position: Position) -> list[str]:
        """The dependencies that keep its replica from starting."""
        # What exited for want of a dependency would only exit again before that is ready.
        patient = position.slot in self._retrying and _restarts(position.service)
        return [d.service for d in self._needs(position.service) if not self._met(d, patient)]

    def waiting_on(self, service: Service) -> list[Dependency]:
        """How the dependents that have yet to start depend on it."""
        return [
            dependency
            for positions in self.services.values()
            for dependency in positions[0].service.dependencies
            if dependency.service == service.name and any(map(self.unstarted, positions))
        ]

    def _needs(self, service: Service) -> list[Dependency]:
        # Only those that come earlier in the order, so that even a cycle cannot stall a rollout.
        own = self._rank[service.name]
        return [d for d in service.dependencies if self._rank.get(d.service, own) < own]

    def _met(self, dependency: Dependency, patient: bool) -> bool:
        # A dependent that remembers addresses must not learn one that is about to go.
        if dependency.restart and self.outgoing.of(dependency.service):
            return False
        lenient = dependency.condition == "service_started" and not patient
        positions = self.services[dependency.service]
        return all(self.serving(p) or (lenient and self._reachable(p)) for p in positions)

    def _reachable(self, position: Position) -> bool:
        replica = position.replica
        running = replica is not None and replica.running and replica.announced
        return running and not self.unstarted(position)

    def _revised(self, position: Position) -> Position:
        """Apply what a rollout adds to a replica's own condition."""
        condition = position.condition
        if not condition.reason and (refusal := self.outgoing.refusal(position)):
            detail = f"its predecessor could not be stopped: {refusal.message}"
            condition = Condition("failed", "launch", detail=detail)
        elif position.replica and self._may_retry(position, position.replica):
            self._retrying.add(position.slot)
            condition = Condition("starting", detail=f"{condition.detail}; it gets another try")
        elif condition.overdue:
            condition = replace(condition, state="failed", reason="timeout")
        elif not condition.reason and self.unstarted(position):
            awaited = ", ".join(self.waits_for(position))
            detail = f"waiting for {awaited}" if awaited else condition.detail
            condition = replace(condition, detail=detail)
        return replace(position, condition=condition)

    def _may_retry(self, position: Position, replica: Replica) -> bool:
        service, condition = position.service, position.condition
        starts = self._seen.starts.get(replica.id, 0)
        if condition.reason in (None, "launch", "timeout"):
            return False
        if max(starts, 1) <= service.start_retries:
            return True
        was_ready = condition.evidence is not None and condition.evidence.ready_at is not None
        if not starts or replica.running or was_ready or not _restarts(service):
            return False
        needed = (p for d in self._needs(service) for p in self.services[d.service])
        return any(self._came_later(dependency, replica) for dependency in needed)

    def _came_later(self, dependency: Position, replica: Replica) -> bool:
        """Whether the dependency was not ready yet when the replica's run began."""
        if not self.settled(dependency):
            return True
        # One that served before this command was ready all along, whenever we first probed it.
        new = dependency.replica and self._seen.starts.get(dependency.replica.id)
        evidence = dependency.condition.evidence
        return bool(new and evidence and (evidence.ready_at or 0) > replica.started)


def _restarts(service: Service) -> bool:
    return service.restart not in (None, "no")
