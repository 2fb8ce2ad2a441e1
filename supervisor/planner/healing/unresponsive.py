"""Decides which running replicas the daemon treats as failed, because their probes do not pass.

Such a replica must have been seen failing for its whole time limit, and again just now. Its
dependencies must be up, and only a few replicas of a service are replaced at a time.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.model.system import system_dependencies
from readyup.supervisor.planner.actions import Remove, SlotAction, Stop
from readyup.supervisor.planner.condition import SlotState, may_have_been_stopped
from readyup.supervisor.planner.healing.backoff import RestartState
from readyup.supervisor.planner.healing.probe_history import ProbeHistory
from readyup.supervisor.planner.observation import Attempt, Observation, Reach
from readyup.supervisor.util.text import listed

# No replica is replaced because of an attempt that ended longer ago than this.
_MAX_EVIDENCE_AGE = 10.0
# One in this many of a service's replicas is replaced at a time, and at least one.
_BATCH_DIVISOR = 4
# A replacement that does not get ready holds the others back for this long, or for its timeout.
_MAX_BATCH_WAIT = 600.0
_DEFAULT_HEALTHCHECK_INTERVAL = 30.0
# A port on another host is weak evidence, since a program need not listen on all that it declares.
_MAX_REMOTE_WAIT = 600.0


@dataclass(frozen=True)
class ProbeWatch:
    """What the daemon remembers of its probes."""

    # By container id.
    histories: Mapping[str, ProbeHistory] = field(default_factory=dict)
    # The daemon has been watching since this time, with no stall.
    since: float = -math.inf
    # By service, the result of `dependencies_of`.
    dependencies: Mapping[str, Collection[str]] = field(default_factory=dict)
    # The slots whose unresponsive replica is being replaced, and since when.
    replacing: Mapping[Slot, float] = field(default_factory=dict)
    # For an installed daemon: the services that it can check on other hosts, with the last result.
    elsewhere: Mapping[str, Reach | None] = field(default_factory=dict)
    # The stopped services, which are known to be down even where none of their slots is seen.
    stopped: Collection[str] = ()


@dataclass(frozen=True)
class Review:
    """The slots as the daemon judges them."""

    slots: list[SlotState]
    # For the next round.
    watch: ProbeWatch
    # By service, why its unresponsive replicas are not being replaced.
    holds: dict[str, str]
    # The slots that are ready, although their restart state says that they are being replaced.
    ready_again: list[SlotState]


def dependencies_of(spec: Revision) -> dict[str, frozenset[str]]:
    """Return, by service, the long-running services that it requires, directly or not."""

    def reachable(name: str) -> set[str]:
        found: set[str] = set()
        waiting = [name]
        while waiting:
            service = spec.services[waiting.pop()]
            direct = {it.service for it in spec.needs(service) if it.required}
            new = direct.union(system_dependencies(spec, service)) - found
            found |= new
            waiting += new
        return found

    reached = {name: reachable(name) for name in spec.services}
    lasting = {n for n, it in spec.services.items() if not (it.is_job or it.tasks.ephemeral)}
    # Services in a cycle would wait for each other for ever.
    return {
        name: frozenset(it for it in found & lasting if name not in reached[it])
        for name, found in reached.items()
    }


def review(
    spec: Revision,
    slots: Sequence[SlotState],
    watch: ProbeWatch,
    restarts: Mapping[Slot, RestartState],
    busy: Collection[Slot],
    now: float,
) -> Review:
    """Judge the slots again, and leave a failed probe as a reason only where it is safe to act."""
    states = defaultdict(RestartState, restarts)
    histories = {
        it.replica.id: _updated_history(spec, it, watch, states[it.slot], now)
        for it in slots
        if it.replica
    }
    replacing = {
        it.slot: watch.replacing.get(it.slot, now)
        for it in slots
        if _is_being_replaced(it, states[it.slot], busy)
    }
    watch = replace(watch, histories=histories, replacing=replacing)
    by_service: dict[str, list[SlotState]] = defaultdict(list)
    for it in slots:
        by_service[it.slot.service].append(it)
    failed: set[Slot] = set()
    holds: dict[str, str] = {}
    for name, own in by_service.items():
        due = []
        for it in (it for it in own if _is_overdue(spec, it, watch, states[it.slot])):
            needed = _needed_by(it, by_service, watch)
            if why := _wait_for_dependencies(spec, it, needed, watch):
                holds[name] = why
            elif _has_checked_dependencies(it, needed, watch):
                due.append(it)
        chosen = _next_batch(spec, own, due, watch, states, now)
        if len(chosen) < len(due):
            holds[name] = "the replacements in progress must become ready first"
        failed.update(it.slot for it in chosen if _is_fresh(it, watch, now))
    ready_again = [
        it
        for it in slots
        if it.condition.good
        and it.slot not in busy
        and states[it.slot].is_being_replaced(it.replica.id if it.replica else None)
    ]
    return Review([_judged(it, it.slot in failed) for it in slots], watch, holds, ready_again)


def still_justified(
    actions: Sequence[SlotAction], seen: Observation, age: float
) -> list[SlotAction]:
    """Return the actions of a plan that is `age` seconds old, except those that need new probes."""

    def rests_on_probes(action: SlotAction) -> bool:
        if not (isinstance(action, Stop | Remove) and action.blamed and action.replica.running):
            return False
        evidence = seen.evidence_for(action.replica)
        return bool(evidence and evidence.passing is False and evidence.terminal != "reported")

    return [it for it in actions if age <= _MAX_EVIDENCE_AGE or not rests_on_probes(it)]


def _fails_probes(slot_state: SlotState) -> bool:
    """Whether the replica runs and fails its probes, and a later attempt may still pass."""
    replica, condition = slot_state.replica, slot_state.condition
    evidence = condition.evidence
    if not (replica and replica.running and evidence and evidence.passing is False):
        return False
    return evidence.terminal != "reported"


def _is_starting(slot_state: SlotState) -> bool:
    evidence = slot_state.condition.evidence
    return evidence is None or evidence.ready_at is None


def _time_limit(spec: Revision, slot_state: SlotState, restart_state: RestartState) -> float:
    if _is_starting(slot_state):
        return restart_state.start_timeout(spec.timeout_for(slot_state.service))
    return slot_state.service.heartbeat_timeout


def _updated_history(
    spec: Revision,
    slot_state: SlotState,
    watch: ProbeWatch,
    restart_state: RestartState,
    now: float,
) -> ProbeHistory:
    replica, evidence = slot_state.replica, slot_state.condition.evidence
    assert replica is not None
    history = watch.histories.get(replica.id)
    if history is None or history.run != replica.run:
        history = ProbeHistory(replica.run, now)
    if slot_state.condition.state == "unknown" and evidence is None:
        return replace(history, failing=None, passing_for=None)
    if evidence is None or not replica.running:
        return history
    # Evidence that comes from the platform has no attempt, and says how things are now.
    attempt = evidence.attempt or Attempt(now, now)
    limit = _time_limit(spec, slot_state, restart_state)
    return history.with_evidence(evidence, attempt, watch.since, limit)


def _history(slot_state: SlotState, watch: ProbeWatch) -> ProbeHistory:
    assert slot_state.replica is not None
    return watch.histories[slot_state.replica.id]


def _is_overdue(
    spec: Revision, slot_state: SlotState, watch: ProbeWatch, restart_state: RestartState
) -> bool:
    streak = _history(slot_state, watch).failing if _fails_probes(slot_state) else None
    evidence = slot_state.condition.evidence
    if streak is None or evidence is None:
        return False
    has_used_its_time = streak.seconds >= _time_limit(spec, slot_state, restart_state)
    if _is_starting(slot_state):
        return has_used_its_time
    # The engine calls a replica unhealthy only after the health check's own retries. Otherwise
    # the replica's condition, which may allow for longer, must say that it has failed too.
    return bool(evidence.terminal or (has_used_its_time and slot_state.condition.reason))


def _is_fresh(slot_state: SlotState, watch: ProbeWatch, now: float) -> bool:
    attempt = _history(slot_state, watch).attempt
    return bool(
        attempt and attempt.began >= watch.since and now - attempt.ended <= _MAX_EVIDENCE_AGE
    )


def _needed_by(
    slot_state: SlotState, by_service: Mapping[str, list[SlotState]], watch: ProbeWatch
) -> dict[str, list[SlotState]]:
    """Return the dependencies that can be checked, each with those of its slots that are seen."""
    streak = _history(slot_state, watch).failing
    remote = watch.elsewhere if streak and streak.seconds < _MAX_REMOTE_WAIT else {}
    names = watch.dependencies.get(slot_state.slot.service, ())
    known = (it for it in names if it in by_service or it in remote or it in watch.stopped)
    return {it: by_service.get(it, []) for it in known}


def _wait_for_dependencies(
    spec: Revision, slot_state: SlotState, needed: Mapping[str, list[SlotState]], watch: ProbeWatch
) -> str:
    """Return why a dependency may explain the replica's failure, or "" if none does."""
    up_for = {name: _up_for(name, slots, watch) for name, slots in sorted(needed.items())}
    if down := [name for name, seconds in up_for.items() if seconds is None]:
        return (
            f"the service depends on {listed(down)}, which {'is' if len(down) == 1 else 'are'} not "
            "ready"
        )
    service = slot_state.service
    allowed = spec.timeout_for(service) if _is_starting(slot_state) else _recovery_time(service)
    if recent := [name for name, seconds in up_for.items() if (seconds or 0) < allowed]:
        return f"the service is given time to recover, now that {listed(recent)} can be used again"
    return ""


