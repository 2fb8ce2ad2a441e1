"""Reads containers' logs for the API: whole, without masking, or as excerpts for a report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing

from readyup.lookup import read_revision_and_replicas
from readyup.project import Project
from readyup.supervisor.backend.containers import Stream
from readyup.supervisor.errors import GoneError, ReadyupError
from readyup.supervisor.events import Event, Failure, Output
from readyup.supervisor.failures.excerpt import log_excerpt
from readyup.supervisor.model.replica import PROJECT_LABEL, Replica
from readyup.supervisor.model.system import is_system
from readyup.supervisor.operations.checks.service_names import require_services
from readyup.supervisor.operations.logs.show import select_replicas
from readyup.supervisor.operations.status import read_ledger
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import clean, read_lines

_LOG_TAIL_LINES = 1000
_MAX_QUOTED_LOGS = 30


def read_logs(project: Project, services: Sequence[str], tail: int | None, *, masked: bool) -> str:
    """Return the logs as text. `project` must be a copy, because its `emit` is replaced."""
    lines: dict[str, list[str]] = defaultdict(list)
    emit = project.emit

    def collect(event: Event) -> None:
        if isinstance(event, Output):
            lines[event.replica] += event.lines
        else:
            emit(event)

    project.emit = collect
    if masked:
        project.logs(services, tail=tail)
    else:
        _emit_raw_logs(project, services, tail)
    if len(services) == 1 and len(lines) <= 1:
        return "".join(f"{it}\n" for name in lines for it in lines[name])
    return "".join(f"{name} | {it}\n" for name in lines for it in lines[name])


def _emit_raw_logs(project: Project, services: Collection[str], tail: int | None) -> None:
    containers, (_, spec) = project.backend.containers, read_ledger(project.context)
    found = [*filter(None, map(containers.inspect, containers.find({PROJECT_LABEL: project.name})))]
    known = {*(spec.services if spec else ()), *(it.service for it in found)}
    require_services(project.name, services, known)
    for it in select_replicas(found, services, None):
        with ignoring(GoneError):
            if lines := list(raw_lines(containers.logs(it, tail=tail))):
                project.emit(Output(it.service, it.name, lines))


def raw_lines(stream: Stream) -> Iterator[str]:
    """Yield a log's lines. `read_lines` would mask parts of secrets at its ends, and cut lines."""
    unfinished: dict[int, bytearray] = defaultdict(bytearray)
    with closing(stream):
        for number, data in stream:
            whole, newline, rest = data.rpartition(b"\n")
            if newline:
                yield from _lines(unfinished.pop(number, bytearray()) + whole)
            unfinished[number] += rest
    for data_left in filter(None, unfinished.values()):
        yield from _lines(data_left)


def _lines(data: bytearray) -> Iterator[str]:
    for line in data.decode(errors="replace").split("\n"):
        yield from [clean(part) for part in line.split("\r") if part] or [""]


def log_report(project: Project, without: Collection[str] = ()) -> str:
    """Return an excerpt of each container's log, except those of the replicas named `without`."""
    replicas = [it for it in read_revision_and_replicas(project)[1] if it.name not in without]
    # Containers that failed come first, because their logs are the most useful. The store's log is
    # left out while it runs.
    shown = sorted(replicas, key=lambda replica: not replica.exit_code)
    shown = [replica for replica in shown if not is_system(replica.service) or not replica.running]
    lines = [line for replica in shown[:_MAX_QUOTED_LOGS] for line in _quote_log(project, replica)]
    if more := shown[_MAX_QUOTED_LOGS:]:
        lines.append(f"The logs of {len(more)} more containers are left out.")
    return "\n".join(lines)


def _quote_log(project: Project, replica: Replica) -> list[str]:
    excerpt = ["(its log cannot be read)"]
    containers, mask = project.backend.containers, project.masker.mask
    with ignoring(ReadyupError), closing(containers.logs(replica, tail=_LOG_TAIL_LINES)) as stream:
        excerpt = log_excerpt(mask(line) for lines in read_lines(stream) for line in lines)
    who = replica.service, replica.name
    return Failure(*who, "exited", replica.exit_code, "", "", excerpt, replica.state).quoted()
