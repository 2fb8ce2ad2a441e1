"""Decides which containers an undo restores and removes, and records what it needs for that.

Which volumes and networks it deletes is decided in `resource_cleanup.py`. One input to that
decision is computed here: whether a new container could have moved older data into a new volume.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from readyup.supervisor.model.intent import PlannedResource, RolloutIntent, ServingReplica
from readyup.supervisor.model.labels import service_from_label
from readyup.supervisor.model.mount_paths import copy_name_on_host
from readyup.supervisor.model.replica import NO_RESTART, Replica, Resource, RestartPolicy
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.deploy.addresses import with_addresses
from readyup.supervisor.planner.goal import Goal, dependents_to_restart, slot_states
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.util.text import listed


def intent_before(
    goal: Goal,
    revision: int,
    deploy: str,
    seen: Observation,
    resources: list[Resource],
    missing: list[Resource],
    unfinished: RolloutIntent | None,
) -> RolloutIntent:
    """Return the intent for a deploy, which records what exists before it.

    After an unfinished deploy, that deploy's intent is extended, so that an undo restores the state
    before both.
    """
    may_have_data = _externally_backed_volumes(goal.spec)
    makes = sorted(
        {PlannedResource(it.host, it.name) for it in missing if it.name not in may_have_data}
    )
    staying = _staying(goal, seen)
    if unfinished:
        leaving = {r.id for r in seen.replicas if r.alive} - staying
        return replace(
            unfinished,
            revision=revision,
            deploys=[*unfinished.deploys, deploy],
            serving=[
                replace(s, to_be_stopped=s.to_be_stopped or s.id in leaving)
                for s in unfinished.serving
            ],
            planned_resources=sorted({*unfinished.planned_resources, *makes}),
        )
    serving = [
        ServingReplica(
            r.id,
            r.service,
            r.slot,
            r.container_name if r.holds_name else "",
            r.policy,
            was_healthy=r.state == "running" and r.health != "unhealthy",
            to_be_stopped=r.id not in staying,
            addresses=r.endpoints,
        )
        for r in seen.replicas
        if r.alive and r.id not in goal.protected and not r.draining
    ]
    containers, names = [r.id for r in seen.replicas], [it.name for it in resources]
    return RolloutIntent(revision, [deploy], serving, containers, names, makes)


def _externally_backed_volumes(spec: Revision) -> set[str]:
    """Return the volumes that may already hold data when created, such as NFS or bind volumes."""
    return {
        it["name"]
        for it in spec.model.get("volumes", {}).values()
        if it.get("driver", "local") != "local"
        or it.get("driver_opts", {"type": "tmpfs"}).get("type") != "tmpfs"
    }


def made_by(intent: RolloutIntent, replica: Replica) -> bool:
    """Whether the deploy created the container.

    It must have the deploy's label. It is not enough that it was not seen before the deploy.
    """
    is_labelled = bool(replica.digest) and replica.deploy in intent.deploys
    return is_labelled and replica.id not in intent.containers


def _staying(goal: Goal, seen: Observation) -> set[str]:
    """Return the ids of the containers that the deploy does not plan to stop."""
    # With this value of `now`, no replica has timed out.
    filling = (it.replica for it in slot_states(goal, seen, now=-math.inf) if it.replica)
    return {r.id for r in filling if r.service not in goal.restart} | goal.protected


def maybe_stopped_by(intent: RolloutIntent | None, seen: Observation) -> frozenset[str]:
    """Return the ids of the live containers that the deploy may have told to stop.

    They are draining or have lost their restart policy, which happens just before a stop.
    """
    policies = {it.id: it.policy for it in intent.serving if it.to_be_stopped} if intent else {}
    leaving = (r for r in seen.replicas if r.alive and r.id in policies)
    return frozenset(r.id for r in leaving if r.draining or policies[r.id] != r.policy)


def undo_goal(
    project: str,
    intent: RolloutIntent,
    previous: Revision | None,
    seen: Observation,
    restarted: Collection[str],
    *,
    deleting: bool = False,
) -> Goal:
    """Return the goal that restores the containers which were serving before a failed deploy.

    `restarted` has the containers that the failed deploy started, as far as that is known.
    `deleting` means that the volumes which it created will be deleted too.
    """
    present = {replica.id: replica for replica in seen.replicas}
    services: dict[str, Service] = {}
    serving: dict[Slot, ServingReplica] = {}
    for it in sorted(intent.serving, key=lambda it: _rank_to_restore(it, present, previous)):
        replica = present.get(it.id)
        service = _previous_service(it, present, previous)
        done = replica and not replica.alive and replica.exited_cleanly and service.may_complete
        if not (done and not it.to_be_stopped) and Slot(it.service, it.slot) not in serving:
            serving[Slot(it.service, it.slot)] = it
            services[it.service] = max(service, services.get(it.service, service), key=_has_image)
    # With no stored revision, only the containers say which host each slot is on.
    hosts = {slot: present[it.id].host for slot, it in serving.items() if it.id in present}
    placement = {slot.key: {"host": host} for slot, host in hosts.items() if host != "local"}
    spec = replace(previous or Revision(project, placement=placement), services=services)
    maybe_stopping = maybe_stopped_by(intent, seen)
    still_running = {replica.id for replica in seen.replicas if replica.alive} - maybe_stopping
    stopped = {it.service for it in serving.values() if it.id not in still_running}
    # An old replica loses its alias just before its dependents are restarted.
    unannounced = {
        it.service
        for it in serving.values()
        if it.id in still_running and not present[it.id].announced
    }
    restarted_services = {it.service for it in serving.values() if it.id in restarted}
    # Dependents that were restarted against the new version may have cached its address, which is
    # about to disappear.
    replaced = {r.service for r in seen.replicas if made_by(intent, r)}
    restart = dependents_to_restart(spec, stopped | unannounced) | (
        dependents_to_restart(spec, replaced) & restarted_services
    )
    was_disrupted = bool(stopped or unannounced or restarted_services)
    order = {service.name: index for index, service in enumerate(spec.ordered)}
    to_restore = frozenset(it.id for it in serving.values())
    goal = Goal(
        spec,
        tuple(sorted(serving, key=lambda slot: (order[slot.service], slot.number))),
        preexisting=frozenset(present),
        to_restore=to_restore,
        maybe_stopping=maybe_stopping,
        restart=restart,
        protected=frozenset(r.id for r in seen.replicas if not made_by(intent, r)) - to_restore,
        short_grace=_disposable(intent, seen, deleting),
        undoing=True,
        skip_wait=frozenset(
            it.id
            for it in serving.values()
            if not (was_disrupted and it.was_healthy)
            or _cannot_check_readiness(services[it.service])
        ),
    )
    return with_addresses(goal, seen, intent, {})


def _rank_to_restore(
    it: ServingReplica, present: Mapping[str, Replica], previous: Revision | None
) -> tuple[bool, bool, float]:
    """Rank the last good replica of a slot before one that an unrecorded deploy left beside it."""
    replica = present.get(it.id)
    is_recorded = bool(previous and replica and previous.describes(replica))
    return not is_recorded, it.policy == NO_RESTART, replica.started if replica else math.inf


def _previous_service(
    it: ServingReplica, present: Mapping[str, Replica], previous: Revision | None
) -> Service:
    """Return the service as it was, from the stored revision or else from the container."""
    replica = present.get(it.id)
    service = previous.services.get(it.service) if previous else None
    if service and (replica is None or replica.digest == service.digest):
        return service
    service = service_from_label(replica) if replica else Service(it.service)
    joined = sorted(replica.joined & present.keys()) if replica else []
    # Only the namespace owners matter here, not which namespace it joins of each.
    owners = (f"service:{present[id_].service}" for id_ in joined)
    modes = dict(zip(("network_mode", "ipc", "pid"), owners, strict=False))
    # Only a proxied replica's label says whether two replicas may overlap.
    order = {"update_config": {"order": service.update_order or "stop-first"}}
    known = {**modes, "container_name": it.container_name, "deploy": order}
    return replace(service, config=service.config | known)


def _has_image(service: Service) -> bool:
    return bool(service.image.id)


def _cannot_check_readiness(service: Service) -> bool:
    return service.is_job or service.has_probe("unknown") or service.has_probe("function")


def _disposable(intent: RolloutIntent, seen: Observation, deleting: bool) -> frozenset[str]:
    """Return the ids of the new containers that write to no storage which will be kept."""
    return frozenset(
        replica.id
        for replica in seen.replicas
        if made_by(intent, replica)
        and not (_older_storage(intent, replica) if deleting else replica.writable)
    )


def _older_storage(intent: RolloutIntent, replica: Replica) -> list[str]:
    """Return the volumes and folders that the replica writes to and the deploy did not create."""
    created = [it.name for it in intent.planned_resources if it.host in ("", replica.host)]
    sources = (mount.source for mount in replica.writable)
    return [source for source in sources if (copy_name_on_host(source) or source) not in created]


def _started(intent: RolloutIntent, seen: Observation) -> list[Replica]:
    return [r for r in seen.replicas if made_by(intent, r) and r.state != "created"]


def _is_job(replica: Replica) -> bool:
    service = service_from_label(replica)
    return service.is_job or (replica.exit_code == 0 and service.may_complete)


def new_volumes_may_hold_older_data(intent: RolloutIntent, seen: Observation) -> bool:
    """Whether a new volume may hold the only copy of data that existed before the deploy.

    That is possible if a new container ran with an older volume, or a job ran with a folder. A
    folder that any other service mounts is usually its source code.
    """
    return any(
        not source.startswith("/") or copy_name_on_host(source) or _is_job(replica)
        for replica in _started(intent, seen)
        for source in _older_storage(intent, replica)
    )


def irreversible_effects(intent: RolloutIntent, seen: Observation) -> Iterator[str]:
    """Yield a message for each effect of the deploy that an undo cannot revert."""
    ran = _started(intent, seen)
    if intent.containers and (jobs := sorted({r.service for r in ran if _is_job(r)})):
        yield f"These jobs ran, and their work is not undone: {listed(jobs)}."
    if mounts := sorted({source for replica in ran for source in _older_storage(intent, replica)}):
        yield f"New replicas may have written to {listed(mounts)}; that data is not restored."


def not_waited_for(
    intent: RolloutIntent, slots: Iterable[SlotState], started: Collection[str]
) -> Iterator[str]:
    """Yield a warning for each unhealthy replica that an undo has started, and not seen ready."""
    unhealthy = {it.id for it in intent.serving if not it.was_healthy}.intersection(started)
    for it in slots:
        if it.replica and it.replica.id in unhealthy and it.condition.is_skipped:
            yield (
                f"{it.replica.name} was not healthy before the deploy. It has been started again, "
                "and may not be ready."
            )


def restored_policies(
    intent: RolloutIntent, slots: Iterable[SlotState]
) -> dict[str, RestartPolicy]:
    """Return, by id, the containers that stay after an undo, with their old restart policies."""
    by_slot = {Slot(it.service, it.slot): it.policy for it in intent.serving}
    restored = {it.replica.id: by_slot[it.slot] for it in slots if it.replica}
    return {it.id: it.policy for it in intent.serving} | restored


def removed_by_undo(intent: RolloutIntent, kept: Collection[str]) -> Callable[[Replica], bool]:
    """Return a predicate for the containers that an undo removes."""
    return lambda replica: made_by(intent, replica) and replica.id not in kept


def held_without_need(seen: Observation) -> list[Replica]:
    """Return the held containers that are alone in their slots again, and so may be started."""
    held = (it for it in seen.replicas if it.is_held and it.host not in seen.unreachable_hosts)
    return [it for it in held if len(seen.at(it.place)) == 1]
