"""Decides when a schedule's runs start, what has become of them, and which are stopped or removed.

A run is recorded as `waiting` before its container is created, and as `starting` before that is
started. So a daemon that takes over at any point neither loses the run nor repeats it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.schedules import (
    DUE_LABEL,
    RunState,
    ScheduledRun,
    ScheduleRecord,
    active_schedule,
    host_of_schedule,
    merged,
    run_name,
)
from readyup.supervisor.model.settings import Schedule
from readyup.supervisor.model.spec import DEFAULT_JOB_TIMEOUT, Service, Slot
from readyup.supervisor.model.states import Reason
from readyup.supervisor.model.system import system_dependencies
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.util import cron
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.text import listed

KEPT_CONTAINERS = 5
MAX_OVERLAPPING = 10
# As in Debian's cron, a longer step back means that the clock was wrong before.
_MAX_STEP_BACK = 3 * 3600


@dataclass(frozen=True)
class SeenRun:
    """The state of a run's container or task. Times are seconds since the epoch."""

    due: int
    host: str
    phase: Literal["created", "running", "succeeded", "failed", "cancelled"]
    is_task: bool = False
    started: float | None = None
    ended: float | None = None
    exit_code: int | None = None


@dataclass(frozen=True)
class ScheduleInput:
    """What is known of one service's schedule, or of the runs that a removed one has left."""

    spec: Revision
    service: str
    record: ScheduleRecord
    # By the run's name.
    seen: Mapping[str, SeenRun]
    # Returns why a run's container or task cannot be seen, or "" if it would be in `seen`.
    hidden: Callable[[ScheduledRun], str]
    # Returns for how long a run has waited or run, on a clock that does not step.
    age: Callable[[ScheduledRun], float]
    # Why a run could not start now, if it could not.
    obstacle: str = ""
    # As in `Backend.only_host`.
    only_host: str | None = None
    # Why the last attempt to start a run did not reach the engine or the store, if it did not.
    launch_error: str = ""
    is_stopped: bool = False


@dataclass
class SchedulePlan:
    """The new record, and what to do. Failures are reported first, and runs are launched last."""

    # It is empty once a removed schedule has nothing left.
    record: ScheduleRecord
    # The runs that have just failed, each with the reason for its report.
    failures: list[tuple[ScheduledRun, Reason]] = field(default_factory=list)
    launch: list[ScheduledRun] = field(default_factory=list)
    stop: list[ScheduledRun] = field(default_factory=list)
    # The names of containers.
    remove: list[str] = field(default_factory=list)
    # Whether a container or task may change without the daemon's doing.
    is_busy: bool = False


def plan_schedule(given: ScheduleInput, now: float) -> SchedulePlan:
    return _Planner(given, now).plan()


