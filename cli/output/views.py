"""Formats the results of read-only commands, such as `status`, `plan` and `history`."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from readyup.cli.output.render import paint, write
from readyup.cli.output.schedules import schedule_lines
from readyup.supervisor.events import SCHEMA
from readyup.supervisor.model.proxies import display_name, parse_proxy_name
from readyup.supervisor.model.spec import Json
from readyup.supervisor.model.system import SYSTEM_SERVICES, is_system, without_system
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.text import clean, count, located, one_line

if TYPE_CHECKING:
    from readyup.cli.output.usage import UsageColumns
    from readyup.providers.local.projects import ProjectSummary
    from readyup.supervisor.backend.daemon import InstalledDaemon
    from readyup.supervisor.backend.doctor import Finding
    from readyup.supervisor.backend.pruner import PruneResult
    from readyup.supervisor.model.records import HistoryEntry
    from readyup.supervisor.operations.status import ReplicaStatus, ServiceStatus, Status
    from readyup.supervisor.planner.deploy.changes import Change
    from readyup.supervisor.state.reports import FailureReport
    from readyup.supervisor.tasks.record import TaskInfo

_LOOPBACK_PREFIXES = ("127.", "[::1]:", "localhost:")


def print_json(data: Json) -> None:
    write(sys.stdout, [json.dumps({"schema": SCHEMA, **data})])


def print_lines(lines: Iterable[str], *, clear: bool = False) -> None:
    if clear:
        sys.stdout.write("\x1b[H\x1b[J")
    write(sys.stdout, map(clean, lines))


def _table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _age(seconds: float | None) -> str:
    return "-" if seconds is None else format_duration(round(seconds))


def without_times(found: Status) -> Status:
    """Return the status without its timers, so that `--watch` prints only real changes."""
    services = [
        replace(s, replicas=[replace(r, age=None, retry_in=None) for r in s.replicas])
        for s in found.services
    ]
    one_offs = [replace(it, age=None) for it in found.one_offs]
    return replace(found, services=services, one_offs=one_offs)


def status(found: Status, usage: UsageColumns | None = None) -> Iterator[str]:
    if not found.services:
        yield f"{found.project} is not deployed."
    else:
        counted = [
            s
            for s in found.services
            if not is_system(s.name) or (s.ready < s.desired and not s.stopped)
        ]
        ready, desired = sum(s.ready for s in counted), sum(s.desired for s in counted)
        revision = f"revision {found.revision}" if found.revision else "no revision on record"
        daemon = "a daemon is watching" if found.daemon else "no daemon is watching"
        yield f"{found.project} is {ready}/{desired} ready: {revision}; {daemon}."
        working = [it for it in found.services if _is_working_system_service(it)]
        listed = [it for it in found.services if it not in working]
        if any(it.desired or it.replicas for it in listed) or not (found.schedules or working):
            yield from _replicas(replace(found, services=listed), usage)
        yield from map(_system_service, working)
        yield from _domains(found)
        yield from schedule_lines(found.schedules)
    yield from _one_offs(found)
    yield from daemons(found.daemons)
    yield from found.notes


def _is_working_system_service(service: ServiceStatus) -> bool:
    """Whether it is a proxy or the store that needs no row, since the count leaves it out."""
    if not is_system(service.name) or len(service.replicas) != 1:
        return False
    [replica] = service.replicas
    if service.stopped:
        return replica.state == "stopped"
    return replica.state == "ready" and not _remark(replica)


def _system_service(service: ServiceStatus) -> str:
    [it] = service.replicas
    known = SYSTEM_SERVICES.get(service.name)
    name = known.purpose if known else display_name(service.name)
    where = "" if it.host == "local" else f" on {it.host}"
    facts = [it.state, count(it.restarts, "restart") if it.restarts else "", _ports(it)]
    return f"{name[0].upper()}{name[1:]}{where}: {', '.join(filter(None, facts))}"


def _ports(replica: ReplicaStatus) -> str:
    """List the published ports. A loopback address is shown only if a port is limited to it."""
    addresses = {
        port: replica.bindings.get(port, to) if to.startswith(_LOOPBACK_PREFIXES) else to
        for port, to in replica.ports.items()
    }
    return ", ".join(f"{to}->{port.removesuffix('/tcp')}" for port, to in addresses.items())


def _one_offs(found: Status) -> Iterator[str]:
    for it in found.one_offs:
        states = {
            "running": f"running for {_age(it.age)}",
            "exited": f"exited with code {it.exit_code}",
        }
        where = "" if it.host in ("local", "") else f" on {it.host}"
        yield f"One-off {it.name}{where}: {states.get(it.state, it.state)}"


def _replicas(found: Status, usage: UsageColumns | None = None) -> Iterator[str]:
    rows: list[list[object]] = [["REPLICA", "STATE", "UP", "RESTARTS", "HOST", "PORTS"]]
    remarks = []
    for service in found.services:
        for it in service.replicas:
            rows.append([it.name, it.state, _age(it.age), it.restarts, it.host, _ports(it)])
            if (remark := _remark(it)) and not (service.stopped and it.state == "stopped"):
                remarks.append(f"{it.name}: {remark}")
        absent = service.desired - max(service.ready, sum(it.current for it in service.replicas))
        if absent > 0:
            remarks.append(f"{service.name}: {absent} of {service.desired} slots have no container")
        if service.unverified and service.ready:
            remarks.append(f"{service.name}: unverified, since it has no probe but `running`")
    # Hide RESTARTS if all are 0, and HOST if all are local, to leave room for the ports.
    usual = {rows[0].index("RESTARTS"): 0, rows[0].index("HOST"): "local"}
    hidden = [n for n, value in usual.items() if all(row[n] == value for row in rows[1:])]
    rows = [[cell for n, cell in enumerate(row) if n not in hidden] for row in rows]
    yield from usage.table(found.project, rows) if usage else _table(rows)
    yield from remarks


def _domains(found: Status) -> Iterator[str]:
    """Yield one line for a domain that all hosts serve alike, and one for each host that fails."""
    lines = []
    for it in found.domains:
        if it.served and it.expires:
            until = f"its certificate expires on {it.expires[:10]}"
            lines.append(f"https://{it.name} routes to {it.service}; {until}")
        else:
            where = "" if it.host == "local" else f" on {it.host}"
            lines.append(f"https://{it.name} is not served{where}: {it.detail}")
    yield from dict.fromkeys(lines)


def daemons(found: Iterable[InstalledDaemon]) -> Iterator[str]:
    for it in found:
        where = "" if it.host == "local" else f" on {it.host}"
        version = f", readyup {one_line(it.version)}" if it.version else ""
        differs = "" if it.is_current else ", which is not this machine's version"
        yield f"Daemon{where}: {it.state}{version}{differs}"


def _remark(replica: ReplicaStatus) -> str:
    if replica.state == "backoff":
        pause = format_duration(replica.retry_in or 0)
        return f"{replica.failures} failures in a row, next try in {pause}: {replica.cause}"
    if replica.failures > 1:
        return f"{replica.failures} failures in a row, the last: {replica.cause}"
    return "" if replica.state in ("ready", "completed") else replica.detail


def plan(project: str, changes: Sequence[Change]) -> Iterator[str]:
    # A service that is kept has reasons only if there is a warning about it.
    changed = [change for change in changes if change.action != "keep" or change.reasons]
    for change in changed:
        size = count(change.desired or change.current, "replica")
        how = f" ({', '.join(filter(None, [size, change.order]))})"
        if change.action in ("launch", "terminate"):
            how = ""
        yield f"{change.action} {display_name(change.service)}{how}"
        yield from (f"  {reason}" for reason in change.reasons)
    kept = sum(it not in changed and not parse_proxy_name(it.service) for it in changes)
    if not changed:
        yield f"No changes: {project} matches the file."
    elif kept:
        yield f"{count(kept, 'service')} unchanged."


def projects(known: Sequence[ProjectSummary]) -> list[str]:
    rows = [
        (
            it.project,
            it.target,
            it.revision or "-",
            _age(it.age),
            "?" if it.running is None else it.running,
            "; ".join(filter(None, ["daemon" if it.daemon else "", it.note, *it.instances])),
        )
        for it in known
    ]
    header = "PROJECT", "TARGET", "REVISION", "AGE", "RUNNING", "NOTES"
    return _table([header, *rows]) if rows else ["No projects."]


def reports(project: str, found: Sequence[FailureReport]) -> Iterator[str]:
    if not found:
        yield f"No failure of {project} is on record."
    # Print the latest report last, so that it stays visible in a terminal.
    for index, report in enumerate(reversed(found)):
        revision = f", revision {report.revision}" if report.revision else ""
        if index:
            yield ""
        yield f"{report.time} ({report.source}{revision}): {report.summary}"
        for quote in dict.fromkeys(tuple(failure.quoted()) for failure in report.failures):
            yield from quote


def history(project: str, current: int | None, entries: Sequence[HistoryEntry]) -> list[str]:
    rows = [
        (
            it.revision,
            it.time[:19].replace("T", " "),
            "current" if it.revision == current else it.outcome,
            it.command,
            it.by,
            _commit(it),
            _images(it),
            it.cause or ", ".join(dict.fromkeys(map(display_name, it.changed))),
        )
        for it in entries
    ]
    header = (
        "REVISION",
        "TIME (UTC)",
        "OUTCOME",
        "COMMAND",
        "BY",
        "COMMIT",
        "IMAGES",
        "CHANGED, OR CAUSE",
    )
    return _table([header, *rows]) if rows else [f"{project} has no revisions."]


def _commit(entry: HistoryEntry) -> str:
    marks = {True: "-dirty", False: "", None: "?"}
    return entry.commit[:10] + marks[entry.dirty] if entry.commit else "-"


def _images(entry: HistoryEntry) -> str:
    """List the images of the services that changed. An id tells apart the builds of one name."""
    changed = (it for name, it in entry.images.items() if name in without_system(entry.changed))
    shown = (
        f"{it.name.partition('@')[0]} ({it.id[7:15]})" if it.id.startswith("sha256:") else it.name
        for it in changed
    )
    return ", ".join(dict.fromkeys(shown)) or "-"


def pruned(result: PruneResult, *, dry_run: bool) -> Iterator[str]:
    from readyup.supervisor.operations.prune import describe

    rows = [
        (it.kind, it.host, it.id[7:19] if it.kind == "image" else it.id, ", ".join(it.names))
        for it in result.removed
    ]
    if rows:
        yield from _table([("KIND", "HOST", "ID", "NAMES"), *rows])
        yield f"{'Would remove' if dry_run else 'Removed'} {describe(result)}."
    elif not result.problems:
        yield "Nothing to remove."
    yield from result.notes
    yield from (f"Not pruned: {one_line(it)}" for it in result.problems)


def finding(it: Finding) -> Iterator[str]:
    yield f"{it.level:<8} {it.subject}: {it.text}"
    if it.remedy:
        yield f"{'':<8} {it.remedy}"


def tasks(found: Sequence[TaskInfo], more: bool) -> Iterator[str]:
    rows = [
        [it.id, it.service, it.state, it.attempts, it.replica or "-", one_line(it.cause, 60)]
        for it in map(_without_uncounted_attempt, found)
    ]
    heading = ["TASK", "SERVICE", "STATE", "ATTEMPTS", "REPLICA", "ERROR"]
    yield from _table([heading, *rows]) if rows else ["There are no matching tasks."]
    if more:
        yield "There are more tasks; raise --limit, or name a service or a --state."


def _without_uncounted_attempt(it: TaskInfo) -> TaskInfo:
    """After a `retry`, a task has 0 attempts, but keeps the replica and start of its last one."""
    return it if it.attempts else replace(it, replica=None, started=None)


def task(it: TaskInfo) -> Iterator[str]:
    it = _without_uncounted_attempt(it)
    where = f" on {one_line(it.replica)}" if it.replica else ""
    yield f"{it.id} of {it.service}: {it.state}, {count(it.attempts, 'attempt')}{where}."
    times = {"Submitted": it.submitted, "Started": it.started, "Ended": it.ended}
    yield from (f"{name}: {value}" for name, value in times.items() if value)
    if it.state == "succeeded":
        yield f"Result: {json.dumps(it.result)}"
    texts = {
        "Error": None if it.state == "cancelled" else it.error,
        "Reason": it.reason,
        "Note": it.note,
    }
    for name, text in texts.items():
        first, *rest = (text or "").split("\n")
        yield from [f"{name}: {first}", *(f"  | {line}" for line in rest)] if text else ()
    if it.code:
        yield f"Cause: {located(it.cause, it.file, it.line)}"
    if it.hint:
        yield f"Hint: {it.hint}"


def print_failed_task(it: TaskInfo) -> None:
    """Print a task's traceback, prefixed like a container's log, and then the verdict."""
    lines = [f"  | {line}" for line in (it.error or "").split("\n")[1:]]
    tries = f"failed after {count(it.attempts, 'attempt')}"
    how = "was cancelled" if it.state == "cancelled" else tries
    prefix = paint("CRITICAL:", "red", sys.stderr)
    hint = [f"Hint: {it.hint}"] if it.hint else []
    cause = located(it.cause, it.file, it.line)
    write(sys.stderr, [*lines, *hint, f"{prefix} task {it.id} of {it.service} {how}: {cause}"])
