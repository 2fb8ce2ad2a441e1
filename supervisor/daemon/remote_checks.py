"""Runs an installed daemon's checks of the project's other hosts."""

from __future__ import annotations

import http.client
import math
import socket
from collections.abc import Callable, Mapping
from contextlib import closing

from readyup.supervisor.planner.healing.other_hosts import RemoteCheck
from readyup.supervisor.planner.observation import Reach
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.workers import Workers

log = get_logger(__name__)

_INTERVAL = 3.0
_TIMEOUT = 2.0
_JOIN_TIMEOUT = 0.1


class RemoteChecker:
    """Checks in the background, so that a host which does not respond delays nothing."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake, self._workers, self._lock = wake, Workers("remote check"), clock.lock()
        self._results: dict[RemoteCheck, Reach] = {}
        self._running: set[RemoteCheck] = set()
        self._cleared_at = -math.inf

    def close(self) -> None:
        self._workers.join(_JOIN_TIMEOUT)

    def clear(self) -> None:
        """Forget all results, because a command may have changed the other hosts."""
        with self._lock:
            self._results, self._cleared_at = {}, clock.monotonic()

    def results(self, checks: frozenset[RemoteCheck]) -> Mapping[RemoteCheck, Reach]:
        """Return the latest results of these checks, and start those that are due."""
        self._workers.check()
        with self._lock:
            self._results = {it: self._results[it] for it in checks & self._results.keys()}
            known, oldest = dict(self._results), clock.monotonic() - _INTERVAL
            waiting = checks - self._running
            due = [it for it in waiting if it not in known or known[it].checked_at < oldest]
            self._running.update(due)
        for check in due:
            self._workers.spawn(check.service, self._run, check)
        return known

    def _run(self, check: RemoteCheck) -> None:
        began = clock.monotonic()
        is_up = _ask_proxy(check) if check.proxy else _accepts_connections(check)
        with self._lock:
            self._running.discard(check)
            last = self._results.get(check)
            result = next_reach(last, began, is_up)
            if began >= self._cleared_at:
                self._results[check] = result
        if last is None or (last.up_for is None) != (result.up_for is None):
            self._wake()


def next_reach(last: Reach | None, began: float, is_up: bool | None) -> Reach:
    """Return a check's result. `is_up` is None if nothing answered."""
    if not is_up:
        return Reach(began, None, has_answered=is_up is not None)
    if last is None:
        return Reach(began, math.inf)
    return Reach(began, 0.0 if last.up_for is None else last.up_for + began - last.checked_at)


def _ask_proxy(check: RemoteCheck) -> bool | None:
    try:
        connection = http.client.HTTPConnection(check.address, check.ports[0], timeout=_TIMEOUT)
        with closing(connection):
            connection.request("GET", check.path)
            return {200: True, 503: False}.get(connection.getresponse().status)
    except (OSError, http.client.HTTPException) as error:
        log.debug("%s does not respond: %s", check.proxy, error)
        return None


def _accepts_connections(check: RemoteCheck) -> bool | None:
    for port in check.ports:
        with ignoring(OSError):
            socket.create_connection((check.address, port), _TIMEOUT).close()
            return True
    return None
