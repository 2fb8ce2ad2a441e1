"""Plans the removal of containers: dependents first, system services last."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from readyup.supervisor.model.intent import FinishIntent
from readyup.supervisor.model.labels import spec_from_labels
from readyup.supervisor.model.replica import Replica, RestartPolicy
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.system import SYSTEM_SERVICES, Role
from readyup.supervisor.planner.actions import SetPolicy, SlotAction, runnable
from readyup.supervisor.planner.drain import drain_once, may_drain, remove_action
from readyup.supervisor.planner.goal import SHORT_GRACE
from readyup.supervisor.planner.ledger_view import LedgerView
from readyup.supervisor.planner.observation import Observation


def plan_removals(
    seen: Observation,
    *,
    keep: Collection[str],
    policies: Mapping[str, RestartPolicy],
    short_grace: Collection[str] = (),
    now: float | None = None,
) -> list[SlotAction]:
    """Give the containers in `policies` those restart policies, and remove all but `keep`.

    If `now` is given, containers that still have work are drained instead of removed. Those in
    `short_grace` are stopped with `SHORT_GRACE`.
    """
    actionable = [r for r in seen.replicas if r.id not in seen.refusals]
    actions: list[SlotAction] = [
        SetPolicy(r, policies[r.id]) for r in actionable if policies.get(r.id, r.policy) != r.policy
    ]
    to_remove = [r for r in actionable if r.id not in keep]
    system = [r for r in seen.replicas if r.role is Role.SYSTEM]
    # A replica cannot finish its tasks once the store is gone.
    loses_system = {r.service for r in system} != {r.service for r in system if r.id in keep}
    if now is not None and not loses_system:
        draining = {r.id: r for r in to_remove if may_drain(r, seen, now)}
        # Drain before removing anything. An IP address that a removal frees could keep a draining
        # replica from dropping its service alias.
        if drains := [action for r in draining.values() for action in drain_once(r, seen)]:
            return runnable([*actions, *drains], seen.busy)
        to_remove = [r for r in to_remove if r.id not in draining]
    needed = _services_in_use([r for r in to_remove if r.alive and r.id not in short_grace])
    for it in SYSTEM_SERVICES.values():
        if any(it.client_variable in r.environment for r in to_remove):
            needed.add(it.name)
    for replica in to_remove:
        if replica.service not in needed or not replica.alive:
            grace = min(replica.grace, SHORT_GRACE) if replica.id in short_grace else replica.grace
            actions.append(remove_action(replica, grace))
    return runnable(actions, seen.busy)


def _services_in_use(stopping: list[Replica]) -> set[str]:
    """Return the services that these replicas may still call while they shut down."""
    order = spec_from_labels("", stopping).ordered
    rank = {service.name: index for index, service in enumerate(order)}
    return {
        dependency.service
        for index, service in enumerate(order)
        for dependency in service.dependencies
        if rank.get(dependency.service, -1) < index
    }


def superseded_by(intent: FinishIntent, ledger: LedgerView) -> Callable[[Replica], bool]:
    """Return a predicate for the containers that a committed deploy removes."""
    keep = set(intent.keep)

    def is_superseded(replica: Replica) -> bool:
        # A one-off container may have started since the deploy listed what stays.
        return replica.id not in keep and replica.role is not Role.ONE_OFF and ledger.knows(replica)

    return is_superseded


def keeping_replacements(
    intent: FinishIntent, spec: Revision, replicas: Sequence[Replica]
) -> FinishIntent:
    """Return the intent, also keeping the replicas that the daemon has created since then."""
    taken = {replica.place for replica in replicas if replica.id in intent.keep}
    new = [r.id for r in replicas if r.running and spec.wanted_as(r) and r.place not in taken]
    return replace(intent, keep=intent.keep + new)
