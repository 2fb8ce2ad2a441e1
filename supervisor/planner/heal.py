"""Plans the daemon's work: a terminal replica is reported, then replaced after a back-off."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from readyup.supervisor.model.replica import NO_RESTART, Policy, Replica
from readyup.supervisor.model.spec import STORE, Service, Slot, Spec
from readyup.supervisor.planner.actions import (
    Action,
    Create,
    Remove,
    SetPolicy,
    Start,
    Stop,
    runnable,
)
from readyup.supervisor.planner.backoff import LOOP, Backoff, Streak
from readyup.supervisor.planner.condition import (
    HOST_GONE,
    Condition,
    Position,
    adrift,
    anchors_of,
    assess,
    has_completed,
    spent,
    vacant,
)
from readyup.supervisor.planner.drain import may_drain, removal, unasked
from readyup.supervisor.planner.goal import present_sizes
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.old_replicas import stop_first

__all__ = ["Backoff", "Casualty", "Duty", "Remedy", "counted", "fill", "heal", "left_alone"]

# The engine's own pauses grow to a minute. It gets this long, and then the replica is replaced.
_ENGINE_PATIENCE = 2.0


@dataclass(frozen=True)
class Duty:
    """What the daemon is to keep running, and what it remembers."""

    spec: Spec
    policies: Mapping[str, Policy] = field(default_factory=dict)
    completed: Collection[str] = frozenset()
    streaks: Mapping[Slot, Streak] = field(default_factory=dict)
    backoff: Backoff = field(default_factory=Backoff)
    # The run that each container was last seen in.
    runs: Mapping[str, str] = field(default_factory=dict)
    # How many replicas each service that scales is to have.
    sizes: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Casualty:
    """A failure that is not on record yet. Nothing is done to its slot until it is."""

    position: Position
    token: str
    # The engine has already begun another run.
    overtaken: bool = False


@dataclass(frozen=True)
class Remedy:
    positions: list[Position]
    actions: list[Action]
    casualties: list[Casualty]
    # Slots whose streak a stable run has ended.
    recovered: list[Slot]
    # The next duty's `runs`.
    runs: dict[str, str]


def heal(duty: Duty, seen: Observation, now: float) -> Remedy:
    positions = fill(duty.spec, duty.completed, seen, now, duty.sizes)
    store = next((p.condition for p in positions if p.slot.service == STORE), None)
    positions = [_connected(_graced(position, store, now)) for position in positions]
    filled = {p.slot: p.replica for p in positions if p.replica}
    kept = {replica.id for replica in filled.values()}
    strays = [r for r in seen.replicas if r.id not in kept and r.service not in duty.spec.spared]
    # A stray goes before its slot is refilled, so a slot never runs twice, except to drain.
    exclusive = {p.slot for p in positions if p.service.drains and stop_first(duty.spec, p.service)}
    actions: list[Action] = []
    for stray in strays:
        patient = stray.place not in exclusive and may_drain(stray, seen, now)
        actions += unasked(stray, seen) if patient else [removal(stray, stray.grace)]
    casualties, recovered = [], []
    for position in positions:
        streak = duty.streaks.get(position.slot, Streak())
        if position.slot in seen.busy:
            continue
        if casualty := _casualty(position, streak, seen, duty.runs):
            casualties.append(casualty)
            continue
        if not left_alone(position):
            actions += _mend(duty, position, streak, positions, filled, now)
        if (streak.failures or streak.alarm) and _stable(position, streak, duty.backoff, now):
            recovered.append(position.slot)
    unknown = {position.slot for position in positions if _unknown(position)}
    actions = [a for a in actions if isinstance(a, Create) or a.replica.host not in seen.silent]
    # A run that the engine overtook is remembered until its end is on record.
    open_ = seen.busy | {c.position.slot for c in casualties if c.overtaken}
    runs = {
        r.id: duty.runs.get(r.id, r.run) if slot in open_ else r.run for slot, r in filled.items()
    }
    return Remedy(positions, runnable(actions, seen.busy | unknown), casualties, recovered, runs)


def counted(
    streak: Streak, casualty: Casualty, cause: str, now: float, backoff: Backoff, jitter: float
) -> Streak:
    """Return the slot's streak with this failure on record."""
    position, replica = casualty.position, casualty.position.replica
    streak = replace(streak, token=casualty.token, cause=cause, total=streak.total + 1)
    if left_alone(position) or spent(position.service, replica):
        return streak
    failures = streak.failures + 1
    looping = failures >= LOOP
    ours = replica and not casualty.overtaken and (replica.running or (replica.alive and looping))
    return replace(
        streak,
        failures=failures,
        retry_at=now + backoff.delay(failures, jitter),
        condemned=replica.id if replica and ours else "",
        alarm=failures if looping else streak.alarm,
    )


def fill(
    spec: Spec,
    completed: Collection[str],
    seen: Observation,
    now: float,
    sizes: Mapping[str, int] = {},
) -> list[Position]:
    """Return each slot of the revision with its best replica."""
    sizes = {**present_sizes(spec, seen.replicas), **sizes}
    filled: dict[Slot, Replica] = {}
    positions: list[Position] = []
    for service in spec.ordered:
        for slot in service.slots[: sizes.get(service.name)]:
            candidates = [
                Position(service, slot, replica, assess(spec, replica, seen, now))
                for replica in seen.at(slot)
                if spec.wants(replica)
            ]
            done = has_completed(service, slot, completed)
            vacancy = Condition("completed") if done else _vacancy(spec, slot, seen)
            empty = Position(service, slot, None, vacancy)
            position = max(candidates, key=_merit, default=empty)
            if replica := position.replica:
                if replica.running and _lost_its_host(position, positions, filled):
                    position = _failed(position, HOST_GONE)
                filled[slot] = replica
            positions.append(position)
    return positions


