"""Plans the removal of containers: dependents first, the store last."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from readyup.supervisor.model.labels import spec_from_labels
from readyup.supervisor.model.replica import Policy, Replica
from readyup.supervisor.model.spec import STORE
from readyup.supervisor.planner.actions import Action, SetPolicy, runnable
from readyup.supervisor.planner.drain import may_drain, removal, unasked
from readyup.supervisor.planner.goal import HURRIED_GRACE
from readyup.supervisor.planner.observation import Observation


def sweep(
    seen: Observation,
    *,
    keep: Collection[str],
    policies: Mapping[str, Policy],
    hurried: Collection[str] = (),
    now: float | None = None,
) -> list[Action]:
    """Give the containers in `policies` those restart policies, and remove all but `keep`.

    Given the time, it leaves those that are at work to drain.
    """
    possible = [r for r in seen.replicas if r.id not in seen.refusals]
    actions: list[Action] = [
        SetPolicy(r, policies[r.id]) for r in possible if policies.get(r.id, r.policy) != r.policy
    ]
    doomed = [r for r in possible if r.id not in keep]
    stores = {r.id in keep for r in seen.replicas if r.service == STORE}
    if now is not None and stores != {False}:
        draining = {r.id: r for r in doomed if may_drain(r, seen, now)}
        # These go first: an address that a removal frees could keep one from leaving its name.
        if asking := [action for r in draining.values() for action in unasked(r, seen)]:
            return runnable([*actions, *asking], seen.busy)
        doomed = [r for r in doomed if r.id not in draining]
    needed = _needed([r for r in doomed if r.alive and r.id not in hurried])
    if any("READYUP_STATUS_KEY" in r.environment for r in doomed):
        needed.add(STORE)
    for replica in doomed:
        if replica.service not in needed or not replica.alive:
            grace = min(replica.grace, HURRIED_GRACE) if replica.id in hurried else replica.grace
            actions.append(removal(replica, grace))
    return runnable(actions, seen.busy)


def _needed(stopping: list[Replica]) -> set[str]:
    """The services that these replicas may still call while they shut down."""
    order = spec_from_labels("", stopping).ordered
    rank = {service.name: index for index, service in enumerate(order)}
    return {
        dependency.service
        for index, service in enumerate(order)
        for dependency in service.dependencies
        if rank.get(dependency.service, -1) < index
    }
