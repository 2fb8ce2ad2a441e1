"""Follows containers' logs, and emits their lines as events."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from typing import Protocol

from readyup.supervisor.backend.containers import Containers, Stream
from readyup.supervisor.errors import GoneError, ReadyupError
from readyup.supervisor.events import Emit, Event, Note, Output
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import one_line, read_lines
from readyup.supervisor.util.workers import Workers

log = get_logger(__name__)

# How long the rest of a stopped container's output may delay its removal.
_FLUSH_TIMEOUT = 5.0
# The engine writes a log faster than it reads one back, so the follower of a run that has printed
# this many characters may be far behind. It gets one poll interval to finish, and then only the
# log's last lines are shown.
_LARGE_OUTPUT = 16_000_000
_POLL_INTERVAL = 0.05
_LAST_LINES = 40
# How long `close` waits for the threads, after it has closed their streams.
_CLOSE_TIMEOUT = 0.1


def emit_lines(stream: Stream, replica: Replica, masker: Masker, emit: Emit) -> None:
    """Emit a stream's lines. A slow consumer slows the reading down, so nothing is buffered."""
    with closing(stream):
        for lines in read_lines(stream):
            emit(Output(replica.service, replica.name, masker.mask("\n".join(lines)).split("\n")))


class LogSource(Protocol):
    """Opens containers' logs, and turns them into events."""

    def open(self, replica: Replica, *, since: float, tail: int | None, follow: bool) -> Stream: ...

    def emit_lines(self, stream: Stream, replica: Replica, emit: Emit) -> None: ...


class PlainSource:
    """Implements `LogSource` with no times."""

    def __init__(self, containers: Containers, masker: Masker) -> None:
        self._containers, self._masker = containers, masker

    def open(self, replica: Replica, *, since: float, tail: int | None, follow: bool) -> Stream:
        return self._containers.logs(replica, since=since, tail=tail, follow=follow)

    def emit_lines(self, stream: Stream, replica: Replica, emit: Emit) -> None:
        emit_lines(stream, replica, self._masker, emit)

    def show(self, replica: Replica, tail: int | None, emit: Emit) -> None:
        """Emit the log as it is now."""
        self.emit_lines(self._containers.logs(replica, tail=tail), replica, emit)


class LogFollower:
    """Follows the logs of a changing set of containers, with one thread for each run.

    For the runs that exist at the first `sync`, it shows `backlog` old lines, or all if that is
    None. Later runs are shown from their start.
    """

    def __init__(
        self,
        containers: Containers,
        masker: Masker,
        emit: Emit,
        backlog: int | None = 0,
        source: LogSource | None = None,
    ) -> None:
        self._containers, self._masker, self._emit = containers, masker, emit
        self._backlog, self._source = backlog, source or PlainSource(containers, masker)
        self._is_first_sync = True
        # By container id.
        self._readers: dict[str, _RunReader] = {}
        self._lock = threading.Lock()
        # The group logs a thread's error. It is never raised, because it must not fail a deploy.
        self._workers = Workers("log", on_error=lambda error: None)

    def sync(self, replicas: Iterable[Replica]) -> None:
        """Start following each run that is new."""
        present = {replica.id: replica for replica in replicas}
        for replica in present.values():
            self._follow(replica, existed_before=self._is_first_sync)
        self._is_first_sync = False
        with self._lock:
            readers = self._readers.items()
            self._readers = {id_: it for id_, it in readers if id_ in present or it.is_alive()}

    def flush(self, replica: Replica) -> None:
        """Wait for the last lines of a container that has stopped."""
        reader = self._follow(replica, existed_before=False)
        if reader is None or reader.finish(_FLUSH_TIMEOUT):
            return
        warning = f"{replica.name} printed output faster than it could be shown."
        if not reader.has_large_output:
            self._emit(Note(warning, "warning"))
            return
        self._emit(Note(f"{warning} Its last lines follow.", "warning"))
        with ignoring(ReadyupError):
            end = self._containers.logs(replica, since=replica.since, tail=_LAST_LINES)
            emit_lines(end, replica, self._masker, self._emit)

    def close(self) -> None:
        for reader in list(self._readers.values()):
            reader.finish(0)
        self._workers.join(_CLOSE_TIMEOUT)

    def _follow(self, replica: Replica, *, existed_before: bool) -> _RunReader | None:
        with self._lock:
            reader = self._readers.get(replica.id)
            if replica.state != "created" and (reader is None or reader.replica.run != replica.run):
                since, tail = (0, self._backlog) if existed_before else (replica.since, None)
                logs = partial(self._source.open, replica, since=since, tail=tail, follow=True)
                reader = _RunReader(
                    replica, logs, self._source, self._masker, self._emit, self._workers
                )
                self._readers[replica.id] = reader
            return reader


class _RunReader:
    """Reads the log of one run in a background thread, which starts at once."""

    def __init__(
        self,
        replica: Replica,
        open_stream: Callable[[], Stream],
        source: LogSource,
        masker: Masker,
        emit: Emit,
        workers: Workers,
    ) -> None:
        self.replica, self._source = replica, source
        self._open_stream, self._masker, self._emit = open_stream, masker, emit
        self._stream: Stream | None = None
        self._is_cancelled = False
        self._characters_shown = 0
        self._worker = workers.spawn(replica.name, self._run)

    @property
    def has_large_output(self) -> bool:
        return self._characters_shown > _LARGE_OUTPUT

    def is_alive(self) -> bool:
        return self._worker.is_alive()

    def finish(self, timeout: float) -> bool:
        """Wait up to `timeout` for the log to end. If it does not, cancel and return False."""
        deadline = clock.monotonic() + timeout
        while self.is_alive() and clock.monotonic() < deadline:
            self._worker.join(_POLL_INTERVAL)
            if self.has_large_output:
                break
        self._is_cancelled = self.is_alive()
        if self._is_cancelled and self._stream:
            self._stream.close()
        return not self._is_cancelled

    def _run(self) -> None:
        try:
            self._stream = self._open_stream()
            if self._is_cancelled:
                self._stream.close()
            self._source.emit_lines(self._stream, self.replica, self._forward)
        except GoneError as error:
            log.debug("the log of %s is gone: %s", self.replica.name, error)
        except ReadyupError as error:
            why = one_line(self._masker.mask(str(error)))
            self._forward(Note(f"The log of {self.replica.name} cannot be read: {why}", "warning"))

    def _forward(self, event: Event) -> None:
        if not self._is_cancelled:
            self._emit(event)
            if isinstance(event, Output):
                self._characters_shown += sum(map(len, event.lines)) + len(event.lines)
