"""Adds up the proxies' counters, which start again at each change of their routes."""

from __future__ import annotations

from collections.abc import Mapping

from readyup.supervisor.model.proxies import parse_proxy_name
from readyup.supervisor.model.routes import Traffic
from readyup.supervisor.planner.observation import Observation


class TrafficTotals:
    """Counts each proxied service's requests and errors. A count never falls."""

    def __init__(self) -> None:
        self._totals: dict[str, Traffic] = {}
        # By the id and the run of a proxy, what has been counted of each of its workers.
        self._counted: dict[tuple[str, str], Mapping[str, Traffic]] = {}

    def update(self, seen: Observation) -> Mapping[str, Traffic]:
        """Return the totals by service, with the connections that are open now."""
        totals = {name: Traffic(it.requests, it.errors) for name, it in self._totals.items()}
        present = {(replica.id, replica.run) for replica in seen.replicas}
        self._counted = {key: it for key, it in self._counted.items() if key in present}
        for proxy in seen.readable_proxies:
            name, state = parse_proxy_name(proxy.service), seen.proxies.get(proxy.id)
            if not (name and name.kind == "proxy" and state and state.totals):
                continue
            total = totals.get(name.service, Traffic())
            total += Traffic(open=sum(it.open for it in state.traffic.values()))
            counted = self._counted.get((proxy.id, proxy.run), {})
            for worker, now in state.totals.items():
                last = counted.get(worker, Traffic())
                total += Traffic(
                    max(now.requests - last.requests, 0), max(now.errors - last.errors, 0)
                )
            totals[name.service], self._counted[proxy.id, proxy.run] = total, state.totals
        self._totals = totals
        return totals
