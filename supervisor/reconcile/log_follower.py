"""Follows containers' output and hands it on as events."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial

from readyup.supervisor.backend.containers import Containers, Stream
from readyup.supervisor.errors import GoneError, ReadyupError
from readyup.supervisor.events import Emit, Event, Note, Output
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import one_line, read_lines

# How long the rest of a stopped container's output may hold up its removal.
_DRAIN = 5.0
# The engine writes a log faster than it reads one back, so the follower of a run that has printed
# this many characters may be far behind. It gets only a moment, and then skips to the last lines.
_FLOOD, _MOMENT, _LAST_LINES = 16_000_000, 0.05, 40


def relay(stream: Stream, replica: Replica, masker: Masker, emit: Emit) -> None:
    """Emit a stream's lines. A slow reader slows the stream, so nothing piles up."""
    with closing(stream):
        for lines in read_lines(stream):
            emit(Output(replica.service, replica.name, masker.mask("\n".join(lines)).split("\n")))


class Tails:
    """One follower for each run. Of runs that are there at first, `backlog` old lines are shown."""

    def __init__(
        self, containers: Containers, masker: Masker, emit: Emit, backlog: int | None = 0
    ) -> None:
        self._containers, self._masker, self._emit = containers, masker, emit
        self._backlog = backlog
        self._first = True
        self._tails: dict[str, _Tail] = {}
        self._lock = threading.Lock()

    def sync(self, replicas: Iterable[Replica]) -> None:
        present = {replica.id: replica for replica in replicas}
        for replica in present.values():
            self._follow(replica, old=self._first)
        self._first = False
        with self._lock:
            self._tails = {k: t for k, t in self._tails.items() if k in present or t.is_alive()}

    def drain(self, replica: Replica) -> None:
        """Wait for the last lines of a container that has stopped."""
        tail = self._follow(replica, old=False)
        if tail is None or tail.finish(_DRAIN):
            return
        warning = f"{replica.name} printed more than could be shown in time."
        self._emit(Note(warning + " Its last lines follow." * tail.flooded, "warning"))
        if tail.flooded:
            with suppress(ReadyupError):
                end = self._containers.logs(replica, since=replica.since, tail=_LAST_LINES)
                relay(end, replica, self._masker, self._emit)

    def close(self) -> None:
        for tail in list(self._tails.values()):
            tail.finish(0)

    def _follow(self, replica: Replica, *, old: bool) -> _Tail | None:
        with self._lock:
            tail = self._tails.get(replica.id)
            if replica.state != "created" and (tail is None or tail.replica.run != replica.run):
                since, backlog = (0, self._backlog) if old else (replica.since, None)
                tail = _Tail(self._containers, replica, since, backlog, self._masker, self._emit)
                self._tails[replica.id] = tail
                tail.start()
            return tail


class _Tail(threading.Thread):
    def __init__(
        self,
        containers: Containers,
        replica: Replica,
        since: float,
        backlog: int | None,
        masker: Masker,
        emit: Emit,
    ) -> None:
        super().__init__(name=f"tail {replica.name}", daemon=True)
        self.replica = replica
        self._open = partial(containers.logs, replica, since=since, tail=backlog, follow=True)
        self._masker, self._emit = masker, emit
        self._stream: Stream | None = None
        self._cut = False
        self._shown = 0

    @property
    def flooded(self) -> bool:
        return self._shown > _FLOOD

    def run(self) -> None:
        try:
            self._stream = self._open()
            if self._cut:
                self._stream.close()
            relay(self._stream, self.replica, self._masker, self._pass_on)
        except GoneError:
            pass
        except ReadyupError as error:
            why = one_line(self._masker.mask(str(error)))
            self._pass_on(Note(f"The log of {self.replica.name} cannot be read: {why}", "warning"))

    def finish(self, patience: float) -> bool:
        """End it, at once or after `patience`; say whether it came to its end by itself."""
        deadline = time.monotonic() + patience
        while self.is_alive() and time.monotonic() < deadline:
            self.join(_MOMENT)
            if self.flooded:
                break
        self._cut = self.is_alive()
        if self._cut and self._stream:
            self._stream.close()
        return not self._cut

    def _pass_on(self, event: Event) -> None:
        if not self._cut:
            self._emit(event)
            if isinstance(event, Output):
                self._shown += sum(map(len, event.lines)) + len(event.lines)
