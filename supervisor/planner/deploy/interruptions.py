"""Warns of the ports and proxies that a deploy is about to interrupt."""

from __future__ import annotations

import math
from dataclasses import replace

from readyup.supervisor.model.proxies import parse_proxy_name
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.deploy.old_replicas import parallelism, stop_first
from readyup.supervisor.planner.goal import Goal, slot_states
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.util.text import listed


def interruption_warnings(goal: Goal, seen: Observation) -> dict[str, list[str]]:
    """Return, by service, a warning if its clients will lose their connections or be refused."""
    slots = slot_states(goal, seen, now=-math.inf)
    staying = {it.replica.id for it in slots if it.replica and it.slot.service not in goal.restart}
    staying |= goal.protected
    wanted, stopping = set(goal.slots), dict[str, list[Replica]]()
    for r in seen.replicas:
        if r.running and not r.draining and r.place in wanted and r.id not in staying:
            stopping.setdefault(r.service, []).append(r)
    found = {n: _warning(goal, goal.spec.services[n], replicas) for n, replicas in stopping.items()}
    return {name: [text] for name, text in found.items() if text}


def _warning(goal: Goal, service: Service, stopping: list[Replica]) -> str | None:
    if proxy := parse_proxy_name(service.name):
        verb = "restarted" if service.name in goal.restart else "replaced"
        text = f"The proxy of {proxy.service} is {verb}, which drops its connections."
        return text if proxy.kind == "proxy" else None
    if all(replica.is_proxied for replica in stopping):
        reason = stop_first(goal.spec, service)
        is_rolling = 0 < parallelism(goal.spec, service) < service.replicas
        if not (reason and service.is_proxied) or is_rolling:
            return None
        return (
            f"{service.name} stops before its new replicas start, because of {reason}. In between, "
            "its proxy has no replica to send requests to; set `hold` to make them wait for one."
        )
    ports = sorted({port.removesuffix("/tcp") for it in stopping for port in it.host_ports})
    published = [it for it in ports if it in _published(service)]
    text = f"This interrupts port {listed(published)} of {service.name}"
    if service.is_proxied:
        text = text if published else f"This interrupts {service.name}"
        return f"{text} once, while its new proxy takes over."
    if not published:
        return None
    if service.proxy_obstacle:
        return f"{text}."
    if reason := stop_first(
        goal.spec, replace(service, settings=service.settings.updated(proxy={}))
    ):
        return f"{text}. Because of {reason}, `proxy: true` would not prevent that."
    return f"{text}. With `proxy: true` under its x-readyup, an update drops no request."


def _published(service: Service) -> set[str]:
    return {
        f"{port.get('published')}/{port.get('protocol', 'tcp')}".removesuffix("/tcp")
        for port in service.published_ports
    }
