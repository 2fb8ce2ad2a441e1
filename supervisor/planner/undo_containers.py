"""What is written down before a deploy, and how that becomes the goal of its undo."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from readyup.supervisor.model.intent import Planned, RolloutIntent, Serving
from readyup.supervisor.model.labels import outlined
from readyup.supervisor.model.mount_paths import copy_in
from readyup.supervisor.model.replica import Replica, Resource
from readyup.supervisor.model.spec import Service, Slot, Spec
from readyup.supervisor.planner.goal import Goal, survey, with_restarts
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
    """Record what exists. After an unfinished deploy, the way back leads to what preceded that."""
    outside = _backed_from_outside(goal.spec)
    makes = sorted({Planned(it.host, it.name) for it in missing if it.name not in outside})
    staying = _staying(goal, seen)
    if unfinished:
        leaving = {r.id for r in seen.replicas if r.alive} - staying
        return replace(
            unfinished,
            revision=revision,
            deploys=[*unfinished.deploys, deploy],
            serving=[replace(s, leaving=s.leaving or s.id in leaving) for s in unfinished.serving],
            makes=sorted({*unfinished.makes, *makes}),
        )
    serving = [
        Serving(
            r.id,
            r.service,
            r.slot,
            r.container_name if r.holds_name else "",
            r.policy,
            awaited=r.state == "running" and r.health != "unhealthy",
            leaving=r.id not in staying,
        )
        for r in seen.replicas
        if r.alive and r.id not in goal.protected and not r.draining
    ]
    containers, names = [r.id for r in seen.replicas], [it.name for it in resources]
    return RolloutIntent(revision, [deploy], serving, containers, names, makes)


def _backed_from_outside(spec: Spec) -> set[str]:
    """Name the volumes that may hold data when they are made, as a folder or an NFS share does."""
    return {
        it["name"]
        for it in spec.model.get("volumes", {}).values()
        if it.get("driver", "local") != "local"
        or it.get("driver_opts", {"type": "tmpfs"}).get("type") != "tmpfs"
    }


def made_by(intent: RolloutIntent, replica: Replica) -> bool:
    """Whether the deploy made the container. One that was merely not seen before is not its."""
    marked = bool(replica.digest) and replica.deploy in intent.deploys
    return marked and replica.id not in intent.containers


def _staying(goal: Goal, seen: Observation) -> set[str]:
    """The containers that the deploy does not mean to stop."""
    # No time has passed, so none is overdue.
    filling = (p.replica for p in survey(goal, seen, now=-math.inf) if p.replica)
    return {r.id for r in filling if r.service not in goal.restart} | goal.protected


def halted_by(intent: RolloutIntent | None, seen: Observation) -> frozenset[str]:
    """The running containers that drain, or have lost their restart policy, as before a stop."""
    policies = {it.id: it.policy for it in intent.serving if it.leaving} if intent else {}
    leaving = (r for r in seen.replicas if r.alive and r.id in policies)
    return frozenset(r.id for r in leaving if r.draining or policies[r.id] != r.policy)


def undo_goal(
    project: str,
    intent: RolloutIntent,
    previous: Spec | None,
    seen: Observation,
    restarted: Collection[str],
    *,
    deleting: bool = False,
) -> Goal:
    """`restarted` are the containers that the failed deploy started, as far as that is known.

    With `deleting`, the volumes that it made are to go too.
    """
    present = {replica.id: replica for replica in seen.replicas}
    services: dict[str, Service] = {}
    serving: dict[Slot, Serving] = {}
    for it in intent.serving:
        replica = present.get(it.id)
        service = _service(it, present, previous)
        done = replica and not replica.alive and replica.exit_code == 0 and service.may_complete
        if not (done and not it.leaving) and Slot(it.service, it.slot) not in serving:
            serving[Slot(it.service, it.slot)] = it
            services[it.service] = max(service, services.get(it.service, service), key=_complete)
    spec = replace(previous or Spec(project), services=services)
    halted = halted_by(intent, seen)
    undisturbed = {replica.id for replica in seen.replicas if replica.alive} - halted
    stopped = {it.service for it in serving.values() if it.id not in undisturbed}
    again = {it.service for it in serving.values() if it.id in restarted}
    # Those that were restarted against the new version hold an address that is about to go.
    replaced = {r.service for r in seen.replicas if made_by(intent, r)}
    restart = with_restarts(spec, stopped) | (with_restarts(spec, replaced) & again)
    disturbed = bool(stopped or again)
    order = {service.name: index for index, service in enumerate(spec.ordered)}
    revive = frozenset(it.id for it in serving.values())
    return Goal(
        spec,
        tuple(sorted(serving, key=lambda slot: (order[slot.service], slot.number))),
        inherited=frozenset(present),
        revive=revive,
        halted=halted,
        restart=restart,
        protected=frozenset(r.id for r in seen.replicas if not made_by(intent, r)) - revive,
        hurried=_disposable(intent, seen, deleting),
        undoing=True,
        unawaited=frozenset(
            it.id
            for it in serving.values()
            if not (disturbed and it.awaited) or _unjudgeable(services[it.service])
        ),
    )


def _service(it: Serving, present: Mapping[str, Replica], previous: Spec | None) -> Service:
    """The service as it was, from the revision on record or else from the container."""
    replica = present.get(it.id)
    service = previous.services.get(it.service) if previous else None
    if service and (replica is None or replica.digest == service.digest):
        return service
    service = outlined(replica) if replica else Service(it.service)
    joined = sorted(replica.joined & present.keys()) if replica else []
    # Only which services it joins counts here, not which namespace of each.
    hosts = (f"service:{present[id_].service}" for id_ in joined)
    modes = dict(zip(("network_mode", "ipc", "pid"), hosts, strict=False))
    return replace(service, config=service.config | modes | {"container_name": it.container_name})


def _complete(service: Service) -> bool:
    return bool(service.image.id)


def _unjudgeable(service: Service) -> bool:
    return service.is_job or service.has_probe("unknown")


def _disposable(intent: RolloutIntent, seen: Observation, deleting: bool) -> frozenset[str]:
    """The new containers that write to nothing which stays."""
    return frozenset(
        replica.id
        for replica in seen.replicas
        if made_by(intent, replica)
        and not (_older_storage(intent, replica) if deleting else replica.writable)
    )


def _older_storage(intent: RolloutIntent, replica: Replica) -> list[str]:
    """The volumes and folders that it writes to, but for those that the deploy made."""
    made = [it.name for it in intent.makes if it.host in ("", replica.host)]
    sources = (mount.source for mount in replica.writable)
    return [source for source in sources if (copy_in(source) or source) not in made]


def _started(intent: RolloutIntent, seen: Observation) -> list[Replica]:
    return [r for r in seen.replicas if made_by(intent, r) and r.state != "created"]


def _is_job(replica: Replica) -> bool:
    service = outlined(replica)
    return service.is_job or (replica.exit_code == 0 and service.may_complete)


def could_move_older_data(intent: RolloutIntent, seen: Observation) -> bool:
    """Whether a new volume may hold the only copy of data that was there before the deploy.

    That takes a container with an older volume, or a job with a folder. The folder of any other
    service is usually its source code.
    """
    return any(
        not source.startswith("/") or copy_in(source) or _is_job(replica)
        for replica in _started(intent, seen)
        for source in _older_storage(intent, replica)
    )


def lasting_effects(intent: RolloutIntent, seen: Observation) -> Iterator[str]:
    """Say what an undo cannot take back."""
    ran = _started(intent, seen)
    if intent.containers and (jobs := sorted({r.service for r in ran if _is_job(r)})):
        yield f"These jobs ran, and their work is not undone: {listed(jobs)}."
    if mounts := sorted({source for replica in ran for source in _older_storage(intent, replica)}):
        yield f"New replicas could write to {listed(mounts)}; that data is not put back."
