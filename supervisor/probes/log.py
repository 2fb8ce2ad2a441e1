"""The probe that waits for a line of output."""

from __future__ import annotations

import re
import threading
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass

from readyup.supervisor.backend.containers import Stream
from readyup.supervisor.errors import GoneError, ReadyupError, RefusedError
from readyup.supervisor.probes.base import Probe, Result, Target
from readyup.supervisor.util.text import Lines

# How long the first try reads what is there already, so that one look is enough for `status`.
_FIRST_READ = 3.0


@dataclass(frozen=True)
class Log(Probe):
    """A line of this run matches the regular expression."""

    pattern: str | re.Pattern[str]
    slowest = 0.05

    def check(self, target: Target) -> Result:
        # The line may have been rotated away since.
        if target.proven:
            _stop_listening(target)
            return Result(True)
        search = target.memory(self, lambda: _Search(re.compile(self.pattern), target))
        try:
            search.resume()
        except GoneError:
            pass
        except RefusedError as error:
            hint = "A log probe needs a logging driver that can be read back."
            return Result(False, f"its log cannot be read: {error}", "launch", hint)
        if any(map(search.pattern.search, target.containers.unfinished(target.replica))):
            search.found = True
        if search.found:
            return Result(True)
        return Result(False, f"no line of its log matches {search.pattern.pattern!r}")


class _Search:
    def __init__(self, pattern: re.Pattern[str], target: Target) -> None:
        self.pattern = pattern
        self.found = False
        self._target = target
        self._reader: threading.Thread | None = None
        self._stream: Stream | None = None
        target.cleanup.callback(self._close)

    def resume(self) -> None:
        if self._reader is None:
            self._open(follow=False).join(_FIRST_READ)
        elif not self.found and not self._reader.is_alive():
            self._open(follow=True)

    def _open(self, *, follow: bool) -> threading.Thread:
        replica = self._target.replica
        self._stream = self._target.containers.logs(replica, since=replica.since, follow=follow)
        self._reader = threading.Thread(target=self._read, args=[self._stream], daemon=True)
        self._reader.start()
        return self._reader

    def _read(self, stream: Stream) -> None:
        streams: dict[int, Lines] = defaultdict(Lines)
        with suppress(ReadyupError), closing(stream):
            for number, data in stream:
                lines = streams[number].feed(data)
                # The engine hands a long line over in pieces, and its end may never come.
                lines += filter(None, [streams[number].unfinished])
                if any(map(self.pattern.search, lines)):
                    self.found = True
                    return

    def _close(self) -> None:
        if self._stream:
            self._stream.close()
        if self._target.proven:
            _stop_listening(self._target)


def _stop_listening(target: Target) -> None:
    # A replica that is yet to be announced is probed afresh after that.
    if target.replica.announced:
        with suppress(ReadyupError):
            target.containers.unfinished(target.replica, last_time=True)