class _Planner:
    """Builds one `SchedulePlan`, step by step."""

    def __init__(self, given: ScheduleInput, now: float) -> None:
        self._given, self._now = given, now
        self._plan = SchedulePlan(given.record)
        self._service = service = given.spec.services.get(given.service, Service(given.service))
        self._schedule = active_schedule(service, is_stopped=given.is_stopped)
        self._host = host_of_schedule(given.spec, service)
        self._is_ours = given.only_host in (None, self._host)

    def plan(self) -> SchedulePlan:
        self._adopt_unrecorded()
        for run in (it for it in self._runs if not it.is_over):
            self._follow(run)
        if self._schedule is None:
            self._plan.record = replace(self._plan.record, times="")
            for run in self._waiting:
                self._end(run, "skipped", "the schedule was paused or removed")
        elif self._is_ours:
            self._add_due_run(self._schedule)
            for run in self._waiting:
                self._start_or_hold(run, self._schedule)
        self._clean_up()
        return self._plan

    @property
    def _runs(self) -> tuple[ScheduledRun, ...]:
        return self._plan.record.runs

    @property
    def _waiting(self) -> list[ScheduledRun]:
        return [run for run in self._runs if run.state == "waiting"]

    @property
    def _timeout(self) -> float:
        if self._service.takes_tasks:
            return self._service.tasks.timeout
        # The project's `timeout` and a deploy's --timeout are meant for getting ready.
        return self._service.settings.timeout or DEFAULT_JOB_TIMEOUT

    def _put(self, run: ScheduledRun) -> ScheduledRun:
        self._plan.record = self._plan.record.with_run(run)
        return run

    def _end(self, run: ScheduledRun, state: RunState, cause: str = "") -> ScheduledRun:
        return self._put(replace(run, state=state, cause=cause, ended=run.ended or self._now))

    def _fail(self, run: ScheduledRun, reason: Reason, cause: str = "") -> None:
        self._plan.failures.append((self._end(run, "failed", cause), reason))

    def _adopt_unrecorded(self) -> None:
        """Add the runs that the record lacks because it was lost, or restored from a backup."""
        known = {run.due for run in self._runs}
        for name, it in sorted(self._given.seen.items()):
            is_news = it.phase == "running" or it.due > self._given.record.cursor
            if it.due not in known and it.phase != "created" and is_news:
                number = self._plan.record.next_number
                run = ScheduledRun(it.due, name, it.host, number, self._timeout, it.is_task)
                self._put(replace(run, state="running", started=it.started))

    def _follow(self, run: ScheduledRun) -> None:
        """Bring a run's state up to date with its container or task."""
        seen, is_overdue = self._given.seen.get(run.name), self._is_overdue(run)
        if run.state == "waiting" and (seen is None or seen.phase == "created"):
            return
        if why := self._given.hidden(run):
            if is_overdue and run.host != self._host:
                self._end(run, "lost", why)
        elif self._given.is_stopped and not run.is_task:
            # Its exit code may only say how it took the signal.
            self._end(run, "cancelled", "its service was stopped")
        elif seen is None:
            what = "its task was deleted" if run.is_task else "its container was removed"
            lost = self._end(run, "lost", f"{what} before its result was read")
            # A deploy removes the finished containers that a schedule has left behind.
            if self._schedule and run.host == self._host:
                self._plan.failures.append((lost, "exited"))
        elif seen.phase == "created" and run.state == "starting":
            if self._schedule:
                self._plan.launch.append(run)
            else:
                self._end(run, "skipped", "the schedule was paused or removed")
        elif seen.phase not in ("created", "running"):
            started = seen.started or run.started
            run = replace(run, started=started, ended=seen.ended, exit_code=seen.exit_code)
            if seen.phase == "failed":
                self._fail(run, "exited")
            else:
                self._end(run, "succeeded" if seen.phase == "succeeded" else "cancelled")
        elif run.state != "running":
            self._put(replace(run, state="running", started=seen.started or self._now, cause=""))
        elif is_overdue and not run.is_task:
            self._fail(run, "timeout")

    def _is_overdue(self, run: ScheduledRun) -> bool:
        return self._given.age(run) > run.timeout

    def _add_due_run(self, schedule: Schedule) -> None:
        """Add a run for the latest time that has come. The times before it get none."""
        record, now = self._plan.record, int(self._now)
        if record.cursor > now + _MAX_STEP_BACK:
            record = replace(record, cursor=now)
        if record.times != schedule.times:
            record = replace(record, times=schedule.times, cursor=max(record.cursor, now))
        due = cron.latest_time(schedule.cron, schedule.timezone, record.cursor, now)
        self._plan.record = replace(record, cursor=due or record.cursor)
        # After the clock was wrong, the record still shows which times have passed before.
        if due is None or any(due <= run.due <= now + _MAX_STEP_BACK for run in self._runs):
            return
        for run in self._waiting:
            self._give_up(run, "before the next run was due")
        name, number = run_name(self._given.spec.name, self._service, due), record.next_number
        is_task = self._service.takes_tasks
        self._put(ScheduledRun(due, name, self._host, number, self._timeout, is_task))

    def _give_up(self, run: ScheduledRun, when: str) -> None:
        """End a run that has not started. That is a failure if something kept it from starting."""
        if cause := run.cause or self._given.launch_error:
            self._fail(run, "launch", f"it could not start {when}: {cause}")
        else:
            self._end(run, "skipped", f"it was not started {when}")

    def _start_or_hold(self, run: ScheduledRun, schedule: Schedule) -> None:
        if run.is_task != self._service.takes_tasks:
            self._end(run, "skipped", "a deploy added or removed the service's handler")
            return
        run = replace(run, host=self._host)
        obstacle = self._given.hidden(run) or self._given.obstacle
        earlier = [it for it in self._runs if it.is_under_way]
        limit = schedule.start_within
        if limit is not None and self._now - run.due > limit:
            self._give_up(run, f"within {format_duration(limit)} of its scheduled time")
        elif self._must_skip(schedule, earlier) and not self._given.hidden(run):
            self._end(run, "skipped", f"{earlier[-1].name} was still running")
        elif (obstacle or self._given.launch_error) and self._is_overdue(run):
            self._give_up(replace(run, cause=obstacle), f"for {format_duration(run.timeout)}")
        elif obstacle:
            self._put(replace(run, cause=obstacle))
        else:
            run = self._put(replace(run, cause=""))
            for it in earlier if schedule.overlap == "replace" else ():
                self._end(it, "cancelled", f"{run.name} replaced it")
            if schedule.overlap == "allow" or not self._to_stop():
                self._plan.launch.append(run)

    def _must_skip(self, schedule: Schedule, earlier: list[ScheduledRun]) -> bool:
        if schedule.overlap == "allow":
            return len(earlier) >= MAX_OVERLAPPING
        if schedule.overlap == "replace":
            # A run that is out of reach cannot be stopped.
            return any(map(self._given.hidden, earlier))
        return bool(earlier)

    def _to_stop(self) -> list[ScheduledRun]:
        running = {name for name, it in self._given.seen.items() if it.phase == "running"}
        return [run for run in self._runs if run.is_over and run.name in running]

    def _clean_up(self) -> None:
        plan, runs = self._plan, {run.name: run for run in self._runs}
        plan.stop = self._to_stop()
        plan.launch = [it for it in plan.launch if not runs[it.name].is_over]
        open_runs = {name for name, run in runs.items() if not run.is_over}
        plan.is_busy = bool(open_runs or plan.stop)
        containers = {
            name: it
            for name, it in self._given.seen.items()
            if not it.is_task and name not in open_runs and it.phase != "running"
        }
        ended = [name for name, it in containers.items() if it.phase != "created"]
        ended.sort(key=lambda name: (runs[name].number if name in runs else 0, name))
        kept = ended[-KEPT_CONTAINERS:] if self._service.is_scheduled_job else []
        plan.remove = sorted(containers.keys() - kept)
        if not (self._service.settings.schedule or plan.is_busy or plan.failures or containers):
            plan.record = ScheduleRecord()


