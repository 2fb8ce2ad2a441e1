"""The `reporting()` context manager, and the `Status` object that it yields."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .console import describe, print_traceback_once, warn
from .heartbeat import Heartbeat
from .listening import watch_port
from .resp import Client, StoreAddress
from .stream import StatusReport, StatusStream

_DEFAULT_INTERVAL = 3.0
_STORE_TIMEOUT = 2.0


class Status:
    """Reports this replica's status to readyup. Thread-safe."""

    def __init__(self, heartbeat: Heartbeat | None) -> None:
        self._heartbeat = heartbeat

    @property
    def replica(self) -> str | None:
        """This replica's name, or None outside readyup."""
        return os.environ.get("READYUP_REPLICA")

    def ready(self) -> None:
        """Report `healthy` from now on. Returns at once."""
        self._report(StatusReport("healthy"))

    def ready_when_listening(self, port: int) -> None:
        """Report `healthy` when this container's TCP port opens. Returns at once."""
        if not 0 < port < 65536:
            raise ValueError(f"{port} is not a TCP port")
        if self._heartbeat is not None:
            threading.Thread(
                target=watch_port, args=(self._heartbeat, port), name="readyup-port", daemon=True
            ).start()

    def fail(self, reason: str) -> None:
        """Report `failed`, which is final. Waits a few seconds at most, and does not exit."""
        self._report(StatusReport("failed", str(reason)))

    def stop(self) -> None:
        """Report `stopped`, which is final, as leaving the block does."""
        self._report(StatusReport("stopped"))

    def _report(self, report: StatusReport) -> None:
        if self._heartbeat is not None:
            self._heartbeat.report(report)


_active: Status | None = None


@contextmanager
def reporting(port: int | None = None) -> Iterator[Status]:
    """Report `starting` with heartbeats, and `stopped` or `failed` when the block ends.

    With `port`, turn healthy when the program listens on it. Outside readyup nothing is reported.
    """
    with _shared_status() as status:
        if port is not None:
            status.ready_when_listening(port)
        yield status


@contextmanager
def _shared_status() -> Iterator[Status]:
    """Yield the process's one `Status`, and report the end when the outermost block exits.

    A nested block, or one in a forked child, shares the status and does not end it.
    """
    global _active
    if _active is not None:
        yield _active
        return
    status = _active = replica_status()
    try:
        yield status
    except BaseException as error:
        if isinstance(error, Exception):
            # Print before reporting, because readyup reads the log as soon as it sees `failed`.
            print_traceback_once(error)
        if _is_failure(error):
            status.fail(describe(error))
        raise
    finally:
        _active = None
        status.stop()


def _is_failure(error: BaseException) -> bool:
    if isinstance(error, SystemExit):
        return error.code not in (None, 0)
    return isinstance(error, Exception)  # Interrupts and cancellations are requests to stop.


def replica_status() -> Status:
    return Status(_start_heartbeat())


def _start_heartbeat() -> Heartbeat | None:
    url, key = os.environ.get("READYUP_STORE_URL"), os.environ.get("READYUP_STATUS_KEY")
    if not url or not key:
        return None
    try:
        address = StoreAddress.parse(url)
    except ValueError as error:
        warn(f"nothing will be reported: READYUP_STORE_URL: {error}")
        return None
    return Heartbeat(StatusStream(Client(address, _STORE_TIMEOUT), key), _interval())


def _interval() -> float:
    text = os.environ.get("READYUP_HEARTBEAT")
    if not text:
        return _DEFAULT_INTERVAL
    with suppress(ValueError):
        if 0 < float(text) < threading.TIMEOUT_MAX:
            return float(text)
    warn(f"READYUP_HEARTBEAT={text} is not a number of seconds; using {_DEFAULT_INTERVAL:g}")
    return _DEFAULT_INTERVAL
