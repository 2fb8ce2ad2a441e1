"""Plans a deploy, or its undo, up to the moment when every wanted replica is ready.

It never removes a container. Old ones are at most stopped, so undoing is starting them again.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.actions import Action, Announce, Create, Start, runnable
from readyup.supervisor.planner.condition import Position, anchors_of, assess
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.old_replicas import stop_first
from readyup.supervisor.planner.rollout_progress import Standing


@dataclass(frozen=True)
class Plan:
    positions: list[Position]
    actions: list[Action]
    # The replicas to quote. Outside an undo, any failure ends the wait.
    failures: list[Position]
    done: bool


def plan(goal: Goal, seen: Observation, now: float) -> Plan:
    standing = Standing(goal, seen, now)
    failures = [p for p in standing.positions if p.condition.reason and p.slot not in seen.busy]
    if failures and not goal.undoing:
        return Plan(standing.positions, [], _to_quote(failures, standing), done=False)
    steps = _Steps(goal, seen, now, standing)
    actions = [action for own in standing.services.values() for action in steps.advance(own)]
    done = standing.all_ready and not actions and not seen.busy
    return Plan(standing.positions, runnable(actions, seen.busy), failures, done)


def _to_quote(failed: list[Position], standing: Standing) -> list[Position]:
    if terminal := [p for p in failed if p.condition.reason != "timeout"]:
        return terminal
    # After a timeout, any replica that is not ready may be the one that holds the others up.
    return failed + [
        replace(p, condition=replace(p.condition, reason="timeout"))
        for p in standing.positions
        if p.replica and p.replica.running and not standing.unstarted(p)
        if not p.condition.good and not p.condition.reason
    ]


class _Steps:
    """Takes each slot through create, start and hand-over."""

    def __init__(self, goal: Goal, seen: Observation, now: float, standing: Standing) -> None:
        self.goal, self.seen, self.now = goal, seen, now
        self.standing, self.outgoing = standing, standing.outgoing

    def advance(self, positions: list[Position]) -> Iterator[Action]:
        service, standing = positions[0].service, self.standing
        unfinished = [p.slot for p in positions if not self._finished(p)]
        turn = set(unfinished[: service.parallelism or None])
        for position in positions:
            replica = position.replica
            if standing.unstarted(position):
                if replica is None:
                    yield from self._create(position)
                elif position.slot in turn or not self._displaces(position):
                    yield from self._start(position, replica)
            elif replica and position.condition.good:
                yield from self._hand_over(position, replica, positions)
        # A dependent that remembers addresses starts only once the old ones are gone.
        old = self.outgoing.of(service.name)
        replaced = old and all(map(standing.serving, positions))
        if replaced and any(dependency.restart for dependency in standing.waiting_on(service)):
            yield from self.outgoing.retirements(old)

    def _finished(self, position: Position) -> bool:
        """Whether it has had its turn in a rolling update. In an undo, a failed one has."""
        alone = not self.outgoing.at(position.slot)
        return self.standing.serving(position) and (alone or not position.condition.good)

    def _displaces(self, position: Position) -> bool:
        """Whether the slot had a replica before, and so takes its turn in a rolling update."""
        return any(r.id in self.goal.inherited for r in self.seen.at(position.slot))

    def _create(self, position: Position) -> Iterator[Action]:
        anchors = self._anchors(position.service)
        if anchors is not None and self.standing.store_allows(position.service):
            yield Create(position.slot, anchors, self._found_dead(position))

    def _anchors(self, service: Service) -> dict[str, str] | None:
        if not service.anchors:
            return {}
        spared = {r.place: r for r in self.seen.replicas if r.id in self.goal.protected}
        filled = {p.slot: p.replica for p in self.standing.positions if p.replica}
        return anchors_of(service, spared | filled)

    def _found_dead(self, position: Position) -> Position | None:
        for replica in filter(self.goal.eligible, self.seen.at(position.slot)):
            condition = assess(self.goal.spec, replica, self.seen, self.now)
            if condition.reason:
                return replace(position, replica=replica, condition=condition)
        return None

    def _start(self, position: Position, replica: Replica) -> Iterator[Action]:
        spec, service = self.goal.spec, position.service
        if self.standing.waits_for(position) or not self.standing.store_allows(service):
            return
        if rivals := self.outgoing.rivals(position):
            yield from self.outgoing.stops(rivals)
            return
        # While an old version serves, clients must not be sent to a new one that is unproven.
        old = any(r.running and not spec.wants(r) for r in self.outgoing.of(service.name))
        yield Start(replica, announced=not old or bool(stop_first(spec, service)))

    def _hand_over(
        self, position: Position, replica: Replica, fellows: list[Position]
    ) -> Iterator[Action]:
        """Announce it as late as can be, so that clients of a failed update never met it."""
        service, standing = position.service, self.standing
        if standing.serving(position):
            if service.parallelism:
                yield from self.outgoing.retirements(self.outgoing.at(position.slot))
            return
        awaited = all(map(standing.settled, fellows)) and standing.waiting_on(service)
        if standing.all_ready or service.parallelism or awaited:
            yield Announce(replica)
