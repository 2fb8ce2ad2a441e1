"""Divides a deploy into stages, if its new replicas are tested before they get the traffic."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from readyup.supervisor.model.proxies import parse_proxy_name
from readyup.supervisor.planner.condition import has_completed
from readyup.supervisor.planner.deploy.old_replicas import stop_first
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.observation import Observation


def stages_before_switch(goal: Goal, canaries: Collection[str] = ()) -> list[Goal]:
    """Return the goals to reach before `goal`: start the replicas, then run the `verify` jobs.

    In these, no proxied service switches to its new replicas. `canaries` names the services that
    have a canary afterwards.
    """
    services = goal.spec.services
    jobs = [slot for slot in goal.slots if services[slot.service].settings.verify]
    if not (must_verify(goal) or canaries):
        return []
    proxied = [name for name, service in services.items() if service.is_proxied]
    held = replace(goal, shares=dict.fromkeys([*proxied, *canaries], 0))
    if not must_verify(goal):
        return [held]
    early = [slot for slot in goal.slots if slot.service not in goal.late_proxies]
    started = replace(held, slots=tuple(slot for slot in early if slot not in jobs))
    verified = replace(held, slots=tuple(early))
    # A canary needs the proxies that will stay.
    return [started, verified, held] if canaries and goal.late_proxies else [started, verified]


def late_proxies(goal: Goal, seen: Observation) -> frozenset[str]:
    """Return the new proxies that take over from containers which could serve on for now."""
    serving = [r for r in seen.replicas if r.running and not r.draining]

    def is_late(name: str) -> bool:
        if (proxy := parse_proxy_name(name)) is None or proxy.kind != "proxy":
            return False
        own = [r for r in serving if r.service == name]
        behind = [r for r in serving if r.service == proxy.service]
        if any(map(goal.eligible, own)) or stop_first(goal.spec, goal.spec.services[proxy.service]):
            return False
        return any(own or not replica.is_proxied for replica in behind)

    return frozenset(slot.service for slot in goal.slots if is_late(slot.service))


def must_verify(goal: Goal) -> bool:
    """Whether a `verify` job runs on the way to the goal."""
    return any(
        slot.service in goal.recreate or not has_completed(service, slot, goal.completed)
        for slot in goal.slots
        if (service := goal.spec.services[slot.service]).settings.verify
    )
