"""Chooses which replicas get a proxied service's traffic during a deploy or its undo."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from readyup.supervisor.model.replica import NO_RESTART, Replica
from readyup.supervisor.model.routes import MAX_WEIGHT
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.actions import SetRoutes, SlotAction, Start, Stop
from readyup.supervisor.planner.deploy.old_replicas import parallelism
from readyup.supervisor.planner.deploy.rollout_progress import RolloutProgress
from readyup.supervisor.planner.drain import SHORT_REQUEST
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.routes import Weights, is_starting, should_serve


class RolloutRoutes:
    """Adds the changes of routes to one round of a rollout."""

    def __init__(
        self, goal: Goal, seen: Observation, now: float, progress: RolloutProgress
    ) -> None:
        self._goal, self._seen, self._now, self._progress = goal, seen, now, progress

    def around(self, actions: Sequence[SlotAction]) -> tuple[list[SlotAction], bool]:
        """Return the actions with the changes of routes, and whether something is awaited.

        A replica is stopped only after it has lost its traffic, and has had some time to finish
        what it holds.
        """
        groups = self._progress.proxy_groups
        stops = [it for it in actions if isinstance(it, Stop | Start) and it.replica.running]
        stops = [it for it in stops if it.replica.is_proxied]
        leaving = {it.replica.id for it in stops}
        changes = list(self._changes(leaving))
        is_pending = any(group.is_pending for group in groups)
        held = [it for it in stops if self._must_wait(it.replica, changes)]
        ready = [action for action in actions if action not in held]
        return [*ready, *changes], bool(held) or is_pending

    def _changes(self, leaving: Collection[str]) -> Iterator[SetRoutes]:
        for group in self._progress.proxy_groups:
            service = self._goal.spec.services.get(group.name.service)
            if service is None or not service.is_proxied or group.is_pending:
                continue
            slots = self._progress.services.get(service.name, [])
            new = [it.replica for it in slots if it.replica and should_serve(it, self._seen)]
            new = [replica for replica in new if replica.id not in leaving]
            if group.name.kind == "proxy":
                weights = self._weights(service, new, leaving)
                backups = self._backups(service) - {*weights, *leaving}
                yield from group.actions(
                    service, weights, is_starting=is_starting(slots), backups=backups
                )
            elif not is_starting(slots):
                yield from group.actions(service, _equal(new), is_starting=False)

    def _backups(self, service: Service) -> set[str]:
        """Return the ids of the old replicas that would come back after a reboot.

        The new ones get their restart policy only after the commit.
        """
        old = self._progress.old_replicas.running(service.name)
        return {r.id for r in old if r.policy != NO_RESTART and not self._goal.undoing}

    def _weights(self, service: Service, new: list[Replica], leaving: Collection[str]) -> Weights:
        goal, progress = self._goal, self._progress
        slots = progress.services.get(service.name, [])
        old = [r for r in progress.old_replicas.with_traffic(service.name) if r.id not in leaving]
        if not (old or new):
            # Replicas that fail their probes may only be overloaded.
            routed = (it.replica for it in slots if it.replica and self._seen.is_routed(it.replica))
            return _equal([r for r in routed if r.running and r.id not in leaving])
        if not (old and new):
            return _equal(old or new) if slots else {}
        if progress.old_replicas.is_on_trial(service.name):
            return _split(old, new, goal.shares[service.name])
        is_settled = all(map(progress.is_settled, slots))
        is_rolling = parallelism(goal.spec, service)
        is_due = progress.all_ready or progress.has_waiting_dependents(service)
        if is_settled and (is_due or is_rolling or goal.undoing):
            return _equal(new)
        if is_rolling or goal.undoing:
            replaced = {replica.place for replica in new}
            return _equal([*new, *(r for r in old if r.place not in replaced)])
        return _equal([*old, *filter(self._seen.is_routed, new)])

    def _must_wait(self, replica: Replica, changes: Sequence[SetRoutes]) -> bool:
        proxy = self._seen.proxy_of(replica)
        if proxy is None or proxy.id in self._seen.refusals:
            return False
        if (state := self._seen.proxies.get(proxy.id)) is None:
            return self._seen.awaits_state(proxy)
        if self._seen.is_routed(replica):
            # A proxy that this rollout does not keep will never lose the route.
            conditions = (it.condition for it in self._progress.slots if it.replica == proxy)
            is_kept = any(not (it.reason or it.awaits_start) for it in conditions)
            service = self._goal.spec.services.get(replica.service)
            return is_kept and service is not None and service.is_proxied
        patience = self._goal.grace(replica)
        if not (state.routes and state.routes.has_target):
            # The service is down for as long as this waits.
            patience = min(patience, SHORT_REQUEST)
        has_time = self._now - state.routes_since < patience
        return has_time and bool(self._seen.traffic_of(replica).open)


def _equal(replicas: Sequence[Replica]) -> Weights:
    return {replica.id: 1 for replica in replicas}


def _split(old: Sequence[Replica], new: Sequence[Replica], percent: int) -> Weights:
    """Return the weights that give the new replicas a percentage of the traffic."""
    if not percent:
        return _equal(old)
    shares = [(r, (100 - percent) / len(old)) for r in old] + [(r, percent / len(new)) for r in new]
    by_host = defaultdict[str, float](float)
    for replica, share in shares:
        by_host[replica.host] += share
    # A peer's weight is the sum for its host, so that sum must stay within the limit.
    scale = MAX_WEIGHT / max(by_host.values())
    return {replica.id: max(round(share * scale), 1) for replica, share in shares}
