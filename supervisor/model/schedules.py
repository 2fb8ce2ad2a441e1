"""Where a schedule runs, what its runs are called, and the record of them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import Schedule
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.model.system import STORE
from readyup.supervisor.util import cron

# On the container of a scheduled run: when it was due.
DUE_LABEL = "readyup.due"

RunState = Literal[
    "waiting", "starting", "running", "lost", "succeeded", "failed", "cancelled", "skipped"
]
# How far a run has come. Every other state is final, and ranks above these.
_PROGRESS: dict[RunState, int] = {"waiting": 0, "starting": 1, "running": 2, "lost": 3}
_MAX_RUNS = 20
_MAX_SERVICE_IN_TASK_ID = 100


@dataclass(frozen=True)
class ScheduledRun:
    """What became of one due time. Times are seconds since the epoch."""

    due: int
    # The name of its container, or the id of its task.
    name: str
    host: str
    # Counts up. Unlike `due`, it keeps the runs in order when the clock steps back.
    number: int
    # In seconds: how long it may wait for its dependencies, and how long its container may run.
    timeout: float
    is_task: bool = False
    # `starting` means that its container exists. It is never created a second time.
    state: RunState = "waiting"
    started: float | None = None
    ended: float | None = None
    exit_code: int | None = None
    # Why it waits, failed or was skipped.
    cause: str = ""

    @property
    def is_under_way(self) -> bool:
        return self.state in ("starting", "running")

    @property
    def is_over(self) -> bool:
        return not (self.is_under_way or self.state == "waiting")


@dataclass(frozen=True)
class ScheduleRecord:
    """The latest runs of one schedule, and how far it has got."""

    # The `Schedule.times` that `cursor` is about. Empty if no daemon has taken the schedule up.
    times: str = ""
    # No time up to this one is due any more.
    cursor: int = 0
    # Incremented by every write.
    counter: int = 0
    # Oldest first.
    runs: tuple[ScheduledRun, ...] = ()
    last_success: float | None = None

    @property
    def next_number(self) -> int:
        return max((run.number for run in self.runs), default=0) + 1

    @property
    def last_run(self) -> ScheduledRun | None:
        """The latest run that was not skipped."""
        return next((run for run in reversed(self.runs) if run.state != "skipped"), None)

    def with_run(self, run: ScheduledRun) -> ScheduleRecord:
        """Return the record with a run added, or in place of the one with the same due time."""
        runs = _bounded([*(it for it in self.runs if it.due != run.due), run])
        success = run.ended if run.state == "succeeded" else self.last_success
        return replace(self, runs=runs, last_success=success)

    def next_due(self, schedule: Schedule, now: float) -> int | None:
        """Return when the next run is due. That is in the past if a run was missed."""
        after = self.cursor if self.times == schedule.times else int(now)
        missed = cron.latest_time(schedule.cron, schedule.timezone, after, int(now))
        return missed or cron.next_time(schedule.cron, schedule.timezone, after)


def _bounded(runs: Iterable[ScheduledRun]) -> tuple[ScheduledRun, ...]:
    """Return the latest runs in order. Skipped ones push out no run that took place."""
    ordered = sorted(runs, key=lambda run: (run.number, run.due))
    skipped = [run for run in ordered if run.state == "skipped"]
    others = [run for run in ordered if run.is_over and run.state != "skipped"]
    dropped = {run.due for group in (skipped, others) for run in group[:-_MAX_RUNS]}
    return tuple(run for run in ordered if run.due not in dropped)


def merged(copies: Iterable[ScheduleRecord]) -> ScheduleRecord:
    """Combine the copies of a record that several hosts hold."""
    ordered = sorted(copies, key=lambda it: (it.cursor, it.counter))
    if not ordered:
        return ScheduleRecord()
    runs = [run for copy in ordered for run in copy.runs]
    runs.sort(key=lambda run: _PROGRESS.get(run.state, len(_PROGRESS)))
    return replace(
        ordered[-1],
        counter=max(it.counter for it in ordered),
        runs=_bounded({run.due: run for run in runs}.values()),
        last_success=max((it.last_success for it in ordered if it.last_success), default=None),
    )


def with_schedules(spec: Revision | None) -> list[tuple[Service, Schedule]]:
    services = spec.ordered if spec else []
    return [(it, schedule) for it in services if (schedule := it.settings.schedule)]


def active_schedule(service: Service, *, is_stopped: bool) -> Schedule | None:
    """Return the service's schedule, unless a stop or a scale to 0 has paused it."""
    return service.settings.schedule if service.replicas and not is_stopped else None


def host_of_schedule(spec: Revision, service: Service) -> str:
    """Return the host whose daemon runs the schedule. A task is submitted where the store is."""
    owner = STORE if service.takes_tasks and STORE in spec.services else service.name
    return spec.host_of(Slot(owner, 1))


def run_name(project: str, service: Service, due: int) -> str:
    """Return the name of a run's container or the id of its task, which no other run has."""
    stamp, name = f"{datetime.fromtimestamp(due, UTC):%Y%m%d-%H%M%S}", service.name
    if not service.takes_tasks:
        return f"{project}-{name}-{stamp}"
    if len(name) > _MAX_SERVICE_IN_TASK_ID:
        name = hashlib.sha256(name.encode()).hexdigest()[:16]
    return f"schedule-{name}-{stamp}"
