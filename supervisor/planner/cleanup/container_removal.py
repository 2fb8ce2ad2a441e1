"""Plans the removal of containers: dependents first, system services last."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from readyup.supervisor.model.intent import FinishIntent
from readyup.supervisor.model.labels import spec_from_labels
from readyup.supervisor.model.proxies import service_behind
from readyup.supervisor.model.replica import Replica, RestartPolicy
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.system import SYSTEM_SERVICES, Role
from readyup.supervisor.planner.actions import SetPolicy, SlotAction, runnable
from readyup.supervisor.planner.data.ledger_view import LedgerView
from readyup.supervisor.planner.drain import drain_once, may_be_idle_soon, may_drain, remove_action
from readyup.supervisor.planner.goal import SHORT_GRACE
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.routes import without_removed


def plan_removals(
    seen: Observation,
    *,
    keep: Collection[str],
    policies: Mapping[str, RestartPolicy],
    short_grace: Collection[str] = (),
    now: float | None = None,
    only_proxied: bool = False,
) -> list[SlotAction]:
    """Give the containers in `policies` those restart policies, and remove all but `keep`.

    If `now` is given, containers that still have work are drained instead of removed. With
    `only_proxied`, that applies only to proxied ones. Those in `short_grace` are stopped with
    `SHORT_GRACE`.
    """
    actionable = [r for r in seen.replicas if r.id not in seen.refusals]
    actions: list[SlotAction] = [
        SetPolicy(r, policies[r.id]) for r in actionable if policies.get(r.id, r.policy) != r.policy
    ]
    to_remove = [r for r in actionable if r.id not in keep]
    system = [r for r in seen.replicas if r.service in SYSTEM_SERVICES]
    # A replica cannot finish its tasks once the store is gone.
    loses_system = {r.service for r in system} != {r.service for r in system if r.id in keep}
    if now is not None:
        finishing = _finishing_on_leaving_hosts(seen, keep, now)
        to_remove = [r for r in to_remove if r not in finishing]
        seen = _without_proxies_to_remove(seen, keep)
        candidates = (
            r for r in to_remove if seen.proxy_of(r) or not (only_proxied or loses_system)
        )
        draining = {r.id: r for r in candidates if may_drain(r, seen, now)}
        undecided = {id_ for id_, r in draining.items() if may_be_idle_soon(r, seen, now)}
        # One reload serves for all the containers that are being removed.
        is_last_step = len(draining) == len(to_remove) and not undecided
        if is_last_step or any(map(seen.is_routed, to_remove)):
            actions += without_removed(seen, keep)
        # Drain before removing anything. An IP address that a removal frees could keep a draining
        # replica from dropping its service alias.
        decided = (r for r in draining.values() if r.id not in undecided)
        if drains := [action for r in decided for action in drain_once(r, seen)]:
            return runnable([*actions, *drains], seen.busy)
        to_remove = [r for r in to_remove if r.id not in draining]
    needed = _services_in_use([r for r in to_remove if r.alive and r.id not in short_grace])
    for it in SYSTEM_SERVICES.values():
        if any(it.client_variable in r.environment for r in to_remove):
            needed.add(it.name)
    needed |= _proxies_in_use(to_remove)
    for replica in to_remove:
        if replica.service not in needed or not replica.alive:
            grace = min(replica.grace, SHORT_GRACE) if replica.id in short_grace else replica.grace
            actions.append(remove_action(replica, grace))
    return runnable(actions, seen.busy)


def awaits_proxies(seen: Observation, keep: Collection[str], now: float) -> bool:
    """Whether `plan_removals` may have more to do once the proxies have been read again."""
    if _finishing_on_leaving_hosts(seen, keep, now):
        return True
    seen = _without_proxies_to_remove(seen, keep)
    leaving = (r for r in seen.replicas if r.id not in keep and r.id not in seen.refusals)
    return any(map(seen.awaits_state, seen.readable_proxies)) or any(
        may_drain(r, seen, now) and may_be_idle_soon(r, seen, now) for r in leaving
    )


def _finishing_on_leaving_hosts(
    seen: Observation, keep: Collection[str], now: float
) -> list[Replica]:
    """Return the replicas that lose their proxy but still have requests, with those proxies.

    They get their stop grace period, from the moment when the other hosts stopped using them.
    """
    found = []
    for replica in (r for r in seen.replicas if r.running and r.id not in keep):
        proxy, state = seen.proxy_of(replica), seen.state_of_proxy(replica)
        others = (
            seen.state_of_proxy(r)
            for r in seen.replicas
            if r.service == replica.service and r.id in keep
        )
        switched_at = max((it.routes_since for it in others if it), default=-math.inf)
        if proxy and proxy.id not in keep and now - switched_at < replica.grace:
            is_idle = state and state.read_at > switched_at and not seen.traffic_of(replica).open
            found += [] if is_idle else [replica, proxy]
    return found


def _without_proxies_to_remove(seen: Observation, keep: Collection[str]) -> Observation:
    """A replica cannot drain through a proxy that is removed too."""
    leaving = [proxy for proxy in seen.readable_proxies if proxy.id not in keep]
    if not leaving:
        return seen
    return replace(seen, replicas=tuple(r for r in seen.replicas if r not in leaving))


def _proxies_in_use(stopping: list[Replica]) -> set[str]:
    """Return the proxies whose replicas may still answer requests while they shut down."""
    serving = {r.service for r in stopping if r.alive and r.is_proxied}
    return {r.service for r in stopping if service_behind(r.service) in serving} - serving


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
