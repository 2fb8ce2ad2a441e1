"""Shows the logs of replaced replicas: those that are kept, and those of replicas that drain."""

from __future__ import annotations

from collections.abc import Collection

from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.events import Note
from readyup.supervisor.model.log_query import LogQuery
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.operations.checks.service_names import require_services
from readyup.supervisor.operations.logs.queries import Windows, detailed_output, last
from readyup.supervisor.operations.status import read_ledger
from readyup.supervisor.reconcile.log_keeper import LogKeeper, revision_of
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.state import kept_logs
from readyup.supervisor.state.kept_logs import KeptLog
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.log_lines import masked
from readyup.supervisor.util.text import count

_POLL_INTERVAL = 1.0


def show_previous_logs(
    context: Context, services: Collection[str], tail: int | None, follow: bool, query: LogQuery
) -> None:
    """Emit the logs, the oldest replica first. With `follow`, add each one that is kept later."""
    reader = _Reader(context, services, query)
    logs = reader.read(is_first=True)
    windows = Windows(context, query, reader.replicas)
    if not logs:
        context.emit(Note(f"{context.project} has no kept log of a matching replica."))
    # By replica, the time of the last line that has been read.
    positions: dict[str, str] = {}
    while True:
        for log in logs:
            after = positions.get(log.replica)
            fresh = [it for it in log.lines if after is None or (it.time or "") > after]
            positions[log.replica] = max([after or "", *(it.time or "" for it in fresh)])
            if lines := last(windows.on(log.host).select(fresh), tail):
                if after is None:
                    context.emit(Note(_describe(log, reader.replicas)))
                # A value may have become a secret since the log was kept.
                lines = masked(lines, context.masker)
                context.emit(detailed_output(log.service, log.replica, lines, log.revision))
        if not follow or windows.have_ended or context.cancel.wait(_POLL_INTERVAL):
            return
        logs, tail = [], None
        with ignoring(UnavailableError):
            logs = reader.read(is_first=False)


def _describe(log: KeptLog, present: Collection[Replica]) -> str:
    where = "" if log.host in ("local", "") else f" on {log.host}"
    revision = f"revision {log.revision}" if log.revision else "an unknown revision"
    drains = any(it.name == log.replica and it.draining and it.alive for it in present)
    state = "it is still draining" if drains else f"it was replaced at {log.time[:19]}Z"
    cut = f" Only its last {count(len(log.lines), 'line')} are kept." if log.is_cut else ""
    return f"{log.replica}{where} belongs to {revision}; {state}.{cut}"


class _Reader:
    """Reads each file of kept logs once, and the logs of draining replicas at every call."""

    def __init__(self, context: Context, services: Collection[str], query: LogQuery) -> None:
        self._context, self._services, self._slot = context, services, query.slot
        self._read_files: set[str] = set()
        self._revisions: dict[str, int | None] = {}
        self.replicas: Collection[Replica] = ()

    def read(self, *, is_first: bool) -> list[KeptLog]:
        context, storage, known = self._context, self._context.ledger.storage, set[str]()
        try:
            if spec := read_ledger(context)[1]:
                known.update(spec.services)
            with Session.for_reading(context) as session:
                self.replicas = session.observe().replicas
        except UnavailableError as error:
            # This machine has its own copy of a remote target's kept logs.
            if not (is_first and any(map(kept_logs.is_log_file, storage.names()))):
                raise
            context.warn(f"{str(error).rstrip('.')}. Only this machine's kept logs are shown.")
        present = set(filter(kept_logs.is_log_file, storage.names()))
        files = sorted(present - self._read_files)
        logs = [it for name in files for it in kept_logs.load(storage, name, context.warn)]
        self._read_files = present
        known.update([it.service for it in logs], [it.service for it in self.replicas])
        if is_first and known:
            require_services(context.project, self._services, known)
        self._revisions |= {it.replica: it.revision for it in logs if it.revision}
        return kept_logs.merged([*filter(self._is_wanted, logs), *self._of_draining()])

    def _of_draining(self) -> list[KeptLog]:
        keeper = LogKeeper(self._context)
        draining = (it for it in self.replicas if it.draining and self._is_wanted(it))
        started = (
            keeper.read(it, revision_of(it) or self._revisions.get(it.name)) for it in draining
        )
        tails = [it for it in started if it]
        keeper.wait_for(tails)
        return [it.finish() for it in tails]

    def _is_wanted(self, it: KeptLog | Replica) -> bool:
        return (not self._services or it.service in self._services) and self._slot in (
            None,
            it.slot,
        )
