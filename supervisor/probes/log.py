"""The probe that waits for a line of output."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

from readyup.supervisor.backend.containers import Stream
from readyup.supervisor.errors import GoneError, ReadyupError, RefusedError
from readyup.supervisor.probes.base import Probe, Result, Target
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.patterns import TimedPattern
from readyup.supervisor.util.text import Lines
from readyup.supervisor.util.workers import Worker, Workers

log = get_logger(__name__)

# How long the first attempt may spend reading the existing log. `readyup status` probes only once,
# so that attempt has to find the line.
_FIRST_READ_TIMEOUT = 3.0
_JOIN_TIMEOUT = 0.1
# A line that takes longer to search is skipped. After the first such line the others get less time,
# so that the search keeps up with the log.
_LINE_TIMEOUT = 2.0
_LATER_LINE_TIMEOUT = 0.25
_SLOW_HINT = (
    "Simplify the pattern of its log probe: it need not match the whole line, and nested "
    "repetition, as in `(a+)+`, is slow."
)


@dataclass(frozen=True)
class Log(Probe):
    """Passes once a line of this run's output matches the regular expression."""

    pattern: str | re.Pattern[str]
    slowest = 0.05

    def check(self, target: Target) -> Result:
        # A run that was ready stays ready, since log rotation may have deleted the line.
        if target.proven:
            return Result(True)
        try:
            search = target.memory(self, lambda: _Search(TimedPattern(self.pattern), target))
        except ValueError as error:
            hint = "Simplify the pattern of its log probe."
            return Result(False, f"its log pattern cannot be used: {error}", "launch", hint)
        try:
            search.resume()
        except GoneError as error:
            log.debug("the container of %s is gone: %s", target.replica.name, error)
        except RefusedError as error:
            hint = "A log probe needs a logging driver that supports `docker logs`."
            return Result(False, f"its log cannot be read: {error}", "launch", hint)
        search.search_unfinished_lines()
        if search.found:
            return Result(True)
        if search.slow_line_length is not None:
            detail = (
                f"the pattern {search.pattern.source!r} is too slow: it was stopped on a line of "
                f"{search.slow_line_length:,} characters, and no other line has matched"
            )
            return Result(False, detail, hint=_SLOW_HINT)
        return Result(False, f"no line of its log matches {search.pattern.source!r}")


class _Search:
    """Searches one run's log for the pattern, in a background thread."""

    def __init__(self, pattern: TimedPattern, target: Target) -> None:
        self.pattern = pattern
        self.found = False
        # The length of the first line that was skipped because the pattern was too slow.
        self.slow_line_length: int | None = None
        self._unfinished: list[str] = []
        self._is_closed = False
        self._target = target
        self._workers = Workers("log probe")
        self._reader: Worker | None = None
        self._stream: Stream | None = None
        target.cleanup.callback(self._close)

    def resume(self) -> None:
        if self._reader is None:
            self._open(follow=False).join(_FIRST_READ_TIMEOUT)
        elif not self.found and not self._reader.is_alive():
            self._open(follow=True)

    def search_unfinished_lines(self) -> None:
        lines = self._target.containers.partial_output(self._target.replica)
        self._search(line for line in lines if line not in self._unfinished)
        self._unfinished = lines

    def _search(self, lines: Iterable[str]) -> None:
        for line in lines:
            if self.found or self._is_closed:
                return
            is_first = self.slow_line_length is None
            try:
                if self.pattern.is_in(line, _LINE_TIMEOUT if is_first else _LATER_LINE_TIMEOUT):
                    self.found = True
            except TimeoutError:
                if is_first:
                    self.slow_line_length = len(line)

    def _open(self, *, follow: bool) -> Worker:
        replica = self._target.replica
        self._stream = self._target.containers.logs(replica, since=replica.since, follow=follow)
        self._reader = self._workers.spawn(replica.name, self._read, self._stream)
        return self._reader

    def _read(self, stream: Stream) -> None:
        streams: dict[int, Lines] = defaultdict(Lines)
        with ignoring(ReadyupError), closing(stream):
            for number, data in stream:
                lines = streams[number].feed(data)
                # The engine sends a long line in pieces, and the line may never end.
                lines += filter(None, [streams[number].partial_output])
                self._search(lines)
                if self.found:
                    return

    def _close(self) -> None:
        self._is_closed = True
        if self._stream:
            self._stream.close()
        self._workers.join(_JOIN_TIMEOUT)


def stop_reading_partial_lines(target: Target) -> None:
    """Stop following the unfinished lines of a run that has been ready."""
    # A replica is probed again after it gets its network alias, so keep reading until then.
    if target.proven and target.replica.announced:
        with ignoring(ReadyupError):
            target.containers.partial_output(target.replica, last_time=True)