def _up_for(name: str, slots: Sequence[SlotState], watch: ProbeWatch) -> float | None:
    """Return for how long a service has had a ready replica, or None if it has none."""
    if name in watch.stopped:
        return None
    times = [
        math.inf if _has_ended_well(it) else _history(it, watch).passing_for
        for it in slots
        if it.condition.good or _has_ended_well(it)
    ]
    if name in watch.elsewhere:
        # With no result yet, `_has_checked_dependencies` holds the replica back.
        reach = watch.elsewhere[name]
        times.append(reach.up_for if reach else math.inf)
    return max((it for it in times if it is not None), default=None)


def _has_ended_well(slot_state: SlotState) -> bool:
    """Whether it has completed, or may have. The daemon starts neither, so waiting cannot help."""
    replica, state = slot_state.replica, slot_state.condition.state
    is_in_doubt = replica is not None and may_have_been_stopped(slot_state.service, replica, ())
    return state == "completed" or (state == "unknown" and is_in_doubt)


def _recovery_time(service: Service) -> float:
    if not service.has_probe("healthcheck"):
        return service.heartbeat_timeout
    # The engine's next check may be a whole interval away.
    interval = service.healthcheck_seconds("interval") or _DEFAULT_HEALTHCHECK_INTERVAL
    return service.heartbeat_timeout + interval


