"""Confirms the failures that the daemon sees, and saves a report of each."""

from __future__ import annotations

import queue
from collections.abc import Iterator
from dataclasses import replace

from readyup.supervisor.backend.runtime import Runtime
from readyup.supervisor.errors import describe_error
from readyup.supervisor.events import Failure
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Slot
from readyup.supervisor.planner.condition import Condition, SlotState
from readyup.supervisor.planner.healing.slot_failures import UnreportedFailure
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.workers import Workers

log = get_logger(__name__)

_MAX_PARALLEL_REPORTS = 32
# `docker restart` and `docker rm --force` look like an exit for a moment.
_EXIT_CONFIRM_DELAY = 0.1
# The pause after an error, so that an engine which fails at once is not called in a tight loop.
_ERROR_PAUSE = 0.5


class FailureReporter:
    """Builds failure reports in parallel, so that a slow log delays no other slot."""

    def __init__(self, session: Session, runtime: Runtime) -> None:
        self._session, self._runtime = session, runtime
        self._workers = Workers("report")
        self._in_progress: set[Slot] = set()
        # By slot: the failure whose report could not be built, so that it is warned of only once.
        self._warned: dict[Slot, str] = {}
        self._results: queue.SimpleQueue[tuple[UnreportedFailure, Failure | Exception | None]] = (
            clock.queue()
        )

    @property
    def busy(self) -> frozenset[Slot]:
        return frozenset(self._in_progress)

    def start_report(self, spec: Revision, revision: int, unreported: UnreportedFailure) -> None:
        """Start building a report, unless too many are in progress.

        In that case the next plan lists the failure again.
        """
        if len(self._in_progress) < _MAX_PARALLEL_REPORTS:
            self._in_progress.add(unreported.slot_state.slot)
            arguments = replace(spec, timeout=unreported.timeout), revision, unreported
            self._workers.spawn(unreported.slot_state.slot.key, self._run, *arguments)

    def finished_reports(self) -> Iterator[tuple[UnreportedFailure, Failure]]:
        """Yield the failures that were confirmed, each with its report saved."""
        self._workers.check()
        while not self._results.empty():
            unreported, outcome = self._results.get()
            self._in_progress.remove(unreported.slot_state.slot)
            if isinstance(outcome, Exception):
                self._retry_later(unreported, outcome)
            if isinstance(outcome, Failure):
                yield unreported, outcome
            elif replica := unreported.slot_state.replica:
                self._session.observer.mark_stale(replica.id)

    def _retry_later(self, unreported: UnreportedFailure, error: Exception) -> None:
        """Warn once of an error. It affects only this slot, and the next plan tries again."""
        slot = unreported.slot_state.slot
        if self._warned.get(slot) != unreported.failure_id:
            self._warned[slot] = unreported.failure_id
            why = describe_error(error)
            self._session.context.warn(
                f"Slot {slot.number} of {slot.service} is not replaced until its failure can be "
                f"diagnosed: {why}"
            )

    def _run(self, spec: Revision, revision: int, unreported: UnreportedFailure) -> None:
        outcome: Failure | Exception | None
        try:
            if outcome := self._confirm(spec, unreported):
                summary = f"{outcome.replica} failed: {outcome.located_cause}"
                self._session.context.save_report("daemon", revision, summary, [outcome])
        except Exception as error:
            log.debug("could not build a failure report", exc_info=True)
            clock.sleep(_ERROR_PAUSE)
            outcome = error
        self._results.put((unreported, outcome))
        self._session.observer.wake.set()

    def _confirm(self, spec: Revision, unreported: UnreportedFailure) -> Failure | None:
        """Inspect the container again. Return its failure, or None if that is not confirmed."""
        slot_state, replica = unreported.slot_state, unreported.slot_state.replica
        if replica is None:
            return self._session.collector.one(spec, slot_state)
        # An engine that shuts down stops every container, and starts them again when it is back.
        # That is no failure of the replica.
        self._runtime.ping(replica)
        if unreported.already_restarted:
            return self._session.collector.one(
                spec, self._state_at_exit(slot_state), until=replica.since
            )
        if replica.state == "restarting":
            return self._describe_restarting(spec, slot_state, replica)
        if replica.state != "exited":
            is_confirmed = self._is_unchanged(slot_state, replica)
            return self._session.collector.one(spec, slot_state) if is_confirmed else None
        confirm_at = clock.monotonic() + _EXIT_CONFIRM_DELAY
        failure = self._session.collector.one(spec, slot_state)
        clock.sleep(max(confirm_at - clock.monotonic(), 0))
        return failure if self._is_unchanged(slot_state, replica) else None

    def _is_unchanged(self, slot_state: SlotState, seen: Replica) -> bool:
        latest = self._runtime.inspect(seen.id)
        if latest is None or latest.run != seen.run:
            return False
        # An agent that reports its failure is expected to exit.
        if slot_state.condition.reason == "reported":
            return True
        if seen.running:
            return (latest.state, latest.announced) == (seen.state, seen.announced)
        return not latest.running

    def _describe_restarting(
        self, spec: Revision, slot_state: SlotState, replica: Replica
    ) -> Failure:
        """Describe the failure of a container that the engine is about to restart.

        The next run may start while the log is read. That run's lines are left out.
        """
        began = self._runtime.now(replica)
        failure = self._session.collector.one(spec, slot_state)
        latest = self._runtime.inspect(replica.id)
        if latest is None or latest.run == replica.run:
            return failure
        return self._session.collector.one(
            spec, slot_state, until=min(began, latest.since or began)
        )

    def _state_at_exit(self, slot_state: SlotState) -> SlotState:
        """Return the slot's state at the end of its last run, which the engine no longer has."""
        assert slot_state.replica is not None
        code = self._session.observer.exits.get(slot_state.replica.id)
        ended = replace(slot_state.replica, state="exited", exit_code=code)
        return replace(slot_state, replica=ended, condition=Condition("failed", "exited"))
