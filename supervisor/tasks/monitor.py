"""Monitors the task queues for the daemon: releases dead workers' tasks and autoscales."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.events import Emit, Note, Scaled
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.healing.store_polls import StorePoll, next_poll
from readyup.supervisor.planner.scaling import ScaleState, next_scale_state, replicas_needed
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.tasks.dead_workers import release_dead
from readyup.supervisor.tasks.queue import Load, Queue
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import count
from readyup.supervisor.util.workers import Workers

_POLL_INTERVAL = 0.25
# A task that is delayed for longer needs no replica yet. The default back-off is within it.
_DUE_WITHIN = 60.0
# How long a removed container is remembered, in case it still owns a task.
_REMOVED_RETENTION = 120.0


class QueueMonitor:
    """Polls the queues from its own thread, so that a slow store does not delay healing.

    It does not need the project's lock, because each of its operations is atomic in the store.
    """

    def __init__(self, containers: Containers, emit: Emit, on_resize: Callable[[], None]) -> None:
        self._containers, self._emit, self._on_resize = containers, emit, on_resize
        self._client = StoreClient(containers)
        self.loads: Mapping[str, Load] = {}
        self._spec: Revision | None = None
        self._levels: dict[str, ScaleState] = {}
        self._polls: dict[str, StorePoll] = {}
        self._known: dict[str, Replica] = {}
        self._removed_at: dict[str, float] = {}
        self._lock, self._wake = threading.Lock(), clock.event()
        self._closed = False
        self._workers = Workers("queues")
        self._workers.spawn("monitor", self._run)

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._workers.join(_POLL_INTERVAL)

    @property
    def sizes(self) -> dict[str, int]:
        """The desired replica count of each autoscaled service."""
        with self._lock:
            return {name: level.size for name, level in self._levels.items()}

    @property
    def has_queues(self) -> bool:
        spec = self._spec
        return spec is not None and any(service.takes_tasks for service in spec.services.values())

    def set_revision(self, spec: Revision | None, sizes: Mapping[str, int]) -> None:
        """Switch to the ledger's new revision, starting from the current replica counts."""
        with self._lock:
            self._spec, self._levels = (
                spec,
                {name: ScaleState(size) for name, size in sizes.items()},
            )
        self._wake.set()

    def update_replicas(self, replicas: Iterable[Replica]) -> None:
        """Record the current replicas, and poll at once if one of them has exited."""
        now, present = clock.monotonic(), {replica.name: replica for replica in replicas}
        self._client.locate(present.values())
        missing = self._known.keys() - present.keys()
        removed_at = {name: self._removed_at.get(name, now) for name in missing}
        self._removed_at = {
            name: since for name, since in removed_at.items() if now - since < _REMOVED_RETENTION
        }
        known = {
            name: replace(self._known[name], state="exited") for name in self._removed_at
        } | present
        died = any(it.running and not known[name].running for name, it in self._known.items())
        self._known = known
        if died:
            self._wake.set()

    def _run(self) -> None:
        while not self._closed:
            self._wake.clear()
            spec = self._spec
            services = [s for s in spec.services.values() if s.takes_tasks] if spec else []
            loads = {s.name: self._poll_queue(spec, s) for s in services if spec}
            self._polls = {name: it for name, it in self._polls.items() if name in loads}
            self.loads = {name: load for name, load in loads.items() if load}
            self._wake.wait(_POLL_INTERVAL if services else None)
        self._client.close()

    def _poll_queue(self, spec: Revision, service: Service) -> Load | None:
        queue, load = Queue.of(self._client, spec, service.name), None
        # The daemon's main loop already reports an unreachable store or engine.
        with ignoring(ReadyupError):
            # Loading a queue takes back the tasks whose lease has expired.
            load = queue.load(due_within=_DUE_WITHIN) if self._are_leases_trusted(queue) else None
            owners = load.owners if load else []
            for name, tasks in release_dead(queue, owners, self._known, self._containers):
                self._emit(
                    Note(
                        f"Took {count(tasks, 'task')} back from {name}, which is no longer running."
                    )
                )
        if service.scaling:
            self._scale(spec, service, load)
        return load

    def _are_leases_trusted(self, queue: Queue) -> bool:
        store_time = None
        with ignoring(ReadyupError):
            store_time = self._client.time(queue.url)
        poll = next_poll(self._polls.get(queue.service), clock.monotonic(), store_time)
        self._polls[queue.service] = poll
        return poll.is_trusted

    def _scale(self, spec: Revision, service: Service, load: Load | None) -> None:
        need = replicas_needed(service, load.queued, load.running) if load else None
        with self._lock:
            before = self._levels.get(service.name)
            if before is None or spec is not self._spec:
                return
            after = self._levels[service.name] = next_scale_state(
                service, before, need, clock.monotonic()
            )
        if load and after.size != before.size:
            self._emit(Scaled(service.name, before.size, after.size, load.queued + load.running))
            self._on_resize()
