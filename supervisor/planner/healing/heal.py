"""Plans the daemon's work: a terminal replica is reported, then replaced after a back-off."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from readyup.supervisor.model.intent import StopIntent
from readyup.supervisor.model.proxies import parse_proxy_name
from readyup.supervisor.model.replica import NO_RESTART, Replica, RestartPolicy, SlotAddresses
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.model.stopped import NOTHING_STOPPED, Stopped
from readyup.supervisor.model.system import system_dependencies
from readyup.supervisor.planner.actions import (
    Create,
    Remove,
    SetPolicy,
    SlotAction,
    Start,
    Stop,
    runnable,
)
from readyup.supervisor.planner.condition import (
    SlotState,
    anchor_ids,
    has_run_its_task,
)
from readyup.supervisor.planner.deploy.addresses import request_for_healing
from readyup.supervisor.planner.deploy.old_replicas import stop_first
from readyup.supervisor.planner.deploy.stopping import plan_stop, with_stopped
from readyup.supervisor.planner.drain import drain_once, may_be_idle_soon, may_drain, remove_action
from readyup.supervisor.planner.healing.backoff import Backoff, RestartState
from readyup.supervisor.planner.healing.current_slots import (
    as_failed,
    current_slots,
    is_never_replaced,
    is_unknown,
    lost_namespace_owner,
)
from readyup.supervisor.planner.healing.slot_failures import (
    UnreportedFailure,
    find_unreported_failure,
    with_timeout,
)
from readyup.supervisor.planner.healing.unresponsive import ProbeWatch, Review, review
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.routes import steady_routes

# The engine's own restart delay grows to a minute. If the engine has not restarted a replica this
# many seconds after our back-off ends, the replica is replaced.
_ENGINE_RESTART_TIMEOUT = 2.0


@dataclass(frozen=True)
class HealInput:
    """The revision that the daemon keeps running, and what it remembers from earlier plans."""

    spec: Revision
    # By service, the restart policy that its ready replicas should have.
    policies: Mapping[str, RestartPolicy] = field(default_factory=dict)
    completed: Collection[str] = frozenset()
    restarts: Mapping[Slot, RestartState] = field(default_factory=dict)
    backoff: Backoff = field(default_factory=Backoff)
    # By container id, the run in which it was last seen.
    runs: Mapping[str, str] = field(default_factory=dict)
    # The desired number of replicas of each autoscaled service.
    sizes: Mapping[str, int] = field(default_factory=dict)
    # The addresses that the slots had when they last ran.
    addresses: SlotAddresses = field(default_factory=dict)
    watch: ProbeWatch = field(default_factory=ProbeWatch)
    # For an installed daemon: the host whose slots it heals.
    only_host: str | None = None
    stopped: Stopped = NOTHING_STOPPED
    # A stop whose command has died. With several hosts, each installed daemon does its own part.
    stop: StopIntent | None = None


@dataclass(frozen=True)
class HealPlan:
    """The result of one round of healing: the slots' states, and what to do next."""

    slots: list[SlotState]
    actions: list[SlotAction]
    unreported_failures: list[UnreportedFailure]
    # Slots that are stable again, and whose failure count should be reset.
    recovered: list[Slot]
    # The value of `HealInput.runs` for the next round.
    runs: dict[str, str]
    review: Review


