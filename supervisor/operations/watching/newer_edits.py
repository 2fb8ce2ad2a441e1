"""Ends an update's wait for a replica whose files have been edited again.

Otherwise the fix for a program that hangs would have to wait for that program's timeout.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from readyup.supervisor.events import Event, ReplicaChanged
from readyup.supervisor.planner.watching.watch import matches
from readyup.supervisor.planner.watching.watch_rules import Rules
from readyup.supervisor.util import clock
from readyup.supervisor.util.file_watcher import FileWatcher
from readyup.supervisor.util.workers import Workers

# A start that takes less is left to finish.
_PATIENCE = 3.0
_TICK, _JOIN_TIMEOUT = 0.05, 300.0


class NewerEdits:
    """Looks at the watcher's changes during an update, and leaves them for the loop."""

    def __init__(self, watcher: FileWatcher, rules: Rules, interrupt: threading.Event) -> None:
        self._watcher, self.rules, self._interrupt = watcher, rules, interrupt
        # Whether the last update was cancelled for an edit, and not by the user.
        self._has_cancelled = False
        # By replica: its service, and since when it has been starting.
        self._starting: dict[str, tuple[str, float]] = {}

    def has_cancelled(self) -> bool:
        return self._has_cancelled and not self._interrupt.is_set()

    def note(self, event: Event) -> None:
        if (
            isinstance(event, ReplicaChanged)
            and event.state == "starting"
            and event.age is not None
        ):
            self._starting.setdefault(event.replica, (event.service, clock.monotonic()))
        elif isinstance(event, ReplicaChanged):
            self._starting.pop(event.replica, None)

    @contextmanager
    def during_update(self, services: Collection[str]) -> Iterator[threading.Event]:
        """Yield the update's `cancel`. An edit sets it only while one of `services` is starting."""
        cancel, done, workers = clock.event(), clock.event(), Workers("edits")
        self._has_cancelled, self._starting = False, {}
        workers.spawn("", self._run, services, cancel, done)
        try:
            yield cancel
        finally:
            done.set()
            workers.join(_JOIN_TIMEOUT)
        workers.check()

    def _run(
        self, services: Collection[str], cancel: threading.Event, done: threading.Event
    ) -> None:
        try:
            while not (done.wait(_TICK) or self._interrupt.is_set()):
                limit, starting = clock.monotonic() - _PATIENCE, list(self._starting.values())
                slow = {name for name, since in starting if since < limit and name in services}
                if slow and self._is_edited(slow):
                    self._has_cancelled = True
                    return
        finally:
            cancel.set()

    def _is_edited(self, services: Collection[str]) -> bool:
        changes = self._watcher.peek()
        own = (it for it in self.rules.rules if it.service in services)
        return any(it.path in self.rules.project_files for it in changes) or bool(
            matches(own, changes)
        )
