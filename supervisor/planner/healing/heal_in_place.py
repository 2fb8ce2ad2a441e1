"""Limits healing to restarts, where an installed daemon could not safely replace a container.

That is so beside an unfinished deploy on several hosts. Another host's ledger may say that it was
committed, so the daemon can neither undo nor finish it. The command that does so relies on the
container ids in the intent, and a restart keeps those.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from readyup.supervisor.model.intent import RolloutIntent
from readyup.supervisor.model.proxies import service_behind
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Slot
from readyup.supervisor.planner.actions import (
    AddAlias,
    Create,
    Drain,
    Remove,
    SetRoutes,
    SlotAction,
    Start,
    Stop,
)
from readyup.supervisor.planner.deploy.addresses import request_for_healing
from readyup.supervisor.planner.deploy.undo_containers import made_by
from readyup.supervisor.planner.healing.backoff import RestartState
from readyup.supervisor.planner.healing.heal import HealInput, HealPlan, heal
from readyup.supervisor.planner.observation import Observation


@dataclass(frozen=True)
class AbandonedDeploy:
    """A deploy whose command has gone, and the revision that it was rolling out."""

    intent: RolloutIntent
    spec: Revision


def heal_in_place(
    heal_input: HealInput, seen: Observation, now: float, services: Collection[str] = ()
) -> HealPlan:
    """Plan one round of healing, in which these services' failed replicas are restarted.

    So are those of a service that needs a stopped one, since a new container would do no better.
    """
    stopped, specs = heal_input.stopped, heal_input.spec.services
    needs = heal_input.watch.dependencies.items() if stopped else ()
    dependents = (name for name, needed in needs if not stopped.services.isdisjoint(needed))
    lasting = (name for name in dependents if not specs[name].tasks.ephemeral)
    services = {name for name in (*services, *lasting) if name not in stopped}
    if not services:
        return heal(heal_input, seen, now)
    restarts = _after_restarts(heal_input.restarts, seen)
    plan = heal(replace(heal_input, restarts=restarts), seen, now)
    return replace(plan, actions=[*_as_restarts(heal_input, plan, services)])


def heal_beside(
    heal_input: HealInput, seen: Observation, now: float, deploy: AbandonedDeploy
) -> HealPlan:
    """Plan one round of healing that leaves the deploy's own containers and routes alone."""
    spec, intent = heal_input.spec, deploy.intent
    new = [it for it in seen.replicas if made_by(intent, it)]
    alive, old = [it for it in new if it.alive], tuple(it for it in seen.replicas if it not in new)
    leaving = {it.id for it in intent.serving if it.to_be_stopped}
    held = {it.place for it in old if it.id in leaving and _has_made_way(it, alive, spec, deploy)}
    # An ephemeral replica must never run a second task.
    replaced = {
        name
        for name, it in spec.services.items()
        if it.tasks.ephemeral and deploy.spec.services.get(name) == it
    }
    restarted = {name for name, it in spec.services.items() if not it.tasks.ephemeral}
    visible = replace(seen, replicas=old, busy=seen.busy | held)
    plan = heal_in_place(heal_input, visible, now, restarted)
    serving = {it.id for it in intent.serving}
    switched = {it.service for it in alive if it.is_proxied and _may_be_routed(it, seen)}

    def is_safe(action: SlotAction) -> bool:
        if isinstance(action, SetRoutes):
            return service_behind(action.slot.service) not in switched
        if action.slot.service in replaced or not isinstance(action, Create | Remove | Drain):
            return True
        # What an earlier deploy left draining is no part of this one.
        replica = None if isinstance(action, Create) else action.replica
        return replica is not None and replica.draining and replica.id not in serving

    return replace(plan, actions=[*filter(is_safe, plan.actions)])


def _has_made_way(
    old: Replica, alive: Sequence[Replica], spec: Revision, deploy: AbandonedDeploy
) -> bool:
    """Whether the deploy has taken a replica out of service for one that may still be running."""
    if old.running and old.announced:
        return False
    service = deploy.spec.services.get(old.service)
    if not (service and old.place in service.slots):
        return True
    if deploy.spec.host_of(old.place) != spec.host_of(old.place):
        return True
    storage = {it.source for it in old.writable}
    return any(
        it.place == old.place
        or not it.host_ports.isdisjoint(old.host_ports)
        or not storage.isdisjoint(mount.source for mount in it.writable)
        for it in alive
    )


def _may_be_routed(replica: Replica, seen: Observation) -> bool:
    return seen.state_of_proxy(replica) is None or seen.is_routed(replica)


def _after_restarts(
    restarts: Mapping[Slot, RestartState], seen: Observation
) -> dict[Slot, RestartState]:
    """A container that has been restarted since it failed can fail again, and is counted again."""
    runs = {it.id: f"{it.id}:{it.run}" for it in seen.replicas}
    return {
        slot: it if runs.get(it.to_remove, it.failure_id) == it.failure_id else _kept(it)
        for slot, it in restarts.items()
    }


def _kept(restart_state: RestartState) -> RestartState:
    return replace(restart_state, to_remove="")


def _as_restarts(
    heal_input: HealInput, plan: HealPlan, services: Collection[str]
) -> Iterator[SlotAction]:
    filling = {it.replica.id for it in plan.slots if it.replica and it.slot.service in services}
    for action in plan.actions:
        if not (isinstance(action, Stop | Remove) and action.replica.id in filling):
            yield action
        elif isinstance(action, Stop):
            # It stays as it is during its back-off, and so does not look stopped by a deploy.
            continue
        elif action.replica.running and not action.replica.announced:
            yield AddAlias(action.replica)
        else:
            addresses = request_for_healing(action.slot, plan.slots, heal_input.addresses)
            yield Start(action.replica, addresses=addresses)
