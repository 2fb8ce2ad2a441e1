"""Keeps a current picture of a set of containers and of what their probes say."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from readyup.supervisor.backend.containers import Closeable, Containers
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.probes.runner import Probers
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.util import clock

_AT_ONCE = 6

# Gives the service to probe a replica as, or None if it is not to be probed.
Judge = Callable[[Replica], Service | None]


class Observer:
    """Events only say where to look. Everything is looked at again every `resync` seconds."""

    def __init__(
        self,
        containers: Containers,
        labels: Mapping[str, str],
        *,
        only: Collection[str] | None = None,
        adapt: Callable[[Replica], Replica] = lambda replica: replica,
    ) -> None:
        self._containers, self._labels, self._adapt = containers, labels, adapt
        self._only = only
        self.store = StoreClient(containers)
        self.probers = Probers(containers, self.store, self._evidence_changed)
        self.wake = clock.event()
        self.resync = 2.0
        self.proven: Mapping[str, str] = {}
        # The code of each container's last exit, which a restart erases from the engine.
        self.exits: dict[str, int] = {}
        self._replicas: dict[str, Replica] = {}
        self._lock = threading.Lock()
        self._dirty: set[str] = set()
        self._synced = -float("inf")
        self._watch: Closeable | None = None

    def subscribe(self) -> None:
        self._watch = self._containers.watch(self._labels, self.hint)

    def close(self) -> None:
        if self._watch:
            self._watch.close()
        self.probers.close()
        self.store.close()

    def hint(self, container: str | None, exit_code: int | None = None) -> None:
        with self._lock:
            if container is None:
                self._synced = -float("inf")
            else:
                self._dirty.add(container)
                if exit_code is not None:
                    self.exits[container] = exit_code
        self.wake.set()

    def wait(self, seconds: float) -> None:
        self.wake.wait(seconds)
        self.wake.clear()

    def observe(
        self, judge: Judge = lambda _: None, *, busy: Collection[Slot] = (), fresh: bool = False
    ) -> Observation:
        """Look at what may have changed, or with `fresh` at everything."""
        # Evidence is taken first, so that every container is inspected after it was probed.
        evidence = self.probers.evidence()
        self._refresh(busy, fresh)
        replicas = tuple(self._replicas.values())
        self.store.locate(replicas)
        judged = ((replica, judge(replica)) for replica in replicas)
        self.probers.sync([(r, service) for r, service in judged if service], self.proven)
        valid = self.probers.evidence().keys() & evidence.keys()
        return Observation(replicas, {id_: evidence[id_] for id_ in valid}, busy=frozenset(busy))

    def _refresh(self, busy: Collection[Slot], fresh: bool) -> None:
        now = clock.monotonic()
        with self._lock:
            full = fresh or now - self._synced > self.resync
            pending, self._dirty = self._dirty, set()
            if full:
                self._synced = now
        try:
            if full:
                pending |= {*(self._only or self._containers.find(self._labels)), *self._replicas}
            # The engine holds a container's lock while it starts or stops it.
            held = {id_ for id_, replica in self._replicas.items() if replica.place in busy}
            due = sorted(pending - held)
            for container, replica in zip(due, self._inspect(due), strict=True):
                self._note(container, replica)
                pending.remove(container)
        except BaseException:
            self.hint(None)
            self.wake.clear()
            raise
        finally:
            with self._lock:
                self._dirty |= pending

    def _inspect(self, containers: list[str]) -> list[Replica | None]:
        def one(container: str) -> Replica | None:
            ours = self._only is None or container in self._only
            return self._containers.inspect(container) if ours else None

        if len(containers) <= 2:
            return [*map(one, containers)]
        # Each answer mostly waits: for a round trip, or for a health check to let go of the lock.
        return clock.parallel("inspect", one, containers, _AT_ONCE)

    def _note(self, container: str, replica: Replica | None) -> None:
        known = self._replicas.get(container)
        if replica is None:
            self._replicas.pop(container, None)
            self.exits.pop(container, None)
            return
        replica = self._adapt(replica)
        if known and known.run == replica.run:
            # Converted once, so that a step of the wall clock moves no deadline.
            replica = replace(replica, started=known.started, since=known.since)
        elif known and known.run and not replica.since:
            # It began a new run and ended it unseen, which erased the end of the last one.
            replica = replace(replica, since=replica.just_before)
        self._replicas[container] = replica

    def _evidence_changed(self, container: str, verify: bool) -> None:
        if verify:
            with self._lock:
                self._dirty.add(container)
        else:
            self.wake.set()
