"""Shows the lines that one task's handler has printed."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from itertools import groupby

from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.events import Note
from readyup.supervisor.model.log_query import LogQuery, Window
from readyup.supervisor.model.system import STORE
from readyup.supervisor.operations.logs.queries import Windows, detailed_output
from readyup.supervisor.operations.tasks.client import TaskClient
from readyup.supervisor.operations.tasks.reader import TaskReader
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.util.log_lines import LogLine, masked, stamp_of
from readyup.supervisor.util.text import clean, count, one_line
from readyup_agent.events import Event

_POLL_INTERVAL = 0.2


def show_task_log(
    context: Context,
    id_: str,
    services: Collection[str],
    tail: int | None,
    follow: bool,
    query: LogQuery | None = None,
) -> None:
    """Emit the lines as events. With `follow`, continue until the task has ended."""
    query = query or LogQuery()
    if services or query.slot:
        raise ConfigError("--task shows the lines of one task; leave out the service names.")
    with closing(TaskClient(context)) as client:
        task, reader, windows = client.show(id_), TaskReader(client), _windows(context, query)
        service, cursor, window = task.service, 0, windows.on("")
        while True:
            # A page is as large as the most that the store keeps of one task's log.
            page, times = reader.log(id_, service, cursor)
            cursor = page.events[-1].cursor if page.events else cursor
            entries = [it for it in page.events if _is_within(window, times.get(it.cursor))]
            if query.previous:
                entries = [it for it in entries if it.attempt < task.attempts]
            first = 0 if tail is None else max(len(entries) - tail, 0)
            _emit_entries(context, service, entries[first:], times)
            if query.needs_times and any(
                it.kind == "data" and it.cursor not in times for it in entries
            ):
                context.warn(
                    "These lines have no timestamps, because a handler from an earlier release "
                    "recorded them."
                )
            is_over = page.is_last or query.previous or windows.have_ended
            if not follow or is_over or context.cancel.wait(_POLL_INTERVAL):
                break
            tail = None
    if not cursor:
        text = (
            f"No log lines were recorded for this task. `readyup logs {service}` shows all of the "
            "service's output."
        )
        context.emit_masked(Note(text))
    elif query.previous and task.attempts < 2:
        context.emit(Note("The task has had no earlier attempt."))


def _windows(context: Context, query: LogQuery) -> Windows:
    """The times of a task's lines are the store's, so its host's clock comes first."""
    if not query.needs_clock:
        return Windows(context, query, ())
    with Session.for_reading(context) as session:
        replicas = sorted(session.observe().replicas, key=lambda it: it.service != STORE)
    return Windows(context, query, replicas[:1])


def _is_within(window: Window, time: float | None) -> bool:
    return time is None or bool(window.select([LogLine(stamp_of(time), None, "")]))


def _emit_entries(
    context: Context, service: str, entries: Sequence[Event], times: Mapping[int, float]
) -> None:
    def replica_of(entry: Event) -> str | None:
        return str(entry.data).partition(" ")[0] if entry.kind == "data" else None

    for replica, group in groupby(entries, replica_of):
        if replica is not None:
            # Cleaned first, since an escape sequence could hide a secret.
            lines = [
                LogLine(
                    stamp_of(times[it.cursor]) if it.cursor in times else None, None, clean(line)
                )
                for it in group
                for line in it.data.partition(" ")[2].split("\n")
            ]
            name = one_line(context.masker.mask(replica), 200)
            context.emit(detailed_output(service, name, masked(lines, context.masker)))
            continue
        for entry in group:
            if entry.kind == "attempt":
                context.emit(Note(f"Attempt {entry.attempt} begins."))
            else:
                context.emit(Note(f"The store has dropped {count(entry.data, 'line')} here."))
