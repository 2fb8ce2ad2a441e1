"""Divides a deploy into stages, if its new replicas are tested before they get the traffic."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from readyup.supervisor.planner.condition import has_completed
from readyup.supervisor.planner.goal import Goal


def stages_before_switch(goal: Goal, canaries: Collection[str] = ()) -> list[Goal]:
    """Return the goals to reach before `goal`: start the replicas, then run the `verify` jobs.

    In these, no proxied service switches to its new replicas. `canaries` names the services that
    have a canary afterwards.
    """
    services = goal.spec.services
    jobs = [slot for slot in goal.slots if services[slot.service].settings.verify]
    must_verify = any(
        slot.service in goal.recreate
        or not has_completed(services[slot.service], slot, goal.completed)
        for slot in jobs
    )
    if not (must_verify or canaries):
        return []
    proxied = [name for name, service in services.items() if service.is_proxied]
    held = replace(goal, shares=dict.fromkeys([*proxied, *canaries], 0))
    started = replace(held, slots=tuple(slot for slot in goal.slots if slot not in jobs))
    return [started, held] if must_verify else [held]
