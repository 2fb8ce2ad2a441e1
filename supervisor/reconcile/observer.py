"""Tracks the current state of a set of containers, and the results of their probes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from readyup.supervisor.backend.containers import Closeable, Containers, InspectsWhileListing
from readyup.supervisor.errors import RefusedError, UnavailableError
from readyup.supervisor.model.ending import Ending
from readyup.supervisor.model.labels import service_from_label
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.model.system import Role
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.probes.runner import ProbeRunner
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)

_MAX_PARALLEL_INSPECTIONS = 6

# Returns the service whose probes apply to a replica, or None if it is not to be probed.
ProbedAs = Callable[[Replica], Service | None]


class Observer:
    """A cache of inspected containers, which also keeps their probes running.

    An engine event only marks a container to be inspected again. Events can be lost, so all
    containers are inspected every `resync` seconds.
    """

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
        self._remote = containers if isinstance(containers, InspectsWhileListing) else None
        self.store = StoreClient(containers)
        self.probes = ProbeRunner(containers, self.store, self._evidence_changed)
        self.wake = clock.event()
        self.resync = 2.0
        # Whether one-off containers are among an observation's replicas, as `down` and `logs` need.
        self.counts_one_offs = False
        # By container id: the run that is known to have been ready.
        self.known_ready_runs: Mapping[str, str] = {}
        # The code of each container's last exit, which a restart erases from the engine.
        self.exits: dict[str, int] = {}
        self._replicas: dict[str, Replica] = {}
        self._lock = threading.Lock()
        self._stale: set[str] = set()
        self._last_resync = -float("inf")
        self._watch: Closeable | None = None

    def subscribe(self) -> None:
        self._watch = self._containers.watch(self._labels, self.mark_stale)

    def close(self) -> None:
        if self._watch:
            self._watch.close()
        self.probes.close()
        self.store.close()

    def mark_stale(self, container: str | None, exit_code: int | None = None) -> None:
        """Have the next observation inspect a container again, or all of them if it is None."""
        with self._lock:
            if container is None:
                self._last_resync = -float("inf")
            else:
                self._stale.add(container)
                if exit_code is not None:
                    self.exits[container] = exit_code
        self.wake.set()

    def wait(self, seconds: float) -> None:
        self.wake.wait(seconds)
        self.wake.clear()

    def observe(
        self,
        probed_as: ProbedAs = lambda _: None,
        *,
        busy: Collection[Slot] = (),
        fresh: bool = False,
    ) -> Observation:
        """Inspect the containers that may have changed, or with `fresh` all of them."""
        # Evidence is taken first, so that every container is inspected after it was probed.
        evidence = self.probes.evidence()
        self._refresh(busy, fresh)
        hidden = () if self.counts_one_offs else (Role.ONE_OFF,)
        replicas = tuple(it for it in self._replicas.values() if it.role not in hidden)
        one_offs = tuple(it for it in self._replicas.values() if it.role in hidden)
        self.store.locate(replicas)
        services = ((replica, probed_as(replica)) for replica in replicas)
        self.probes.sync(
            [(r, service) for r, service in services if service], self.known_ready_runs
        )
        valid = self.probes.evidence().keys() & evidence.keys()
        evidence = {id_: evidence[id_] for id_ in valid}
        return Observation(replicas, evidence, busy=frozenset(busy), one_offs=one_offs)

    def _refresh(self, busy: Collection[Slot], fresh: bool) -> None:
        now = clock.monotonic()
        with self._lock:
            full = fresh or now - self._last_resync > self.resync
            pending, self._stale = self._stale, set()
            if full:
                self._last_resync = now
        try:
            # The engine holds a container's lock while it starts or stops it.
            locked = {id_ for id_, replica in self._replicas.items() if replica.place in busy}
            inspected: dict[str, Replica | None] = {}
            if full:
                found, inspected = self._find(sorted(self._replicas.keys() - locked))
                pending |= {*found, *self._replicas}
            due = sorted(pending - locked)
            for container, replica in zip(due, self._inspect(due, inspected), strict=True):
                self._update_replica(container, replica)
                pending.remove(container)
        except BaseException:
            self.mark_stale(None)
            self.wake.clear()
            raise
        finally:
            with self._lock:
                self._stale |= pending

    def _find(self, known: list[str]) -> tuple[Collection[str], dict[str, Replica | None]]:
        """Return the ids of all containers, and any of the known ones that were inspected too."""
        if self._remote and known and self._only is None:
            return self._remote.find_and_inspect(self._labels, known)
        return self._only or self._containers.find(self._labels), {}

    def _inspect(
        self, containers: list[str], inspected: Mapping[str, Replica | None]
    ) -> list[Replica | None]:
        def inspect(container: str) -> Replica | None:
            replica = inspected.get(container)
            if container not in inspected and (self._only is None or container in self._only):
                replica = self._containers.inspect(container)
            if replica and replica.exit_code == 0 and service_from_label(replica).may_complete:
                return self._with_ending(replica)
            return replica

        if len(containers) - len(inspected) <= (1 if self._remote else 2):
            return [*map(inspect, containers)]
        # An inspection mostly waits, for the network or for a health check to release the
        # container's lock, so several run at once.
        return clock.parallel("inspect", inspect, containers, _MAX_PARALLEL_INSPECTIONS)

    def _with_ending(self, replica: Replica) -> Replica:
        """Add what ended the run, because a program that is stopped may exit with 0 too."""
        known = self._replicas.get(replica.id)
        if known and known.run == replica.run and known.ending:
            return replace(replica, ending=known.ending)
        try:
            return replace(replica, ending=self._containers.ending(replica))
        except RefusedError as error:
            log.debug("cannot tell what ended %s: %s", replica.name, error)
            return replace(replica, ending=Ending("itself"))
        except UnavailableError:
            if replica.host not in self._containers.unreachable_hosts():
                raise
            return replica

    def _update_replica(self, container: str, replica: Replica | None) -> None:
        known = self._replicas.get(container)
        if replica is None:
            self._replicas.pop(container, None)
            self.exits.pop(container, None)
            return
        replica = self._adapt(replica)
        if known and known.run == replica.run:
            replica = replica.with_times_of(known)
        elif known and known.run and not replica.since:
            # A new run started and ended between two inspections, so the engine no longer has the
            # end time of the run before it.
            replica = replace(replica, since=replica.just_before)
        self._replicas[container] = replica

    def _evidence_changed(self, container: str, verify: bool) -> None:
        if verify:
            with self._lock:
                self._stale.add(container)
        else:
            self.wake.set()
