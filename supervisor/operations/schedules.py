"""What commands do about schedules: show them, plan their changes and hand them to another host."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.errors import (
    NOTHING_TOUCHED,
    ConfigError,
    LedgerError,
    ReadyupError,
    UnavailableError,
)
from readyup.supervisor.events import timestamp
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.schedules import (
    RunState,
    ScheduledRun,
    ScheduleRecord,
    host_of_schedule,
    with_schedules,
)
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.deploy.changes import Change, changed_in_place, differences
from readyup.supervisor.planner.schedules import moved_schedules, record_for_new_host
from readyup.supervisor.state.lock import DAEMON, is_earlier_daemon
from readyup.supervisor.state.schedules import ScheduleRecords
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import listed, one_line


@dataclass(frozen=True)
class RunStatus:
    """One run of a schedule. Times are in UTC, as in events."""

    # The name of its container, or the id of its task.
    name: str
    due: str
    state: RunState
    host: str
    started: str | None
    ended: str | None
    exit_code: int | None
    # Why it waits, failed or was skipped.
    cause: str


@dataclass(frozen=True)
class ScheduleStatus:
    """The status of one service's schedule."""

    service: str
    cron: str
    timezone: str
    overlap: str
    # This and `next_run` are None while the service is scaled to 0.
    host: str | None
    # In the past if a run was missed.
    next_run: str | None
    # The latest run that was not skipped.
    last_run: RunStatus | None
    last_success: str | None
    # The latest first.
    runs: list[RunStatus] = field(default_factory=list)
    # If not, the runs are only those that other hosts know of.
    host_answers: bool = True


def schedule_statuses(
    context: Context, spec: Revision | None, unreachable: Collection[str]
) -> list[ScheduleStatus]:
    records, found = ScheduleRecords(context.ledger.storage, context.warn), []
    for service, schedule in with_schedules(spec):
        assert spec is not None
        try:
            record = records.read(service.name)
        except LedgerError as error:
            context.warn(str(error))
            record = ScheduleRecord()
        status = ScheduleStatus(
            service.name,
            schedule.cron,
            schedule.timezone,
            schedule.overlap,
            host_of_schedule(spec, service) if service.replicas else None,
            _time(record.next_due(schedule, clock.now()) if service.replicas else None),
            _run_status(record.last_run) if record.last_run else None,
            _time(record.last_success),
            [*map(_run_status, reversed(record.runs))],
            host_of_schedule(spec, service) not in unreachable,
        )
        found.append(status)
    return found


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else timestamp(seconds)


def _run_status(run: ScheduledRun) -> RunStatus:
    times = _time(run.started), _time(run.ended)
    cause = one_line(run.cause, 1000)
    return RunStatus(
        run.name, timestamp(run.due), run.state, run.host, *times, run.exit_code, cause
    )


def _active_schedules(spec: Revision | None, hosts: Collection[str] | None = None) -> list[str]:
    """Return the services with a schedule that is not paused, on these hosts or on all."""
    return [
        service.name
        for service, _ in with_schedules(spec)
        if spec and service.replicas and (hosts is None or host_of_schedule(spec, service) in hosts)
    ]


def no_daemon_warning(
    spec: Revision | None, leader: str | None, unwatched: Collection[str] = ()
) -> str | None:
    """Return the warning for the schedules that no daemon runs, if there are any.

    `leader` holds the daemons' lock, and `unwatched` are the hosts whose installed daemon is down.
    """
    hosts, remedy = None, "`readyup daemon --install` starts one."
    if leader is None:
        cause = "No daemon is watching"
    elif is_earlier_daemon(leader):
        cause = "The daemon is from an earlier release"
        remedy = (
            "Restart the daemon with this version of readyup. The running daemon is "
            f"{one_line(leader)}."
        )
    elif unwatched:
        hosts, cause = unwatched, f"No daemon is watching {listed(sorted(unwatched))}"
    else:
        return None
    names = _active_schedules(spec, hosts)
    return f"{cause}, so {listed(names)} will not run on schedule. {remedy}" if names else None


def warn_if_no_daemon(context: Context, spec: Revision | None) -> None:
    if _active_schedules(spec):
        with ignoring(ReadyupError):
            if warning := no_daemon_warning(spec, context.ledger.storage.lock(DAEMON).holder()):
                context.warn(warning)


def require_support(backend: Backend, spec: Revision) -> None:
    jobs = [it.name for it in spec.ordered if it.is_scheduled_job]
    if jobs and backend.one_offs is None:
        raise ConfigError(
            f"This target's provider cannot run one-off containers; remove `schedule` from "
            f"{listed(jobs)}. {NOTHING_TOUCHED}"
        )


def hand_over(context: Context, previous: Revision | None, spec: Revision) -> None:
    """Copy the record of each schedule that moves to its new host. The caller holds the lock.

    A daemon starts runs only under that lock, and one on the new host reads only that host's copy.
    """
    records = ScheduleRecords(context.ledger.storage, context.warn)
    for name, (old_host, new_host) in moved_schedules(previous, spec).items():
        if copies := records.copies(name):
            written = records.write(name, record_for_new_host(copies, old_host))
            if records.copies(name).get(new_host) != written:
                raise UnavailableError(
                    f"The record of {name}'s scheduled runs could not be copied to {new_host}. "
                    f"{NOTHING_TOUCHED}"
                )


def with_scheduled_jobs(
    changes: Sequence[Change], request: ResolvedRequest, previous: Revision | None, masker: Masker
) -> list[Change]:
    """Add the changes to scheduled jobs, which a comparison of containers does not show."""
    spec, before = request.spec, previous.services if previous else {}
    found = {it.service: it for it in changes}
    for job in (it for it in request.services if it.is_scheduled_job):
        present = found.get(job.name, Change(job.name, "keep", 0, 0))
        reasons = _reasons(previous, spec, job, masker)
        reasons += [it for it in present.reasons if it.startswith("warning: ")]
        if job.name not in before:
            found[job.name] = Change(job.name, "create", 0, job.replicas, reasons)
        elif not before[job.name].is_scheduled_job:
            reasons.append("its replicas are removed")
            found[job.name] = Change(job.name, "update", present.current, job.replicas, reasons)
        else:
            is_same = before[job.name] == job and job.name not in moved_schedules(previous, spec)
            sizes = before[job.name].replicas, job.replicas
            found[job.name] = Change(job.name, "keep" if is_same else "update", *sizes, reasons)
    for name, job in before.items():
        if job.is_scheduled_job and name not in spec.services and name not in found:
            found[name] = Change(name, "remove", job.replicas, 0, ["it is not in the file"])
        elif job.is_scheduled_job and name in found and name in spec.services:
            is_job = spec.services[name].is_scheduled_job
            reasons = found[name].reasons + ([] if is_job else ["its schedule is removed"])
            found[name] = replace(found[name], reasons=reasons)
    return list(found.values())


def _reasons(previous: Revision | None, spec: Revision, job: Service, masker: Masker) -> list[str]:
    old = previous.services.get(job.name) if previous else None
    if old is None:
        schedule = job.settings.schedule
        assert schedule is not None
        return [f"the daemon runs it at {schedule.cron} ({schedule.timezone})"]
    reasons = differences(previous, spec, job, masker) if old.digest != job.digest else []
    reasons += changed_in_place(previous, job, masker)
    if old.replicas != job.replicas:
        reasons.append("its schedule resumes" if job.replicas else "its schedule is paused")
    elif hosts := moved_schedules(previous, spec).get(job.name):
        reasons.append(f"it moves to {hosts[1]}")
    return reasons
