"""Runs a project's schedules from a thread of its own, so that healing never waits for a run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.daemon.scheduled_runs import RunsObservation, ScheduledRuns
from readyup.supervisor.daemon.stats import DaemonStats, ScheduleStats
from readyup.supervisor.errors import ReadyupError, UnavailableError
from readyup.supervisor.events import Reason, RunChanged, RunFailed, timestamp
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.schedules import (
    ScheduledRun,
    ScheduleRecord,
    active_schedule,
    host_of_schedule,
    with_schedules,
)
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.schedules import (
    ScheduleInput,
    SchedulePlan,
    moved_schedules,
    plan_schedule,
    unready_dependencies,
)
from readyup.supervisor.state import lock
from readyup.supervisor.state.schedules import ScheduleRecords
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.workers import Worker, Workers

log = get_logger(__name__)

# How often the clock is read, and how often a run in progress is checked.
_TICK = 1.0
# How often the records and containers are read while nothing is due or in progress.
_RESYNC_INTERVAL = 300.0
# How long a stopping daemon waits for a run that it is starting.
_STOP_TIMEOUT = 5.0
_RESULTS = ("succeeded", "failed", "lost")


@dataclass(frozen=True)
class _Project:
    """The project as the daemon's loop last saw it."""

    state: LedgerState
    spec: Revision
    slots: Sequence[SlotState]
    replicas: Sequence[Replica]


@dataclass(frozen=True)
class _Step:
    """The plan for one service, with what it was made from."""

    service: str
    record: ScheduleRecord
    seen: RunsObservation
    plan: SchedulePlan

    @property
    def needs_lock(self) -> bool:
        return bool(self.plan.record != self.record or self.plan.launch or self.plan.remove)


