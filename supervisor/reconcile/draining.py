"""Lets a replica finish its work before it is stopped, and releases its tasks afterwards."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from readyup.supervisor.backend.runtime import Runtime
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.replica import NO_RESTART, Replica
from readyup.supervisor.model.spec import Service
from readyup.supervisor.probes import Target
from readyup.supervisor.probes.network import NoResponseError, fetch, parse_json
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.tasks.queue import Queue
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger, ignoring

log = get_logger(__name__)

# How often the daemon checks whether a draining replica is still busy.
_BUSY_CHECK_INTERVAL = 3.0


class Drainer:
    """Stops new work from reaching replicas, and tracks which of them are still busy."""

    def __init__(self, runtime: Runtime, store: StoreClient) -> None:
        self._runtime, self._store = runtime, store
        # By container id: whether the replica was busy, and when that was checked.
        self._busy_checks: dict[str, tuple[bool, float]] = {}

    def busy_replicas(self, present: set[str], *, recent: bool) -> dict[str, bool]:
        """Return, by container id, whether each drained replica was busy when last checked.

        With `recent`, an old result of "busy" is left out, so that the replica is checked again.
        """
        for id_ in list(self._busy_checks):
            if id_ not in present:
                del self._busy_checks[id_]
        oldest = clock.monotonic() - _BUSY_CHECK_INTERVAL if recent else -math.inf
        checks = self._busy_checks.copy().items()
        return {id_: busy for id_, (busy, at) in checks if not busy or at > oldest}

    def drain(self, service: Service, replica: Replica) -> None:
        """Stop new work from reaching the replica, and record whether it is busy."""
        seconds = service.tasks.drain
        if replica.is_proxied and (proxy := service.settings.proxy):
            self._mark_draining(replica, max(proxy.drain, seconds if service.drains else 0))
            replica = self._runtime.inspect(replica.id) or replica
        if queue := Queue.served_by(self._store, replica):
            # The mark comes first, so that a worker which then exits does not count as failed.
            self._mark_draining(replica, seconds)
            try:
                busy = queue.run("drain", replica.name, math.ceil(seconds * 1000)) > 0
            except ReadyupError as error:
                log.debug("could not ask %s to drain: %s", replica.name, error)
                # A worker that never got the drain request would keep taking tasks, so it only
                # counts as busy if it was draining already.
                busy = replica.draining
        elif busy := self._reports_busy(service, replica):
            self._mark_draining(replica, seconds)
            self._runtime.remove_alias(replica)
        self._busy_checks[replica.id] = busy and seconds > 0, clock.monotonic()

    def resume(self, replica: Replica) -> None:
        """Clear the draining mark of a stopped replica that is about to be started again."""
        self._busy_checks.pop(replica.id, None)
        if replica.draining:
            self._runtime.rename(replica, replica.name)

    @contextmanager
    def stopping(self, replica: Replica, grace: float, *, blamed: bool) -> Iterator[None]:
        """Wrap a container's stop: tell its task queue before, and release its tasks after.

        `blamed` says that it is stopped because it failed. If the store is unreachable, the tasks
        are released when their leases expire.
        """
        queue = Queue.served_by(self._store, replica)
        with ignoring(ReadyupError):
            if queue and not blamed:
                queue.run("excuse", replica.name, math.ceil(grace * 1000))
        yield
        with ignoring(ReadyupError):
            if queue:
                reason = "it was stopped after failing" if blamed else "it was stopped"
                queue.run("vacate", replica.name, reason)

    def _mark_draining(self, replica: Replica, seconds: float) -> None:
        """Turn off the restart policy, and record the drain deadline in the container's name."""
        if replica.policy != NO_RESTART:
            self._runtime.set_policy(replica, NO_RESTART)
        if not replica.draining:
            self._runtime.rename(replica, replica.name_to_drain_until(clock.monotonic() + seconds))

    def _reports_busy(self, service: Service, replica: Replica) -> bool:
        """Return whether the replica's AgentCore ping reports work in progress."""
        probe = next((it for it in service.probes if it["kind"] == "agentcore"), None)
        if probe is None:
            return False
        target = Target(replica, self._runtime, self._store, proven=True)
        try:
            with target.cleanup:
                _, body = fetch(target, probe["port"], probe.get("path", "/ping"), {})
        except NoResponseError as error:
            log.debug("could not ask %s whether it is busy: %s", replica.name, error)
            # One missed response must not abort a long job. If the replica never responds again,
            # the drain deadline stops it.
            return replica.draining
        answer = parse_json(body)
        return isinstance(answer, dict) and answer.get("status") == "HealthyBusy"