def heal(heal_input: HealInput, seen: Observation, now: float) -> HealPlan:
    """Plan one round of healing."""
    spec, watch = heal_input.spec, heal_input.watch
    ordered = _in_order_of_starts(seen, watch, now)
    slots = current_slots(spec, heal_input.completed, seen, now, heal_input.sizes, ordered)
    stopped = heal_input.stopped
    slots = with_stopped(map(_fail_if_disconnected, slots), stopped, heal_input.completed)
    slots, other_proxies = _on_own_host(heal_input, slots)
    reviewed = review(spec, slots, watch, heal_input.restarts, seen.busy, now)
    slots = reviewed.slots
    filled = {it.slot: it.replica for it in slots if it.replica}
    kept = {replica.id for replica in filled.values()}
    others = (r for r in seen.replicas if r.id not in kept)
    extras = [r for r in others if not (spec.spares(r) or r.service in stopped)]
    # A container that fills no slot is removed before its slot is refilled. A slot therefore has
    # two running containers only while one drains, and never if the service is stop-first.
    stop_first_slots = {
        it.slot
        for it in slots
        if (it.service.drains or it.service.is_proxied) and stop_first(spec, it.service)
    }
    actions: list[SlotAction] = []
    for extra in extras:
        can_drain = extra.place not in stop_first_slots and may_drain(extra, seen, now)
        if not can_drain:
            actions.append(remove_action(extra, extra.grace))
        elif not may_be_idle_soon(extra, seen, now):
            actions += drain_once(extra, seen)
    unreported_failures, recovered = [], []
    for slot_state in slots:
        restart_state = heal_input.restarts.get(slot_state.slot, RestartState())
        # A container cannot start in the namespace of a stopped one.
        tied_to = (slot_state.slot.service, *slot_state.service.namespace_owners)
        if slot_state.slot in seen.busy or any(name in stopped for name in tied_to):
            continue
        if unreported := find_unreported_failure(slot_state, restart_state, seen, heal_input.runs):
            unreported_failures.append(with_timeout(unreported, spec, restart_state))
            continue
        if not is_never_replaced(slot_state):
            actions += _heal_slot(heal_input, slot_state, restart_state, slots, filled, now)
        has_failed = restart_state.failures or restart_state.crash_loop_length
        if has_failed and _is_stable(slot_state, restart_state, heal_input.backoff, now):
            recovered.append(slot_state.slot)
    routed = [it for it in (*slots, *other_proxies) if it.slot.service not in stopped]
    actions += steady_routes(routed, spec.services, seen)
    if heal_input.stop:
        actions += plan_stop(spec, heal_input.stop, seen, now).actions
    unknown = {slot_state.slot for slot_state in slots if is_unknown(slot_state)}
    actions = [
        action
        for action in actions
        if isinstance(action, Create) or action.replica.host not in seen.unreachable_hosts
    ]
    # If the engine restarted a container, remember the failed run until it has been reported.
    pending = seen.busy | {it.slot_state.slot for it in unreported_failures if it.already_restarted}
    runs = {
        r.id: heal_input.runs.get(r.id, r.run) if slot in pending else r.run
        for slot, r in filled.items()
    }
    actions = runnable(actions, seen.busy | unknown)
    return HealPlan(slots, actions, unreported_failures, recovered, runs, reviewed)


def _on_own_host(
    heal_input: HealInput, slots: list[SlotState]
) -> tuple[list[SlotState], list[SlotState]]:
    """Return the slots that this daemon heals, and those of the other hosts' proxies."""
    if heal_input.only_host is None:
        return slots, []
    own, proxies = [], []
    for it in slots:
        if heal_input.spec.host_of(it.slot) == heal_input.only_host:
            own.append(it)
        elif parse_proxy_name(it.slot.service):
            proxies.append(it)
    return own, proxies


def _in_order_of_starts(seen: Observation, watch: ProbeWatch, now: float) -> dict[str, Replica]:
    """Return, by id, the containers that share namespaces, with their rank as `started`.

    The engine's clock can step between two starts, so it orders only runs that appeared together.
    """

    def moment(replica: Replica) -> tuple[float, float]:
        history = watch.histories.get(replica.id)
        is_known = history is not None and history.run == replica.run
        return history.first_seen if history and is_known else now, replica.epoch

    owners = {id_ for replica in seen.replicas for id_ in replica.joined}
    sharing = [it for it in seen.replicas if it.run and (it.joined or it.id in owners)]
    ranks = {it: rank for rank, it in enumerate(sorted({*map(moment, sharing)}), 1)}
    return {it.id: replace(it, started=ranks[moment(it)]) for it in sharing}


