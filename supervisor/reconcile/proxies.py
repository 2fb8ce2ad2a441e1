"""Keeps the latest state of each running proxy, and changes proxies' routes."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.routes import ProxyState, Routes
from readyup.supervisor.routing.haproxy_admin import load_routes, read_state
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.workers import Workers

log = get_logger(__name__)

# For this long after a replica has lost its traffic, its counters are read at the short interval.
_RECENT, _SHORT_INTERVAL = 3.0, 0.1
_JOIN_TIMEOUT = 0.1
_MAX_PARALLEL = 8


def read_states(containers: Containers, proxies: Sequence[Replica]) -> dict[str, ProxyState]:
    """Read each proxy once, and return the states by container id."""
    states = clock.parallel("proxy", partial(_read, containers), proxies, _MAX_PARALLEL)
    return {proxy.id: state for proxy, state in zip(proxies, states, strict=True)}


def _read(containers: Containers, proxy: Replica) -> ProxyState:
    began = clock.monotonic()
    try:
        return read_state(containers, proxy)
    except ReadyupError as error:
        log.debug("could not read %s: %s", proxy.name, error)
        return ProxyState(None, read_at=clock.monotonic(), routes_since=began, has_failed=True)


class ProxyMonitor:
    """Reads proxies in the background, so that one which hangs delays nothing else."""

    def __init__(self, containers: Containers, wake: Callable[[], None]) -> None:
        self._containers, self._wake = containers, wake
        # The seconds between two readings of a proxy.
        self.interval = 1.0
        self._workers = Workers("proxy")
        self._lock = threading.Lock()
        # Both by container id and run.
        self._states: dict[tuple[str, str], ProxyState] = {}
        self._reading: set[tuple[str, str]] = set()
        # By container id, the time before which a reading is out of date.
        self._changed_at: dict[str, float] = {}
        self._cleared_at = -math.inf

    def close(self) -> None:
        self._workers.join(_JOIN_TIMEOUT)

    def clear(self) -> None:
        """Forget all states, because another process may have changed the routes."""
        with self._lock:
            self._states, self._changed_at, self._cleared_at = {}, {}, clock.monotonic()

    def states(self, proxies: Iterable[Replica]) -> dict[str, ProxyState]:
        """Return the known states by container id, and start the readings that are due."""
        self._workers.check()
        by_key = {(proxy.id, proxy.run): proxy for proxy in proxies}
        with self._lock:
            self._states = {key: it for key, it in self._states.items() if key in by_key}
            due = [
                k for k in by_key if k not in self._reading and self._is_due(self._states.get(k))
            ]
            self._reading.update(due)
            known = {id_: state for (id_, _), state in self._states.items()}
        for key in due:
            self._workers.spawn(by_key[key].name, self._refresh, by_key[key])
        return known

    def set_routes(self, proxy: Replica, routes: Routes, addresses: Mapping[str, str]) -> None:
        state = None
        try:
            state = load_routes(self._containers, proxy, routes, addresses)
        finally:
            with self._lock:
                now = self._changed_at[proxy.id] = clock.monotonic()
                self._states.pop((proxy.id, proxy.run), None)
                if state:
                    self._states[proxy.id, proxy.run] = replace(
                        state, read_at=now, routes_since=now
                    )

    def _is_due(self, state: ProxyState | None) -> bool:
        if state is None:
            return True
        has_draining = state.routes and len(state.routes.serving) < len(state.routes.servers)
        is_recent = has_draining and state.read_at - state.routes_since < _RECENT
        return clock.monotonic() - state.read_at > (_SHORT_INTERVAL if is_recent else self.interval)

    def _refresh(self, proxy: Replica) -> None:
        key, began = (proxy.id, proxy.run), clock.monotonic()
        state = _read(self._containers, proxy)
        with self._lock:
            self._reading.discard(key)
            last = self._states.get(key)
            if last and state.has_failed:
                state = replace(last, read_at=state.read_at, has_failed=True)
            elif last and last.worker == state.worker:
                state = replace(state, routes_since=last.routes_since)
            if began >= max(self._changed_at.get(proxy.id, -math.inf), self._cleared_at):
                self._states[key] = state
        self._wake()
