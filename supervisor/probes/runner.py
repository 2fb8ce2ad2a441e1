"""Probes running replicas, each in its own thread so that a slow probe delays no other."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import cast

from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.errors import GoneError, UnavailableError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.observation import Attempt, Evidence
from readyup.supervisor.probes import Probe, Result, Target, describe, probes_of
from readyup.supervisor.probes.command import Healthcheck
from readyup.supervisor.probes.log import stop_reading_partial_lines
from readyup.supervisor.probes.recheck import Recheck, confirm_unhealthy, passes_health_check
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.workers import Workers

log = get_logger(__name__)

_MIN_PAUSE = 0.02
# With many replicas starting, each is probed less often, so that probing stays cheap.
_PAUSE_PER_STARTING = 0.02
_FIRST_ATTEMPT_TIMEOUT = 1.0
# How long `close` waits for a probe that is in the middle of a request.
_STOP_TIMEOUT = 0.02

# Called with a container's id when its evidence changes, and whether it has just begun to pass.
EvidenceCallback = Callable[[str, bool], None]


class ProbeRunner:
    """Runs one prober for each replica, and provides their latest evidence."""

    def __init__(
        self, containers: Containers, store: StoreClient, on_change: EvidenceCallback
    ) -> None:
        self._containers, self._store, self._on_change = containers, store, on_change
        self._probers: dict[str, _Prober] = {}
        self._workers = Workers("probe")
        # The maximum pause between probe attempts for a replica that has been ready.
        self.ready_interval = 1.0
        # The daemon sets this. Only an agent's own report then ends the probing of a run.
        self.recheck: Recheck | None = None
        # See `Context.probe_functions`.
        self.functions: Mapping[str, Probe] = {}

    def evidence(self) -> dict[str, Evidence]:
        found = (
            (id_, prober.evidence or prober.evidence_if_hanging())
            for id_, prober in self._probers.items()
        )
        return {id_: evidence for id_, evidence in found if evidence}

    def sync(self, wanted: Iterable[tuple[Replica, Service]], proven: Mapping[str, str]) -> None:
        """Probe these replicas and no others. A run that has ended keeps its evidence."""
        self._workers.check()
        previous, self._probers = self._probers, {}
        for replica, service in wanted:
            prober = previous.pop(replica.id, None)
            if prober and not prober.matches(replica, service):
                prober.stop()
                prober = None
            if prober:
                prober.update(replica)
            elif replica.running and service.probes:
                was_ready = proven.get(replica.id) == replica.run
                target = Target(replica, self._containers, self._store, proven=was_ready)
                prober = _Prober(target, service, self._on_change, self)
                self._workers.spawn(replica.name, prober.run)
            if prober:
                self._probers[replica.id] = prober
        for prober in previous.values():
            prober.stop()

    def stop_all(self) -> None:
        stopped, self._probers = self._probers, {}
        for prober in stopped.values():
            prober.stop()

    def close(self) -> None:
        self.stop_all()
        self._workers.join(_STOP_TIMEOUT)

    def wake_dependencies(self, service: str) -> None:
        """Probe a service's dependencies at once, because one may have made it fail."""
        needed = self.recheck.dependencies.get(service, ()) if self.recheck else ()
        for prober in list(self._probers.values()) if needed else ():
            if prober.service.name in needed:
                prober.wake()

    def has_failing_dependent(self, service: str) -> bool:
        dependencies = self.recheck.dependencies if self.recheck else {}
        failing = (it for it in list(self._probers.values()) if it.is_failing)
        return any(service in dependencies.get(it.service.name, ()) for it in failing)

    def pause_for(self, prober: _Prober) -> float:
        if prober.target.proven:
            return self._pause_once_ready(prober)
        starting = sum(not other.target.proven for other in list(self._probers.values()))
        slowest = min(probe.slowest for probe in prober.probes)
        by_age = min(prober.target.age / 50, slowest)
        return max(_MIN_PAUSE, by_age, min(starting * _PAUSE_PER_STARTING, 2 * slowest))

    def _pause_once_ready(self, prober: _Prober) -> float:
        limit, evidence = prober.service.heartbeat_timeout, prober.evidence
        interval = min(self.ready_interval, limit / 5)
        if not (self.recheck and evidence and evidence.attempt and evidence.passing is False):
            return interval
        # The daemon acts only after an attempt, so one is made as soon as the time is up.
        attempt = evidence.attempt
        left = evidence.failing_since + limit - attempt.ended
        pause = interval - (attempt.ended - attempt.began)
        return max(min(pause, left) if left > 0 else pause, _MIN_PAUSE)


