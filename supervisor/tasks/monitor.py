"""The daemon's care of the queues. It has its own thread, so a slow store delays no healing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.events import Emit, Note, Scaled
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Service, Spec
from readyup.supervisor.planner.scaling import Level, adjusted, needed
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.tasks.dead_workers import release_dead
from readyup.supervisor.tasks.queue import Load, Queue
from readyup.supervisor.util import clock
from readyup.supervisor.util.text import count

_TICK = 0.25
# How long a container that is gone is remembered, in case it held a task.
_MEMORY = 120.0


class Steward:
    """Needs no lock: each of its steps is one atomic step in the store."""

    def __init__(self, containers: Containers, emit: Emit, resized: Callable[[], None]) -> None:
        self._containers, self._emit, self._resized = containers, emit, resized
        self._client = StoreClient(containers)
        self.loads: Mapping[str, Load] = {}
        self._spec: Spec | None = None
        self._levels: dict[str, Level] = {}
        self._known: dict[str, Replica] = {}
        self._gone: dict[str, float] = {}
        self._lock, self._wake = threading.Lock(), clock.event()
        self._closed = False
        clock.spawn("steward", self._run)

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    @property
    def sizes(self) -> dict[str, int]:
        """How many replicas each service that scales is to have."""
        with self._lock:
            return {name: level.size for name, level in self._levels.items()}

    @property
    def has_queues(self) -> bool:
        spec = self._spec
        return spec is not None and any(service.takes_tasks for service in spec.services.values())

    def turn_to(self, spec: Spec | None, sizes: Mapping[str, int]) -> None:
        """Follow a change of the ledger, from the sizes that the services have now."""
        with self._lock:
            self._spec, self._levels = spec, {name: Level(size) for name, size in sizes.items()}
        self._wake.set()

    def saw(self, replicas: Iterable[Replica]) -> None:
        now, present = clock.monotonic(), {replica.name: replica for replica in replicas}
        self._client.locate(present.values())
        missing = self._known.keys() - present.keys()
        gone = {name: self._gone.get(name, now) for name in missing}
        self._gone = {name: since for name, since in gone.items() if now - since < _MEMORY}
        known = {name: replace(self._known[name], state="exited") for name in self._gone} | present
        died = any(it.running and not known[name].running for name, it in self._known.items())
        self._known = known
        if died:
            self._wake.set()

    def _run(self) -> None:
        while not self._closed:
            self._wake.clear()
            spec = self._spec
            services = [s for s in spec.services.values() if s.takes_tasks] if spec else []
            loads = {s.name: self._tend(spec, s) for s in services if spec}
            self.loads = {name: load for name, load in loads.items() if load}
            self._wake.wait(_TICK if services else None)
        self._client.close()

    def _tend(self, spec: Spec, service: Service) -> Load | None:
        queue, load = Queue.of(self._client, spec, service.name), None
        # The loop says when the store or the engine is away.
        with suppress(ReadyupError):
            load = queue.load()
            for name, tasks in release_dead(queue, load.holders, self._known, self._containers):
                self._emit(Note(f"Took {count(tasks, 'task')} back from {name}, which is dead."))
        if service.scaling:
            self._scale(spec, service, load)
        return load

    def _scale(self, spec: Spec, service: Service, load: Load | None) -> None:
        need = needed(service, load.queued, load.running) if load else None
        with self._lock:
            before = self._levels.get(service.name)
            if before is None or spec is not self._spec:
                return
            after = self._levels[service.name] = adjusted(service, before, need, clock.monotonic())
        if load and after.size != before.size:
            self._emit(Scaled(service.name, before.size, after.size, load.queued + load.running))
            self._resized()
