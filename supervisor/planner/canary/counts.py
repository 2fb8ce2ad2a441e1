"""Adds up a canary's requests over all proxies, whose counters start again at each reload."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import reduce

from readyup.supervisor.model.proxies import parse_proxy_name
from readyup.supervisor.model.routes import ProxyState, Traffic
from readyup.supervisor.planner.canary.verdict import Counts
from readyup.supervisor.planner.observation import Observation

# A proxy's container, its run, and one of its workers.
_Worker = tuple[str, str, str]


class RequestCounter:
    """Counts one service's requests, from the first reload after the observation `before`."""

    def __init__(self, service: str, before: Observation) -> None:
        self._service = service
        self._earlier = {worker for worker, _ in self._states(before)}
        # The last reading of each worker, by server name.
        self._readings: dict[tuple[_Worker, str], Counts] = {}

    def is_readable(self, seen: Observation) -> bool:
        states = [state for _, state in self._states(seen)]
        return bool(states) and not any(state.has_failed for state in states)

    def count(
        self, seen: Observation, new: Collection[str], old: Collection[str]
    ) -> tuple[Counts, Counts]:
        """Return the counts of the new and of the old replicas, given by their server names."""
        unfinished = dict.fromkeys([*new, *old], 0)
        for worker, state in self._states(seen):
            for name in unfinished.keys() & state.traffic if worker not in self._earlier else ():
                traffic = state.traffic[name]
                self._readings[worker, name] = _finished(traffic)
                # An old replica may hold streams from before the canary, which `open` includes.
                unfinished[name] += traffic.open if name in new else traffic.begun - traffic.ended

        def total(names: Collection[str]) -> Counts:
            own = (counts for (_, name), counts in self._readings.items() if name in names)
            return reduce(Counts.plus, own, Counts(0, 0, sum(unfinished[it] for it in names)))

        return total(new), total(old)

    def _states(self, seen: Observation) -> Iterator[tuple[_Worker, ProxyState]]:
        for proxy in seen.readable_proxies:
            state = seen.proxies.get(proxy.id)
            if state and parse_proxy_name(proxy.service) == ("proxy", self._service):
                yield (proxy.id, proxy.run, state.worker), state


def _finished(traffic: Traffic) -> Counts:
    """A request has also failed if it ended with no answer, as when its client gave up waiting."""
    unanswered = max(traffic.ended - traffic.requests, 0)
    failed = traffic.errors + unanswered
    return Counts(max(traffic.ended - failed, 0), failed)
