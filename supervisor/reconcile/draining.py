"""What is done for a replica's work when readyup drains, stops or removes it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from readyup.supervisor.backend.containers import Provider
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.replica import NO_RESTART, Replica
from readyup.supervisor.model.spec import Service
from readyup.supervisor.probes import Target
from readyup.supervisor.probes.network import NoAnswer, fetch, parsed
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.tasks.queue import Queue
from readyup.supervisor.util import clock

# The daemon asks this often whether a replica that drains is still at work.
_ASK_AGAIN = 3.0


class Parting:
    def __init__(self, provider: Provider, store: StoreClient) -> None:
        self._provider, self._store = provider, store
        # By container id: whether it had work, and when it was asked.
        self._answers: dict[str, tuple[bool, float]] = {}

    def working(self, present: set[str], *, recent: bool) -> dict[str, bool]:
        """Return the answers so far. With `recent`, an old yes no longer counts."""
        for id_ in list(self._answers):
            if id_ not in present:
                del self._answers[id_]
        oldest = clock.monotonic() - _ASK_AGAIN if recent else -math.inf
        answers = self._answers.copy().items()
        return {id_: busy for id_, (busy, at) in answers if not busy or at > oldest}

    def drain(self, service: Service, replica: Replica) -> None:
        """Have it take no new work, and note whether it has any."""
        seconds = service.tasks.drain
        if queue := Queue.served_by(self._store, replica):
            # Marked first, so that a worker which leaves is never taken for one that failed.
            self._mark(replica, seconds)
            try:
                busy = queue.run("drain", replica.name, math.ceil(seconds * 1000)) > 0
            except ReadyupError:
                # One that was never told would go on taking tasks.
                busy = replica.draining
        elif busy := self._says_busy(service, replica):
            self._mark(replica, seconds)
            self._provider.withdraw(replica)
        self._answers[replica.id] = busy and seconds > 0, clock.monotonic()

    def resume(self, replica: Replica) -> None:
        """A stopped replica is about to get a new run, which drains nothing."""
        self._answers.pop(replica.id, None)
        if replica.draining:
            self._provider.rename(replica, replica.name)

    @contextmanager
    def stopping(self, replica: Replica, grace: float, *, blamed: bool) -> Iterator[None]:
        """Go round a stop. Leases cover for a store that does not answer."""
        queue = Queue.served_by(self._store, replica)
        with suppress(ReadyupError):
            if queue and not blamed:
                queue.run("excuse", replica.name, math.ceil(grace * 1000))
        yield
        with suppress(ReadyupError):
            if queue:
                queue.run("vacate", replica.name, "it was stopped" + " after failing" * blamed)

    def forget(self, replica: Replica) -> None:
        how = "it was removed" if replica.alive else f"it exited with code {replica.exit_code}"
        with suppress(ReadyupError):
            if queue := Queue.served_by(self._store, replica):
                queue.run("forget", replica.name, how)

    def _mark(self, replica: Replica, seconds: float) -> None:
        if replica.policy != NO_RESTART:
            self._provider.set_policy(replica, NO_RESTART)
        if not replica.draining:
            self._provider.rename(replica, replica.name_to_drain_until(clock.monotonic() + seconds))

    def _says_busy(self, service: Service, replica: Replica) -> bool:
        probe = next((it for it in service.probes if it["kind"] == "agentcore"), None)
        if probe is None:
            return False
        target = Target(replica, self._provider, self._store, proven=True)
        try:
            with target.cleanup:
                _, body = fetch(target, probe["port"], probe.get("path", "/ping"), {})
        except NoAnswer:
            # One missed answer must not cost an hour's work; the deadline ends a real silence.
            return replica.draining
        answer = parsed(body)
        return isinstance(answer, dict) and answer.get("status") == "HealthyBusy"