def _has_checked_dependencies(
    slot_state: SlotState, needed: Mapping[str, list[SlotState]], watch: ProbeWatch
) -> bool:
    """Whether each dependency has passed its probes since the replica began to fail."""
    streak = _history(slot_state, watch).failing
    assert streak is not None
    since = max(streak.noticed_at, watch.since)

    def has_passed(it: SlotState) -> bool:
        if it.condition.state != "ready":
            return it.condition.good or _has_ended_well(it)
        attempt = _history(it, watch).attempt
        return attempt is not None and attempt.began >= since

    def has_passed_elsewhere(name: str) -> bool:
        reach = watch.elsewhere.get(name)
        return reach is not None and reach.up_for is not None and reach.checked_at >= since

    return all(
        any(map(has_passed, slots)) or has_passed_elsewhere(name) for name, slots in needed.items()
    )


def _is_being_replaced(
    slot_state: SlotState, restart_state: RestartState, busy: Collection[Slot]
) -> bool:
    if slot_state.condition.good:
        return False
    # While its failure is being reported, a slot is busy and its restart state is not yet updated.
    return restart_state.was_unresponsive or (slot_state.slot in busy and _fails_probes(slot_state))


def _next_batch(
    spec: Revision,
    own: Sequence[SlotState],
    due: Sequence[SlotState],
    watch: ProbeWatch,
    states: Mapping[Slot, RestartState],
    now: float,
) -> list[SlotState]:
    """Return those of a service's `due` replicas that may be replaced now."""
    if not due or due[0].service.restart == "no":
        # They are only reported.
        return list(due)
    patience = max(_MAX_BATCH_WAIT, spec.timeout_for(due[0].service))
    has_ready = any(it.condition.good for it in own)
    awaited = sum(
        now - watch.replacing[it.slot] < patience
        # A slot that keeps failing beside a ready replica has a fault of its own.
        and not (has_ready and states[it.slot].looping)
        for it in own
        if it.slot in watch.replacing
    )
    room = max(max(len(own) // _BATCH_DIVISOR, 1) - awaited, 0)
    others = [it for it in due if it.slot not in watch.replacing]
    return [it for it in due if it.slot in watch.replacing] + others[:room]


def _judged(slot_state: SlotState, has_failed: bool) -> SlotState:
    if not _fails_probes(slot_state):
        return slot_state
    condition, is_starting = slot_state.condition, _is_starting(slot_state)
    if has_failed:
        condition = replace(
            condition, state="failed", reason="timeout" if is_starting else "unhealthy"
        )
    else:
        condition = replace(condition, state="starting" if is_starting else "unready", reason=None)
    return replace(slot_state, condition=condition)