def unready_dependencies(
    spec: Revision, service: Service, slots: Iterable[SlotState], only_host: str | None
) -> str:
    """Say which of the services that a run needs have no ready replica, or return ""."""
    needed = {*system_dependencies(spec, service)}
    if not service.takes_tasks:
        needed |= {it.service for it in spec.needs(service) if it.required}
    if only_host:
        # This daemon cannot tell whether a replica on another host is ready.
        needed = {
            name
            for name in needed
            if all(spec.host_of(slot) == only_host for slot in spec.services[name].slots)
        }
    own = [it for it in slots if it.slot.service in needed]
    unready = {it.slot.service for it in own} - {it.slot.service for it in own if it.condition.good}
    verb = "is" if len(unready) == 1 else "are"
    return f"{listed(sorted(unready))} {verb} not ready" if unready else ""


def moved_schedules(previous: Revision | None, spec: Revision) -> dict[str, tuple[str, str]]:
    """Return the old and the new host of each schedule that a deploy moves."""
    before = previous.services if previous else {}
    hosts = {
        name: (host_of_schedule(previous, before[name]), host_of_schedule(spec, service))
        for name, service in spec.services.items()
        if previous and name in before and service.settings.schedule and service.replicas
    }
    return {name: (old, new) for name, (old, new) in hosts.items() if old != new}


def record_for_new_host(copies: Mapping[str, ScheduleRecord], old_host: str) -> ScheduleRecord:
    """Return the record with which a schedule continues after it has left a host."""
    record = merged(copies.values())
    if old_host in copies:
        return record
    # The other copies may lack that host's latest runs, so no earlier time is made up for.
    return replace(record, times="", runs=tuple(run for run in record.runs if run.is_over))


def abandoned_runs(spec: Revision, one_offs: Iterable[Replica]) -> list[Replica]:
    """Return the finished runs whose job is gone, or whose host the revision no longer uses."""
    hosts = {spec.host_of(Slot.from_key(key)) for key in spec.placement}

    def is_abandoned(replica: Replica) -> bool:
        is_job = spec.services.get(replica.service, Service("")).is_scheduled_job
        return not is_job or (bool(hosts) and replica.host not in hosts)

    finished = (it for it in one_offs if DUE_LABEL in it.labels and it.state == "exited")
    return [it for it in finished if is_abandoned(it) and not spec.spares(it)]
