"""Shows a crash while its container still runs, as behind a reloader or in a retry loop."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from readyup.supervisor.failures.collect import FailureCollector
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.system import is_system
from readyup.supervisor.planner.condition import Condition, SlotState
from readyup.supervisor.util import clock
from readyup.supervisor.util.workers import Workers

# Most replicas are ready before their log is first read.
_FIRST_READ = 0.75
_MIN_INTERVAL, _MAX_INTERVAL = 0.5, 2.0
# A program that exits within this time of its error gets a failure report instead of a warning.
_EXIT_WAIT = 0.3
_TAIL_LINES = 400
_MAX_WARNINGS = 3
_MAX_READS_AT_ONCE = 4
_CLOSE_TIMEOUT = 0.1
# A log with none of these is not analyzed, which saves loading the rules.
_MAY_BE_ERROR = re.compile(
    r"err|exception|traceback|panic|fatal|fail|warn|refused|denied|not |n't|unable|retry", re.I
)


@dataclass
class _Watch:
    """What is known about one service's logs. One thread at a time reads them."""

    next_read: float = 0.0
    is_reading: bool = False
    reads: int = 0
    # The hash of the lines that were last analyzed.
    seen: int = 0
    # An error that is yet to be shown, with its replica and the time at which it was read.
    found: tuple[Replica, str, float] | None = None
    # The errors that were shown, without their digits.
    shown: set[str] = field(default_factory=set)


class CrashWatcher:
    """Reads the logs of starting replicas, and warns of an error that one has not got past."""

    def __init__(self, collector: FailureCollector, warn: Callable[[str], None]) -> None:
        self._collector, self._warn = collector, warn
        self._watches: dict[str, _Watch] = {}
        self._created_at = clock.monotonic()
        self._warned_of: set[str] = set()
        # The group logs a thread's error. It is never raised, because it must not fail a deploy.
        self._workers = Workers("crash watcher", on_error=lambda error: None)

    def update(self, slots: Iterable[SlotState]) -> None:
        now = clock.monotonic()
        starting: dict[str, list[Replica]] = {}
        for it in slots:
            if it.replica and self._is_starting(it.replica, it.condition):
                starting.setdefault(it.slot.service, []).append(it.replica)
        # A service that starts again later can be warned of again.
        self._watches = {name: self._watches.get(name) or _Watch() for name in starting}
        reading = sum(watch.is_reading for watch in self._watches.values())
        for name, watch in sorted(self._watches.items(), key=lambda it: it[1].next_read):
            self._show(watch, starting[name], now)
            replica = starting[name][watch.reads % len(starting[name])]
            is_due = now >= max(watch.next_read, replica.started + _FIRST_READ)
            is_busy = watch.is_reading or watch.found or reading >= _MAX_READS_AT_ONCE
            if is_due and not is_busy and len(watch.shown) < _MAX_WARNINGS:
                watch.is_reading, reading = True, reading + 1
                self._workers.spawn(name, partial(self._read, watch, replica))

    def check_weakly_probed(self, slots: Iterable[SlotState]) -> None:
        """Warn of a crash in a new replica that is ready or has completed, on little evidence.

        A debug server answers with its traceback, and a pipeline hides its first exit code.
        """
        first: dict[str, Replica] = {}
        for it in slots:
            is_weak = all(probe["kind"] in ("tcp", "running") for probe in it.service.probes)
            is_new = it.replica and it.replica.started >= self._created_at
            if it.replica and is_new and is_weak and it.condition.good:
                first.setdefault(it.slot.service, it.replica)
        replicas = [it for name, it in first.items() if name not in self._warned_of]
        texts = clock.parallel("read logs", self._crash_of, replicas, 2 * _MAX_READS_AT_ONCE)
        for replica, text in zip(replicas, texts, strict=True):
            if text:
                state = "passes its probe" if replica.running else "has exited with code 0"
                self._warn(f"{replica.name} {state}, but has logged an error: {text}")

    def _is_starting(self, replica: Replica, condition: Condition) -> bool:
        """Whether the replica's current run is known to be starting.

        The state is also `starting` for a run that is about to be restarted, and for an earlier
        command's run until it has been probed. Either may have long got past what it has logged.
        """
        is_probed = condition.evidence is not None and not condition.evidence.pending
        return (
            condition.state == "starting"
            and replica.running
            and not (condition.awaits_start or is_system(replica.service))
            and (is_probed or replica.started >= self._created_at)
        )

    def _crash_of(self, replica: Replica) -> str:
        return _crash_in(self._collector.recent_log(replica, _TAIL_LINES))

    def close(self) -> None:
        self._workers.join(_CLOSE_TIMEOUT)

    def _show(self, watch: _Watch, starting: list[Replica], now: float) -> None:
        if watch.found is None or now < watch.found[2] + _EXIT_WAIT:
            return
        (replica, text, _), watch.found = watch.found, None
        key = "".join(it for it in text if not it.isdigit())
        is_running = any((it.id, it.run) == (replica.id, replica.run) for it in starting)
        if is_running and key not in watch.shown:
            watch.shown.add(key)
            self._warned_of.add(replica.service)
            self._warn(f"{replica.name} is still running, but has logged an error: {text}")

    def _read(self, watch: _Watch, replica: Replica) -> None:
        try:
            log = self._collector.recent_log(replica, _TAIL_LINES)
            if log and (seen := hash(tuple(log))) != watch.seen:
                watch.seen = seen
                if text := _crash_in(log):
                    watch.found = replica, text, clock.monotonic()
        finally:
            now = clock.monotonic()
            interval = min(max((now - replica.started) / 10, _MIN_INTERVAL), _MAX_INTERVAL)
            watch.next_read, watch.reads, watch.is_reading = now + interval, watch.reads + 1, False


def _crash_in(log: list[str]) -> str:
    if not any(_MAY_BE_ERROR.search(line) for line in log):
        return ""
    from readyup.supervisor.failures.root_cause import find_root_cause

    root = find_root_cause(log)
    if root is None or not root.is_crash:
        return ""
    return f"{root.text} ({root.location})" if root.location else root.text