def _vacancy(spec: Spec, slot: Slot, seen: Observation) -> Condition:
    silence = seen.silent.get(spec.host_of(slot))
    return vacant(slot, seen) if silence is None else Condition("unknown", detail=silence)


def left_alone(position: Position) -> bool:
    service = position.service
    return position.condition.state == "completed" or service.is_job or service.restart == "no"


def _merit(position: Position) -> tuple[bool, bool, float]:
    replica = position.replica
    assert replica is not None
    return not position.condition.reason, replica.running, -replica.started


def _lost_its_host(position: Position, others: list[Position], filled: dict[Slot, Replica]) -> bool:
    service, replica = position.service, position.replica
    if replica is None or not adrift(service, replica, filled):
        return False
    hosts = [p for p in others if p.slot.service in service.hosts]
    return not any(map(_unknown, [position, *hosts]))


def _unknown(position: Position) -> bool:
    return position.condition.state == "unknown"


def _failed(position: Position, detail: str) -> Position:
    return replace(position, condition=Condition("failed", "unhealthy", detail=detail))


def _graced(position: Position, store: Condition | None, now: float) -> Position:
    """Heartbeats get one timeout once the store is back, even if no probe saw it go."""
    service, condition = position.service, position.condition
    lapsed = condition.reason == "unhealthy" and condition.evidence
    if not (store and service.uses_store and lapsed and not lapsed.terminal):
        return position
    back = store.evidence.ready_at if store.good and store.evidence else None
    if back is not None and now - back > service.heartbeat_timeout:
        return position
    return replace(position, condition=replace(condition, state="unready", reason=None))


def _connected(position: Position) -> Position:
    """A probe from inside can pass while no other service reaches the replica."""
    replica = position.replica
    judged = position.condition.reason or _unknown(position)
    if replica and replica.running and not replica.announced and not judged:
        return _failed(position, "it was disconnected from its network")
    return position


def _casualty(
    position: Position, streak: Streak, seen: Observation, runs: Mapping[str, str]
) -> Casualty | None:
    replica = position.replica
    if replica is None:
        refusal = None if _unknown(position) else seen.refusals.get(position.slot)
        casualty = Casualty(position, f"refused:{refusal.at}") if refusal else None
    elif replica.id == streak.condemned:
        return None
    elif position.condition.reason:
        casualty = Casualty(position, f"{replica.id}:{replica.run}")
    elif replica.running and replica.restarts and runs.get(replica.id) not in (None, replica.run):
        # A restart by hand sets the engine's count to 0, and is no failure.
        casualty = Casualty(position, f"{replica.id}:{runs[replica.id]}", overtaken=True)
    else:
        return None
    return casualty if casualty and casualty.token != streak.token else None


def _mend(
    duty: Duty,
    position: Position,
    streak: Streak,
    positions: list[Position],
    filled: dict[Slot, Replica],
    now: float,
) -> Iterator[Action]:
    service, replica = position.service, position.replica
    if replica is None:
        anchors = anchors_of(service, filled)
        if now >= streak.retry_at and anchors is not None:
            yield Create(position.slot, anchors)
    elif spent(service, replica):
        yield Remove(replica, replica.grace)
    elif position.condition.reason or replica.id == streak.condemned:
        yield from _retire(replica, streak, now)
    elif replica.state == "created":
        if _lost_its_host(position, positions, filled):
            yield Remove(replica, replica.grace)
        elif _may_start(service, positions):
            yield Start(replica)
    elif streak.looping:
        # The engine's own restarts would go round the back-off.
        if replica.policy != NO_RESTART:
            yield SetPolicy(replica, NO_RESTART)
    elif position.condition.good and replica.policy != duty.policies.get(service.name, NO_RESTART):
        yield SetPolicy(replica, duty.policies.get(service.name, NO_RESTART))


def _retire(replica: Replica, streak: Streak, now: float) -> Iterator[Action]:
    """A failed replica stays, stopped, until its slot's pause is over."""
    if replica.state == "restarting" and replica.id != streak.condemned:
        if now >= streak.retry_at + _ENGINE_PATIENCE:
            yield Remove(replica, replica.grace, blamed=True)
    elif now >= streak.retry_at:
        yield Remove(replica, replica.grace, blamed=True)
    elif replica.alive:
        yield Stop(replica, replica.grace, blamed=True)


def _may_start(service: Service, positions: list[Position]) -> bool:
    """It waits only for what it cannot start without, so a looping service delays no other."""
    return all(
        p.condition.good if p.slot.service == STORE else bool(p.replica and p.replica.running)
        for p in positions
        if p.slot.service in service.hosts or (p.slot.service == STORE and service.uses_store)
    )


def _stable(position: Position, streak: Streak, backoff: Backoff, now: float) -> bool:
    if position.replica and position.replica.id == streak.condemned:
        return False
    evidence = position.condition.evidence
    if position.condition.state != "ready" or evidence is None or evidence.ready_at is None:
        return position.condition.state == "completed" or spent(position.service, position.replica)
    return now - evidence.ready_at >= backoff.stable
