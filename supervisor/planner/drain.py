"""Decides whether a replica is removed at once, or first drains to finish its work."""

from __future__ import annotations

from readyup.supervisor.model.labels import service_from_label
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.planner.actions import Drain, Remove
from readyup.supervisor.planner.condition import Condition, SlotState
from readyup.supervisor.planner.observation import Observation

# A proxy may learn of a session a moment after a change of its routes.
_SESSION_DELAY = 1.0
# A command waits this long for requests to end, before it leaves their replica draining.
SHORT_REQUEST = 2.0


def may_drain(replica: Replica, seen: Observation, now: float) -> bool:
    """Whether the replica may still have work, and its drain deadline has not passed."""
    overdue = replica.drains_until is not None and now > replica.drains_until
    if overdue or replica.state != "running":
        return False
    return may_have_tasks(replica, seen) or may_have_traffic(replica, seen)


def may_have_tasks(replica: Replica, seen: Observation) -> bool:
    return seen.working.get(replica.id) is not False and service_from_label(replica).drains


def may_have_traffic(replica: Replica, seen: Observation) -> bool:
    """Whether a proxy may send the replica requests, or may have connections or sessions on it."""
    if seen.proxy_of(replica) is None:
        return False
    state, settings = seen.state_of_proxy(replica), service_from_label(replica).settings.proxy
    if state is None or seen.is_routed(replica):
        return True
    if settings and not settings.drain:
        return False
    if state.routes is None or state.has_failed:
        return True
    may_hide_session = state.routes.session_header and replica.server_name in state.traffic
    is_early = may_hide_session and state.read_at - state.routes_since < _SESSION_DELAY
    return bool(is_early) or not seen.traffic_of(replica).is_idle


def may_be_idle_soon(replica: Replica, seen: Observation, now: float) -> bool:
    """Whether it is too early to say that a replica with traffic has to drain."""
    proxy, state = seen.proxy_of(replica), seen.state_of_proxy(replica)
    if proxy is None or proxy.id in seen.refusals or not may_have_traffic(replica, seen):
        return False
    if state is None or seen.is_routed(replica):
        return True
    if seen.traffic_of(replica).sessions or (replica.draining and seen.traffic_of(replica).open):
        return False
    return now - state.routes_since < SHORT_REQUEST


def drain_once(replica: Replica, seen: Observation) -> list[Drain]:
    """Return a `Drain` action, unless the replica has already been told to drain."""
    return [] if replica.id in seen.working else [Drain(replica)]


def remove_action(replica: Replica, grace: float) -> Remove:
    """Return the action that removes a replica.

    A draining replica is not monitored, so if it has crashed, the action reports that failure.
    """
    if not (replica.draining and not replica.alive and (replica.oom or _crashed(replica))):
        return Remove(replica, grace)
    condition = Condition("failed", "oom" if replica.oom else "exited")
    return Remove(
        replica,
        grace,
        report=SlotState(service_from_label(replica), replica.place, replica, condition),
    )


def _crashed(replica: Replica) -> bool:
    # Higher codes mean that a signal killed it, and usually readyup sent that signal.
    return 0 < (replica.exit_code or 0) < 128