class _Prober:
    """Repeatedly runs a service's probes on one run of a replica, and records the evidence."""

    def __init__(
        self,
        target: Target,
        service: Service,
        on_change: EvidenceCallback,
        runner: ProbeRunner,
    ) -> None:
        self.target, self.service = target, service
        self.probes = probes_of(service, runner.functions)
        self.evidence: Evidence | None = None
        self._on_change, self._runner = on_change, runner
        self._wake = clock.event()
        self._stopped = False
        self._is_inherited = target.proven
        # When the probes could first observe the replica. Failing time never starts before this.
        self._observable_since = clock.monotonic()

    @property
    def is_failing(self) -> bool:
        """Whether the replica runs, and fails its probes."""
        return self.evidence is not None and self.evidence.passing is False and not self._stopped

    @property
    def has_stopped_passing(self) -> bool:
        return self.is_failing and self.target.proven

    def evidence_if_hanging(self) -> Evidence | None:
        """Return failing evidence if the first attempt hangs, so that the timeout still applies."""
        if (
            self._stopped
            or self.target.proven
            or clock.monotonic() - self._observable_since < _FIRST_ATTEMPT_TIMEOUT
        ):
            return None
        detail = f"its probe ({describe(self.probes)}) has not finished"
        return Evidence(
            self.target.replica.run,
            False,
            None,
            self._observable_since,
            detail=detail,
            pending=True,
        )

    def matches(self, replica: Replica, service: Service) -> bool:
        """Whether this prober can continue for the replica, or a new one must start."""
        known = self.target.replica
        # Adding the service's alias reconnects a container, so it must pass its probes again.
        reconnected = replica.running and replica.announced != known.announced
        return (
            known.run == replica.run and not reconnected and service.probes == self.service.probes
        )

    def update(self, replica: Replica) -> None:
        known, self.target.replica = self.target.replica, replica
        if not replica.running:
            self.stop()
        elif (known.state, known.health) != (replica.state, replica.health):
            self._wake.set()

    def wake(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def run(self) -> None:
        with self.target.cleanup:
            while not self._stopped:
                result, attempt = self._attempt()
                if not self._stopped:
                    self._record(result, attempt)
                stop_reading_partial_lines(self.target)
                if result.terminal == "reported" or (result.terminal and not self._runner.recheck):
                    return
                self._wake.wait(self._runner.pause_for(self))
                self._wake.clear()

    def _attempt(self) -> tuple[Result, Attempt]:
        began, target = clock.monotonic(), self.target
        result, is_doubtful = self._run_probes(), False
        if recheck := self._runner.recheck:
            result = recheck.unless_link_is_slow(target, result, clock.monotonic() - began)
            is_engines_word = result.ok and target.proven and self.service.has_probe("healthcheck")
            if is_engines_word and self._runner.has_failing_dependent(self.service.name):
                is_doubtful = not passes_health_check(target)
        attempt = Attempt(began, clock.monotonic(), self._is_inherited, is_doubtful=is_doubtful)
        return result, attempt

    def _run_probes(self) -> Result:
        if self.target.replica.state == "paused":
            return Result(False, "it is paused", hint="Run `docker unpause` to resume it.")
        results = [self._check(probe) for probe in self.probes]
        return max(results, key=lambda r: (bool(r.terminal), r.ok is False, r.ok is None))

    def _check(self, probe: Probe) -> Result:
        try:
            result = probe.check(self.target)
            if self._runner.recheck and isinstance(probe, Healthcheck):
                result = confirm_unhealthy(self.target, cast(Result, result))
        except UnavailableError as error:
            return Result(None, str(error))
        except GoneError:
            return Result(False, "its container is gone")
        except Exception as error:
            return Result(False, f"the {probe} probe raised {type(error).__name__}: {error}")
        if isinstance(result, Result):
            return result
        return Result(bool(result), "" if result else f"the {probe} probe failed")

    def _record(self, result: Result, attempt: Attempt) -> None:
        now, last = attempt.ended, self.evidence
        is_unknown, was_unknown = result.ok is None, last is not None and last.passing is None
        if was_unknown and not is_unknown:
            self._observable_since = now
        continues = last is not None and not last.passing and is_unknown == was_unknown
        since = (
            last.failing_since
            if last and continues
            else max(result.since or now, self._observable_since)
        )
        if last is None and not is_unknown and not self.target.proven:
            since = self._observable_since
        if result.since:
            attempt = replace(attempt, silent_since=max(result.since, self._observable_since))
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
            result.output,
            attempt=attempt,
        )
        self.target.proven = ready_at is not None
        has_changed = last is None or replace(evidence, output="") != replace(last, output="")
        if has_changed:
            log.debug("%s: passing=%s %s", self.target.replica.name, result.ok, result.detail)
        if has_changed and result.ok:
            # Have the container inspected again before the pass counts, because its address may now
            # belong to another container.
            self._on_change(self.target.replica.id, True)
        self.evidence = evidence
        if has_changed and self.has_stopped_passing and not continues:
            self._runner.wake_dependencies(self.service.name)
        # The daemon may be waiting for this attempt, to confirm a failure.
        if has_changed or (self._runner.recheck and self.has_stopped_passing):
            self._on_change(self.target.replica.id, False)