class Scheduler:
    """Starts the runs that are due, and records what becomes of them.

    It writes a record or starts a run only under the project's lock, and after it has read the
    ledger, the record and the containers under that lock.
    """

    def __init__(self, backend: Backend, context: Context, stats: DaemonStats) -> None:
        self._context, self._stats, self._only_host = context, stats, backend.only_host
        self._runs = ScheduledRuns(context, backend.one_offs(context) if backend.one_offs else None)
        storage = context.ledger.storage
        self._records = ScheduleRecords(storage, self._warn)
        self._lock, self._waiting_command = storage.lock(lock.LOCK), storage.lock(lock.WAITING_LOCK)
        self._workers, self._wake = Workers("schedules"), clock.event()
        self._project: _Project | None = None
        self._has_started = self._is_closed = False
        # The services that had a schedule in an earlier revision, and may have runs left.
        self._earlier: set[str] = set()
        # By the run's name and start: when it began to wait or run, on the monotonic clock.
        self._began: dict[tuple[str, float | None], float] = {}
        # By the run's name: the thread that stops it.
        self._stopping: dict[str, Worker] = {}
        # By the run's name: the cause of a failure that is reported, and not yet in the record.
        self._reported: dict[str, str] = {}
        # By service, as in `ScheduleInput.launch_error`.
        self._launch_errors: dict[str, str] = {}
        self._warnings: set[str] = set()
        self._earlier_warnings: set[str] = set()

    def close(self) -> None:
        self._is_closed = True
        self._wake.set()
        self._workers.join(_STOP_TIMEOUT)
        self._runs.close()
        self._stats.schedules = {}

    def pause(self) -> None:
        """Do nothing until the next `update`."""
        self._project = None

    def update(
        self,
        state: LedgerState,
        spec: Revision,
        slots: Sequence[SlotState],
        replicas: Sequence[Replica],
    ) -> None:
        """Take over what a pass of the daemon's loop has seen."""
        was_paused, self._project = self._project is None, _Project(state, spec, slots, replicas)
        if was_paused and not self._has_started and with_schedules(spec):
            self._has_started = True
            self._workers.spawn("runs", self._run)
        elif was_paused:
            self._wake.set()

    def _run(self) -> None:
        last_state, looked_at, due_at, resync_at = None, 0.0, 0.0, 0.0
        while not self._is_closed:
            self._wake.clear()
            project, now = self._project, clock.now()
            # `now` is below `looked_at` if the clock has stepped back.
            is_quiet = looked_at <= now < due_at and clock.monotonic() < resync_at
            if project and not (is_quiet and project.state is last_state):
                last_state, looked_at, due_at = project.state, now, self._try_pass(project)
                resync_at = clock.monotonic() + _RESYNC_INTERVAL
            until_due = due_at - clock.now()
            self._wake.wait(until_due if 0 < until_due < _TICK else _TICK)

    def _try_pass(self, project: _Project) -> float:
        """Run one pass. Return when the next run is due, or 0 if there is more to do before."""
        self._earlier_warnings, self._warnings = self._warnings, set()
        try:
            return self._pass(project)
        except ReadyupError as error:
            self._warn(f"Scheduled runs are delayed: {error}")
            return 0

    def _pass(self, project: _Project) -> float:
        self._runs.store.locate(project.replicas)
        steps = self._plan(project)
        if any(it.needs_lock for it in steps) and self._take_lock():
            try:
                if self._context.ledger.load() == project.state:
                    steps = self._plan(project)
                    for step in steps:
                        self._try_to_apply(project, step)
            finally:
                self._lock.release()
        for step in steps:
            self._stop(project.spec, step)
        self._publish(project, steps)
        if any(it.needs_lock or it.plan.is_busy for it in steps):
            return 0
        return min(
            (it.next_run or math.inf for it in self._stats.schedules.values()), default=math.inf
        )

    def _take_lock(self) -> bool:
        if self._is_closed or self._waiting_command.holder() is not None:
            return False
        return self._lock.take(lock.holder_description("daemon"))

    def _plan(self, project: _Project) -> list[_Step]:
        spec, steps = project.spec, []
        containers, hosts = self._runs.list_containers()
        # That deploy may have been committed on the new host, whose daemon then runs the schedule.
        intent = project.state.unfinished
        moving = (
            moved_schedules(spec, self._context.ledger.revision(intent.revision)) if intent else {}
        )
        self._earlier |= {service.name for service, _ in with_schedules(spec)}
        for name in sorted({*self._earlier, *(it.service for it in containers)}):
            record, service = self._records.read(name), spec.services.get(name, Service(name))
            seen = self._runs.observe(spec, name, record.runs, containers, hosts)
            obstacle = unready_dependencies(spec, service, project.slots, self._only_host)
            given = ScheduleInput(
                spec,
                name,
                record,
                seen.runs,
                seen.hidden,
                self._age,
                "a deploy that moves it to another host did not finish"
                if name in moving
                else obstacle,
                self._only_host,
                self._launch_errors.get(name, ""),
                is_stopped=name in project.state.stopped,
            )
            steps.append(_Step(name, record, seen, plan_schedule(given, clock.now())))
        open_runs = {run.name for it in steps for run in it.record.runs if not run.is_over}
        self._began = {key: it for key, it in self._began.items() if key[0] in open_runs}
        return steps

    def _age(self, run: ScheduledRun) -> float:
        """Return how long a run has run. The wall clock is read only when the run is first seen."""
        before = max(clock.now() - run.started, 0) if run.started else 0
        began = self._began.setdefault((run.name, run.started), clock.monotonic() - before)
        return clock.monotonic() - began

    def _try_to_apply(self, project: _Project, step: _Step) -> None:
        try:
            self._apply(project, step)
        except ReadyupError as error:
            self._warn(f"The scheduled runs of {step.service} are delayed: {error}")

    def _apply(self, project: _Project, step: _Step) -> None:
        saved = step.record

        def save(record: ScheduleRecord) -> None:
            nonlocal saved
            if record != saved:
                self._lock.check()
                before, saved = saved, self._records.write(step.service, record)
                self._announce(step.service, before, saved)

        record = step.plan.record
        for run, reason in step.plan.failures:
            record = record.with_run(self._report(project, step, run, reason))
        save(record)
        for run in step.plan.launch:
            self._launch_errors.pop(step.service, None)
            service = project.spec.services[step.service]
            starting = replace(run, state="starting")
            on_created = partial(save, saved.with_run(starting))
            try:
                self._runs.launch(project.state, project.spec, service, run, on_created)
                run = replace(run, state="running", started=clock.now())
            except UnavailableError as error:
                self._launch_errors[step.service] = self._context.masker.mask(str(error))
                raise
            except ReadyupError as error:
                run = replace(run, state="failed", ended=clock.now(), cause=str(error))
                run = self._report(project, step, run, "launch")
            save(saved.with_run(run))
            self._age(run)
        for name in step.plan.remove:
            self._runs.remove(step.seen.containers[name])

    def _report(
        self, project: _Project, step: _Step, run: ScheduledRun, reason: Reason
    ) -> ScheduledRun:
        """Save and announce a run's failure, and return the run with its diagnosed cause."""
        context = self._context
        if run.name not in self._reported:
            failure = self._runs.failure(project.spec, step.service, run, reason, step.seen)
            cause = self._reported[run.name] = failure.located_cause
            summary = f"The scheduled run {run.name} failed: {cause}"
            context.save_report("daemon", project.state.current, summary, [failure])
            context.emit(failure)
            context.emit(
                RunFailed(context.project, step.service, run.name, timestamp(run.due), cause)
            )
        return replace(run, cause=self._reported[run.name])

    def _announce(self, service: str, before: ScheduleRecord, after: ScheduleRecord) -> None:
        for run in (it for it in after.runs if it not in before.runs):
            self._reported.pop(run.name, None)
            is_passing = run.state == "starting" or (run.state == "waiting" and not run.cause)
            if not is_passing:
                due = timestamp(run.due)
                self._context.emit(RunChanged(service, run.name, due, run.state, run.cause))

    def _stop(self, spec: Revision, step: _Step) -> None:
        """Stop the runs whose end is on record. A stop may be slow, and needs no lock."""
        self._stopping = {name: it for name, it in self._stopping.items() if it.is_alive()}
        ended = {run.name for run in step.record.runs if run.is_over}

        def stop(run: ScheduledRun) -> None:
            # The next pass tries again.
            with ignoring(ReadyupError):
                self._runs.stop(spec, step.service, run, step.seen)

        for run in step.plan.stop:
            if run.name in ended and run.name not in self._stopping:
                self._stopping[run.name] = self._workers.spawn(f"stop {run.name}", stop, run)

    def _publish(self, project: _Project, steps: Sequence[_Step]) -> None:
        """Update the metrics, and forget the removed schedules that have nothing left."""
        spec, records, found = project.spec, {it.service: it.record for it in steps}, {}
        for service, schedule in with_schedules(spec):
            if self._only_host in (None, host_of_schedule(spec, service)):
                record = records[service.name]
                is_active = active_schedule(
                    service, is_stopped=service.name in project.state.stopped
                )
                due = record.next_due(schedule, clock.now()) if is_active else None
                results = [it.state for it in record.runs if it.state in _RESULTS]
                has_failed = bool(results) and results[-1] != "succeeded"
                found[service.name] = ScheduleStats(record.last_success, due, has_failed)
        self._stats.schedules = found
        self._earlier = {it.service for it in steps if it.needs_lock or it.plan.is_busy}

    def _warn(self, text: str) -> None:
        """Warn, unless this pass or the one before it has done so."""
        if text not in self._warnings | self._earlier_warnings:
            self._context.warn(text)
        self._warnings.add(text)