def _fail_if_disconnected(slot_state: SlotState) -> SlotState:
    """Mark a running replica as failed if it has been disconnected from its network.

    A probe inside the container can pass although no other service can reach it.
    """
    replica = slot_state.replica
    reason = slot_state.condition.reason
    has_other_cause = reason in ("reported", "launch") or is_unknown(slot_state)
    if replica and replica.running and not replica.announced and not has_other_cause:
        return as_failed(slot_state, "it was disconnected from its network")
    return slot_state


def _heal_slot(
    heal_input: HealInput,
    slot_state: SlotState,
    restart_state: RestartState,
    slots: list[SlotState],
    filled: dict[Slot, Replica],
    now: float,
) -> Iterator[SlotAction]:
    """Yield the next action for a slot that has no unreported failure."""
    service, replica = slot_state.service, slot_state.replica
    if replica is None:
        anchors = anchor_ids(service, filled)
        if now >= restart_state.retry_at and anchors is not None:
            yield Create(slot_state.slot, anchors)
    elif has_run_its_task(service, replica):
        yield Remove(replica, replica.grace)
    elif slot_state.condition.reason or (
        replica.id == restart_state.to_remove and not replica.running
    ):
        yield from _stop_or_remove(replica, restart_state, now)
    elif replica.state == "created":
        if lost_namespace_owner(slot_state, slots, filled):
            yield Remove(replica, replica.grace)
        elif _may_start(heal_input.spec, service, slots):
            addresses = request_for_healing(slot_state.slot, slots, heal_input.addresses)
            yield Start(replica, addresses=addresses)
    elif restart_state.looping:
        # The engine's own restarts would bypass the back-off.
        if replica.policy != NO_RESTART:
            yield SetPolicy(replica, NO_RESTART)
    elif slot_state.condition.good and replica.id != restart_state.to_remove:
        policy = heal_input.policies.get(service.name, NO_RESTART)
        if replica.policy != policy:
            yield SetPolicy(replica, policy)


def _stop_or_remove(
    replica: Replica, restart_state: RestartState, now: float
) -> Iterator[SlotAction]:
    """Stop a failed replica, and remove it once its slot's back-off has ended."""
    if replica.state == "restarting" and replica.id != restart_state.to_remove:
        if now >= restart_state.retry_at + _ENGINE_RESTART_TIMEOUT:
            yield Remove(replica, replica.grace, blamed=True)
    elif now >= restart_state.retry_at:
        yield Remove(replica, replica.grace, blamed=True)
    elif replica.alive:
        yield Stop(replica, replica.grace, blamed=True)


def _may_start(spec: Revision, service: Service, slots: list[SlotState]) -> bool:
    """Whether the service's namespace owners are running and its system services are ready.

    Other dependencies are not waited for, so a service in a crash loop does not delay the others.
    """
    system = system_dependencies(spec, service)
    return all(
        it.condition.good if it.slot.service in system else bool(it.replica and it.replica.running)
        for it in slots
        if it.slot.service in service.namespace_owners or it.slot.service in system
    )


def _is_stable(
    slot_state: SlotState, restart_state: RestartState, backoff: Backoff, now: float
) -> bool:
    """Whether the slot has been ready long enough, or has completed, to reset its failure count."""
    if slot_state.replica and slot_state.replica.id == restart_state.to_remove:
        return False
    state, evidence = slot_state.condition.state, slot_state.condition.evidence
    if state != "ready" or evidence is None or evidence.ready_at is None:
        return state == "completed" or has_run_its_task(slot_state.service, slot_state.replica)
    return now - evidence.ready_at >= backoff.stable


def ready_runs(slots: Iterable[SlotState], earlier: Mapping[str, str]) -> dict[str, str]:
    """Return, by container id, the current runs that have been ready at some time."""
    runs = {}
    for it in slots:
        replica, evidence = it.replica, it.condition.evidence
        if replica and it.condition.state != "completed":
            has_passed = evidence is not None and evidence.ready_at is not None
            if has_passed or earlier.get(replica.id) == replica.run:
                runs[replica.id] = replica.run
    return runs
