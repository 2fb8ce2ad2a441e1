"""Reads containers' logs for a `LogQuery`: within its times, and with each line's details."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import closing

from readyup.supervisor.backend.containers import Stream
from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import ConfigError, UnavailableError
from readyup.supervisor.events import DetailedOutput, Emit
from readyup.supervisor.model.log_query import LogQuery, Window
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.log_lines import LogLine, read_log_lines

# A line reaches its reader a moment after its time.
_LAST_LINES_DELAY = 1.0


def detailed_output(
    service: str, replica: str, lines: Sequence[LogLine], revision: int | None = None
) -> DetailedOutput:
    times, streams = [it.time for it in lines], [it.stream for it in lines]
    return DetailedOutput(service, replica, [it.text for it in lines], times, streams, revision)


def last(lines: list[LogLine], number: int | None) -> list[LogLine]:
    return lines if number is None else lines[max(len(lines) - number, 0) :]


class Windows:
    """The query's span of time on each host's clock, as of the start of the command."""

    def __init__(self, context: Context, query: LogQuery, replicas: Iterable[Replica]) -> None:
        """The clocks are read through `replicas`. With none, this machine's clock counts."""
        self._query, self._began = query, clock.monotonic()
        self._clocks: dict[str, float] = {}
        for it in replicas if query.needs_clock else ():
            with ignoring(UnavailableError):
                if it.host not in self._clocks:
                    elapsed = clock.monotonic() - self._began
                    self._clocks[it.host] = context.containers.now(it) - elapsed
        self._usual = next(iter(self._clocks.values()), clock.now())
        since, until = self.on("")
        if since is not None and until is not None and since > until:
            raise ConfigError("--since is later than --until, so no line can match.")

    def on(self, host: str) -> Window:
        return self._query.window(self._clocks.get(host, self._usual))

    @property
    def have_ended(self) -> bool:
        """Whether no further line can be in the span."""
        return self.ended_before(-_LAST_LINES_DELAY)

    def ended_before(self, seconds: float) -> bool:
        """Whether the span ends, on every host, before that many seconds from now."""
        until, elapsed = self._query.until, clock.monotonic() - self._began
        starts = self._clocks.values() or [self._usual]
        return until is not None and all(now + elapsed + seconds > until.at(now) for now in starts)


class TimedSource:
    """Implements `LogSource` with times. Not every platform filters by them, so this does too."""

    def __init__(self, context: Context, windows: Windows) -> None:
        self._context, self._windows = context, windows

    def open(self, replica: Replica, *, since: float, tail: int | None, follow: bool) -> Stream:
        window = self._windows.on(replica.host)
        until = 0 if follow or window.until is None else window.until + 0.001
        return self._context.containers.logs(
            replica,
            since=max(since, (window.since or 0) - 0.001),
            until=until,
            tail=tail,
            follow=follow,
            timestamps=True,
        )

    def emit_lines(self, stream: Stream, replica: Replica, emit: Emit) -> None:
        window = self._windows.on(replica.host)
        with closing(stream):
            for batch in read_log_lines(stream, self._context.masker):
                if lines := window.select(batch):
                    emit(detailed_output(replica.service, replica.name, lines))

    def show(self, replica: Replica, tail: int | None, emit: Emit) -> None:
        """Emit the log as it is now."""
        window = self._windows.on(replica.host)
        if window.until is None or not tail:
            self.emit_lines(self.open(replica, since=0, tail=tail, follow=False), replica, emit)
            return
        # The engine would take the end of the whole log first, and then find nothing in the span.
        lines: deque[LogLine] = deque(maxlen=tail)
        with closing(self.open(replica, since=0, tail=None, follow=False)) as stream:
            for batch in read_log_lines(stream, self._context.masker):
                lines.extend(window.select(batch))
        if lines:
            emit(detailed_output(replica.service, replica.name, lines))
