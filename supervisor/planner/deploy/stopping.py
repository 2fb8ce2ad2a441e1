"""Plans `readyup stop`: what the ledger records, and the order in which containers stop."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from readyup.supervisor.model.intent import StopIntent
from readyup.supervisor.model.proxies import parse_proxy_name, service_behind
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import NO_RESTART, Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Dependency, Service
from readyup.supervisor.model.stopped import Stopped
from readyup.supervisor.model.system import SYSTEM_SERVICES
from readyup.supervisor.planner.actions import SetPolicy, SetRoutes, SlotAction, Stop, runnable
from readyup.supervisor.planner.condition import Condition, SlotState, has_completed, job_key
from readyup.supervisor.planner.deploy.addresses import addresses_of
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.routes import set_routes

_STOPPED = Condition("stopped", detail="it is stopped on purpose")
_STILL_RUNNING = Condition("unready", detail="it is running, but is recorded as stopped")


def state_for_stop(
    state: LedgerState,
    spec: Revision,
    slots: Sequence[SlotState],
    names: Collection[str],
    grace: float | None,
) -> LedgerState:
    """Return the state to write before these services stop. With no names, the project stops."""
    # A stopped worker may have exited with 0 too, so what has completed is decided now.
    slots = with_stopped(slots, state.stopped, state.completed)
    done = [it for it in slots if it.condition.state == "completed"]
    finished = {it.slot.service for it in done} - {
        it.slot.service for it in slots if it not in done
    }
    wanted = frozenset(names or map(service_behind, spec.services)) - finished
    before = state.stopped
    return replace(
        state,
        intent=StopIntent(sorted(wanted), grace),
        stopped=(
            Stopped(before.by_name | wanted, before.with_project - wanted)
            if names
            else Stopped(with_project=wanted)
        ),
        completed=sorted({*state.completed, *(job_key(it.service, it.slot) for it in done)}),
        addresses={**state.addresses, **addresses_of(slots)},
    )


def with_stopped(
    slots: Iterable[SlotState], stopped: Stopped, completed: Collection[str]
) -> list[SlotState]:
    """Return the slots, with those of the stopped services as neither ready nor failed."""

    def judged(it: SlotState) -> SlotState:
        if it.slot.service not in stopped:
            return it
        if it.replica and it.replica.alive:
            return replace(it, condition=_STILL_RUNNING)
        if has_completed(it.service, it.slot, completed):
            return it
        return replace(it, condition=_STOPPED)

    return [*map(judged, slots)]


def needs_through_jobs(spec: Revision, service: Service) -> list[Dependency]:
    """Return the service's dependencies, and then those of the jobs that it waits for."""
    found, passed = spec.needs(service), {service.name}
    for it in found:
        other = spec.services[it.service]
        is_job = other.is_job or it.condition == "service_completed_successfully"
        if is_job and other.name not in passed:
            passed.add(other.name)
            found += [d._replace(required=d.required and it.required) for d in spec.needs(other)]
    return found


def dependents_of(spec: Revision, names: Collection[str]) -> dict[str, list[str]]:
    """Return each other service that requires some of these, with those that it requires."""
    found = {
        it.name: sorted({d.service for d in needs if d.required and d.service in names})
        for it in spec.ordered
        if it.replicas and it.name not in names and (needs := needs_through_jobs(spec, it))
    }
    return {name: needed for name, needed in found.items() if needed}


@dataclass(frozen=True)
class StopPlan:
    """The next actions of a stop, and whether it has more to do than those."""

    actions: list[SlotAction]
    is_waiting: bool


def plan_stop(spec: Revision, intent: StopIntent, seen: Observation, now: float) -> StopPlan:
    """Stop dependents first, a proxy after its replicas, and the store last."""
    own = [
        it
        for it in seen.replicas
        if service_behind(it.service) in intent.services
        if it.id not in seen.refusals and it.host not in seen.unreachable_hosts
    ]
    # All lose their restart policy at once, so that a reboot brings back none of them.
    actions: list[SlotAction] = [SetPolicy(it, NO_RESTART) for it in own if it.policy != NO_RESTART]
    alive = [it for it in own if it.alive]
    due = _next_to_stop(spec, {service_behind(it.service) for it in alive})
    serving = {it.service for it in alive}
    for replica in (it for it in alive if service_behind(it.service) in due):
        grace = replica.grace if intent.grace is None else intent.grace
        if (proxy := parse_proxy_name(replica.service)) and proxy.service in serving:
            actions += _without_weights(replica, seen)
        elif not _has_traffic(replica, seen, now, grace):
            actions.append(Stop(replica, grace, keeps_name=True))
    return StopPlan(runnable(actions, seen.busy), bool(alive))


def _next_to_stop(spec: Revision, running: set[str]) -> set[str]:
    """Return the running services that none of the others depends on."""
    others = running - SYSTEM_SERVICES.keys()
    needed = {it for name in others for it in spec.with_dependencies([name]) - {name}}
    # Services that were deployed from different files can form a cycle.
    return (others - needed) or others or running


def _without_weights(proxy: Replica, seen: Observation) -> list[SetRoutes]:
    routes = seen.routes_of(proxy)
    if routes is None or not routes.has_target:
        return []
    servers = tuple(it._replace(weight=0, is_backup=False) for it in routes.servers)
    peers = tuple(it._replace(weight=0) for it in routes.peers)
    return [set_routes(proxy, replace(routes, servers=servers, peers=peers), seen)]


def _has_traffic(replica: Replica, seen: Observation, now: float, grace: float) -> bool:
    """Whether a proxy may send the replica requests, or it still has time for those it holds."""
    proxy, state = seen.proxy_of(replica), seen.state_of_proxy(replica)
    if proxy is None or proxy.id in seen.refusals:
        return False
    if state is None or seen.is_routed(replica):
        return True
    return now - state.routes_since < grace and bool(seen.traffic_of(replica).open)
