"""Waits for edits of files. An event of the operating system only says where to look."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection

from readyup.supervisor.util import clock
from readyup.supervisor.util.file_index import MAX_ENTRIES, FileChange, FileIndex, Selection
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.path_patterns import below, is_within
from readyup.supervisor.util.workers import Workers

log = get_logger(__name__)

# An editor's save is over after the first pause. A checkout of many files gets the second.
_QUIET, _QUIET_AFTER_BURST, _MAX_DELAY = 0.03, 0.3, 2.0
_BURST_SIZE = 8
_MAX_HINTS = 10_000
# Events can be lost, so all files are compared now and then, for a small share of the time.
_SCAN_INTERVAL, _POLL_INTERVAL, _SCAN_SHARE = 2.0, 0.5, 0.02
_START_TIMEOUT, _JOIN_TIMEOUT = 60.0, 2.0
_STEP_MS, _GROUP_MS = 10, 20


class FileWatcher:
    """Reports each change once, however late it is asked for."""

    def __init__(self, selection: Selection, warn: Callable[[str], None]) -> None:
        self._warn, self._has_warned = warn, False
        self._unreported: list[FileChange] = []
        self._events = _Events(selection.roots)
        self._set_index(FileIndex(selection))

    def close(self) -> None:
        self._events.close()

    def select(self, selection: Selection) -> None:
        """Watch other paths from now on. Files that are merely new to the selection are no edit."""
        self._restart_events(selection.roots)
        old = self.index
        self._set_index(FileIndex(selection))
        self._unreported += old.refresh_all()

    def changes(self, timeout: float) -> list[FileChange]:
        """Return what has changed. If nothing has, wait up to `timeout` for that."""
        found, self._unreported = self._unreported, []
        hints = self._collect(0 if found else timeout)
        if self._events.error and not self._has_warned:
            self._has_warned = True
            self._warn(f"Edits are found by polling, which is slower: {self._events.error}")
        if len(hints) >= _MAX_HINTS or any(map(self._moves_root, hints)):
            self._restart_events(self._roots)
            return _net_changes(found + self._scan())
        found += self.index.refresh(hints)
        if not found and clock.monotonic() >= self._next_scan and (found := self._scan()):
            # The scan may have caught an editor in the middle of a save.
            clock.sleep(_QUIET)
            found += self._scan()
        return _net_changes(found)

    def peek(self) -> list[FileChange]:
        """Return what has changed, and keep it for the next call of `changes`."""
        self._unreported = self.changes(0)
        return self._unreported

    def _set_index(self, index: FileIndex) -> None:
        self.index, self._roots = index, index.selection.roots
        self._next_scan = clock.monotonic() + _POLL_INTERVAL
        if not index.is_complete:
            self._warn(
                f"Only {MAX_ENTRIES:,} files are watched; list some folders under the watch rule's "
                "`ignore`."
            )

    def _restart_events(self, roots: Collection[str]) -> None:
        self._events.close()
        self._events = _Events(roots)

    def _moves_root(self, path: str) -> bool:
        """Whether the path is a watched folder or is above one. Its watch ends when it goes."""
        if path in self._roots and (self.index.is_folder(path) or os.path.isdir(path)):
            return True
        return not self.index.is_folder(path) and any(
            root != path and is_within(root, path) for root in self._roots
        )

    def _is_relevant(self, path: str) -> bool:
        selection = self.index.selection
        if selection.counts(path) or self.index.is_folder(path) or self._moves_root(path):
            return True
        return os.path.isdir(path) and not selection.skips(path)

    def _collect(self, timeout: float) -> set[str]:
        """Return the paths of the next events, once there has been a pause in them."""
        hints: set[str] = set()
        quiet_at, deadline = clock.monotonic() + timeout, None
        while len(hints) < _MAX_HINTS:
            taken = self._events.take(max(quiet_at - clock.monotonic(), 0))
            if len(taken) >= _MAX_HINTS:
                return taken
            # A log that is written all the time must not delay anything.
            if new := set(filter(self._is_relevant, taken)):
                hints |= new
                deadline = deadline or clock.monotonic() + _MAX_DELAY
                pause = _QUIET_AFTER_BURST if len(hints) >= _BURST_SIZE else _QUIET
                quiet_at = min(clock.monotonic() + pause, deadline)
            if clock.monotonic() >= quiet_at:
                break
        return hints

    def _scan(self) -> list[FileChange]:
        began = clock.monotonic()
        found = self.index.refresh_all()
        least = _POLL_INTERVAL if self._events.error else _SCAN_INTERVAL
        self._next_scan = clock.monotonic() + max(least, (clock.monotonic() - began) / _SCAN_SHARE)
        return found


def _net_changes(changes: list[FileChange]) -> list[FileChange]:
    """Keep the last change of each file and of each folder."""
    return list({(it.path, it.is_folder): it for it in changes}.values())


class _Events:
    """The operating system's events for some paths. They are collected from when it is made."""

    def __init__(self, roots: Collection[str]) -> None:
        self.error = ""
        self._stop, self._arrived, self._lock = clock.event(), clock.event(), clock.lock()
        self._paths: set[str] = set()
        self._workers = Workers("files")
        folders = {it for it in roots if os.path.isdir(it)}
        # A file or a folder that is replaced is seen only from the folder above it.
        parents = {_existing_parent(it) for it in roots}
        # Some systems report real paths.
        self._written = {os.path.realpath(it): it for it in folders | parents}
        started = []
        for paths, is_recursive in ((folders, True), (parents, False)):
            if paths:
                started.append(clock.event())
                self._workers.spawn("", self._run, paths, is_recursive, started[-1])
        for it in started:
            it.wait(_START_TIMEOUT)

    def close(self) -> None:
        self._stop.set()
        self._workers.join(_JOIN_TIMEOUT)

    def take(self, timeout: float) -> set[str]:
        self._arrived.wait(timeout)
        with self._lock:
            self._arrived.clear()
            paths, self._paths = self._paths, set()
        return {
            os.path.normpath(os.path.join(written, below(path, real)))
            for path in paths
            for real, written in self._written.items()
            if is_within(path, real)
        }

    def _run(self, paths: Collection[str], is_recursive: bool, started: threading.Event) -> None:
        try:
            # Imported here, because the installed daemon's image leaves it out.
            import watchfiles

            for changes in watchfiles.watch(
                *map(os.path.realpath, paths),
                watch_filter=None,
                step=_STEP_MS,
                debounce=_GROUP_MS,
                # The first timeout is the only sign that the watch has begun.
                rust_timeout=_GROUP_MS,
                yield_on_timeout=True,
                stop_event=self._stop,
                raise_interrupt=False,
                recursive=is_recursive,
                ignore_permission_denied=True,
            ):
                started.set()
                with self._lock:
                    if changes and len(self._paths) < _MAX_HINTS:
                        self._paths.update(path for _, path in changes)
                        self._arrived.set()
        except FileNotFoundError as error:
            # A folder has just gone. Reporting them all has the watch set up again.
            log.debug("cannot watch a folder: %s", error)
            with self._lock:
                self._paths.update(map(os.path.realpath, paths))
                self._arrived.set()
        except (ImportError, OSError, RuntimeError, UnicodeError) as error:
            log.debug("the events of files have ended: %s", error)
            self.error = str(error)
        finally:
            started.set()


def _existing_parent(path: str) -> str:
    while not os.path.isdir(path := os.path.dirname(path)) and path != "/":
        pass
    return path
