"""Adds up the proxies' counters, which start again at each change of their routes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from readyup.supervisor.model.proxies import parse_proxy_name
from readyup.supervisor.model.routes import Traffic
from readyup.supervisor.planner.observation import Observation


class TrafficTotals:
    """Counts each proxied service's requests and errors. A count never falls.

    The requests between the last reading and a change of routes are missed.
    """

    def __init__(self) -> None:
        self._totals: dict[str, Traffic] = {}
        # By the id of a proxy: the run and the worker that its last counts came from, and those.
        self._last: dict[str, tuple[tuple[str, str], Traffic]] = {}

    def update(self, seen: Observation) -> Mapping[str, Traffic]:
        """Return the totals by service, with the connections and sessions that are open now."""
        totals = {name: Traffic(it.requests, it.errors) for name, it in self._totals.items()}
        present = {replica.id for replica in seen.replicas}
        self._last = {id_: it for id_, it in self._last.items() if id_ in present}
        for proxy in seen.readable_proxies:
            name, state = parse_proxy_name(proxy.service), seen.proxies.get(proxy.id)
            if not (name and name.kind == "proxy" and state and state.worker):
                continue
            source = proxy.run, state.worker
            now = sum(state.traffic.values(), Traffic(state.unserved, state.unserved))
            last_source, last = self._last.get(proxy.id, (None, Traffic()))
            last = last if last_source == source else Traffic()
            new = replace(
                now,
                requests=max(now.requests - last.requests, 0),
                errors=max(now.errors - last.errors, 0),
            )
            totals[name.service] = totals.get(name.service, Traffic()) + new
            self._last[proxy.id] = source, now
        self._totals = totals
        return totals
