"""The lines of `readyup status` about schedules."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import takewhile

from readyup.supervisor.operations.schedules import RunStatus, ScheduleStatus
from readyup.supervisor.util import clock
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.text import count


def schedule_lines(schedules: Sequence[ScheduleStatus]) -> Iterator[str]:
    for it in schedules:
        where = "" if it.host in ("local", None) else f" on {it.host}"
        yield f"{it.service} runs at {it.cron} ({it.timezone}){where}"
        if not it.host_answers:
            yield "  last run: unknown, because its host does not respond"
            continue
        yield f"  last run: {_describe(it.last_run, it.timezone) if it.last_run else 'none yet'}"
        if it.last_run and it.last_run.state != "succeeded" and it.last_success:
            yield f"  last success: {_local(it.last_success, it.timezone)}"
        if skipped := list(takewhile(lambda run: run.state == "skipped", it.runs)):
            yield f"  skipped since: {count(len(skipped), 'run')}; {skipped[0].cause}"
        yield f"  next run: {_describe_next(it)}"


def _describe(run: RunStatus, timezone: str) -> str:
    text = f"{_local(run.due, timezone)}, {run.state}"
    if run.started and run.ended:
        seconds = max(_seconds(run.ended) - _seconds(run.started), 0)
        text += f" after {format_duration(round(seconds, 1))}"
    return f"{text}: {run.cause}" if run.cause else text


def _describe_next(schedule: ScheduleStatus) -> str:
    if schedule.next_run is None:
        return "none, while it is scaled to 0 or stopped"
    is_overdue = _seconds(schedule.next_run) < clock.now()
    return _local(schedule.next_run, schedule.timezone) + (", overdue" if is_overdue else "")


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def _local(time: str, timezone: str) -> str:
    from zoneinfo import ZoneInfo

    return f"{datetime.fromisoformat(time).astimezone(ZoneInfo(timezone)):%Y-%m-%d %H:%M:%S %Z}"
