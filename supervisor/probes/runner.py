"""Probes running replicas, each from a thread of its own so that a slow one delays no other."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.errors import GoneError, UnavailableError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.observation import Evidence
from readyup.supervisor.probes import Probe, Result, Target, describe, probes_of
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.util import clock

_QUICKEST = 0.02
# With many replicas starting, each is tried less often, so that probing stays cheap.
_PAUSE_PER_STARTING = 0.02
_KEPT_OUTPUT = 8192
_HANGING = 1.0

# Called with a container's id when its evidence changes, and whether it has just begun to pass.
Changed = Callable[[str, bool], None]


class Probers:
    def __init__(self, containers: Containers, store: StoreClient, changed: Changed) -> None:
        self._containers, self._store, self._changed = containers, store, changed
        self._probers: dict[str, _Prober] = {}
        # The longest pause between tries of a replica that is ready.
        self.steady = 1.0

    def evidence(self) -> dict[str, Evidence]:
        found = (
            (id_, prober.evidence or prober.unanswered()) for id_, prober in self._probers.items()
        )
        return {id_: evidence for id_, evidence in found if evidence}

    def sync(self, wanted: Iterable[tuple[Replica, Service]], proven: Mapping[str, str]) -> None:
        """Probe these replicas and no others. A run that has ended keeps its evidence."""
        retired, self._probers = self._probers, {}
        for replica, service in wanted:
            prober = retired.pop(replica.id, None)
            if prober and not prober.suits(replica, service):
                prober.stop()
                prober = None
            if prober:
                prober.update(replica)
            elif replica.running and service.probes:
                was_ready = proven.get(replica.id) == replica.run
                target = Target(replica, self._containers, self._store, proven=was_ready)
                prober = _Prober(target, service, self._changed, self._pause)
            if prober:
                self._probers[replica.id] = prober
        for prober in retired.values():
            prober.stop()

    def close(self) -> None:
        self.sync([], {})

    def _pause(self, prober: _Prober) -> float:
        if prober.target.proven:
            return min(self.steady, prober.service.heartbeat_timeout / 5)
        starting = sum(not other.target.proven for other in list(self._probers.values()))
        slowest = min(probe.slowest for probe in prober.probes)
        patient = min(prober.target.age / 50, slowest)
        return max(_QUICKEST, patient, min(starting * _PAUSE_PER_STARTING, 2 * slowest))


class _Prober:
    def __init__(
        self, target: Target, service: Service, changed: Changed, pause: Callable[[_Prober], float]
    ) -> None:
        self.target, self.service = target, service
        self.probes = probes_of(service)
        self.evidence: Evidence | None = None
        self._changed, self._pause = changed, pause
        self._poke = clock.event()
        self._stopped = False
        # Failing counts from here at the earliest: the probes could not see what went before.
        self._sighted = clock.monotonic()
        clock.spawn(f"probe {target.replica.name}", self._run)

    def unanswered(self) -> Evidence | None:
        """A first try that hangs counts as failing, or it would hold off the timeout."""
        if self._stopped or self.target.proven or clock.monotonic() - self._sighted < _HANGING:
            return None
        detail = f"its probe ({describe(self.probes)}) has not answered"
        return Evidence(
            self.target.replica.run, False, None, self._sighted, detail=detail, pending=True
        )

    def suits(self, replica: Replica, service: Service) -> bool:
        known = self.target.replica
        # Announcing reconnects a container, so it proves itself again.
        moved = replica.running and replica.announced != known.announced
        return known.run == replica.run and not moved and service.probes == self.service.probes

    def update(self, replica: Replica) -> None:
        known, self.target.replica = self.target.replica, replica
        if not replica.running:
            self.stop()
        elif (known.state, known.health) != (replica.state, replica.health):
            self._poke.set()

    def stop(self) -> None:
        self._stopped = True
        self._poke.set()

    def _run(self) -> None:
        with self.target.cleanup:
            while not self._stopped:
                result = self._try()
                if not self._stopped:
                    self._record(result)
                if result.terminal:
                    return
                self._poke.wait(self._pause(self))
                self._poke.clear()

    def _try(self) -> Result:
        if self.target.replica.state == "paused":
            return Result(False, "it is paused", hint="`docker unpause` lets it go on.")
        results = [self._check(probe) for probe in self.probes]
        return max(results, key=lambda r: (bool(r.terminal), r.ok is False, r.ok is None))

    def _check(self, probe: Probe) -> Result:
        try:
            result = probe.check(self.target)
        except UnavailableError as error:
            return Result(None, str(error))
        except GoneError:
            return Result(False, "its container is gone")
        except Exception as error:
            return Result(False, f"the {probe} probe raised {type(error).__name__}: {error}")
        if isinstance(result, Result):
            return result
        return Result(bool(result), "" if result else f"the {probe} probe does not pass")

    def _record(self, result: Result) -> None:
        now, last = clock.monotonic(), self.evidence
        blind, was_blind = result.ok is None, last is not None and last.passing is None
        if was_blind and not blind:
            self._sighted = now
        unbroken = last is not None and not last.passing and blind == was_blind
        since = last.failing_since if last and unbroken else max(result.since or now, self._sighted)
        if last is None and not blind and not self.target.proven:
            since = self._sighted
        ready_at = last.ready_at if last else None
        if ready_at is None and (result.ok or self.target.proven):
            ready_at = now
        evidence = Evidence(
            self.target.replica.run,
            result.ok,
            ready_at,
            0.0 if result.ok else since,
            result.terminal,
            result.stopped,
            result.detail,
            result.hint,
            _end_of(result.output),
        )
        self.target.proven = ready_at is not None
        news = last is None or replace(evidence, output="") != replace(last, output="")
        if news and result.ok:
            # The container is looked at again before the pass counts: its address may be another's.
            self._changed(self.target.replica.id, True)
        self.evidence = evidence
        if news:
            self._changed(self.target.replica.id, False)


def _end_of(output: str) -> str:
    """Keep the end, from a word's start: a secret that is cut in two would not be masked."""
    if len(output) <= _KEPT_OUTPUT:
        return output
    return re.sub(r"^\S*", "", output[-_KEPT_OUTPUT:])
