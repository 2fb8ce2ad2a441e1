"""Finds out whether a program listens on a port, and whether it accepts connections there.

The kernel completes a connection as soon as a socket listens, and so does a proxy, so connecting
proves neither. No byte is ever sent. A program has accepted if it sends a greeting, if it closes a
connection that the client has half-closed, or if the container's socket table shows it.
"""

from __future__ import annotations

import socket
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Literal

from readyup.supervisor.errors import RefusedError
from readyup.supervisor.model.replica import PortAddress, Socket
from readyup.supervisor.probes.base import Target
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger, ignoring

log = get_logger(__name__)

CONNECT_TIMEOUT = 1.0
# The engine's port proxy accepts a connection, and closes it within this time if nothing listens in
# the container.
_PROXY_CLOSE_TIMEOUT = 0.3
# Most servers close a half-closed connection within this time, so that no table has to be read.
_QUICK_REPLY_TIMEOUT = 0.1
_REPLY_TIMEOUT = 0.5
# With the time above, as long as an HTTP probe waits.
_STUCK_TIMEOUT = 4.5
# Reading the table may need an exec, so it is read at most this often while nothing changes.
_TABLE_INTERVAL = 1.0
# Without the table, a server that keeps a half-closed connection open looks like one that has not
# accepted it. It counts as accepting after this time.
_SILENCE_TIMEOUT = 10.0
_EXEC_TIMEOUT = 3.0

_Reply = Literal["greeting", "closed", "reset", "silence"]


class Stage(IntEnum):
    """How far a program has come with a port."""

    # No connection has reached the port, and the socket table cannot be read.
    UNKNOWN = 0
    CLOSED = 1
    LISTENING = 2
    ACCEPTING = 3


class Port:
    """One TCP port of one run. It keeps a connection open while that waits to be accepted."""

    def __init__(self, target: Target, number: int) -> None:
        self._target, self._number = target, number
        self._connection: socket.socket | None = None
        self._address: PortAddress | None = None
        # When a connection reached the socket that listens, if one has.
        self._reached_at: float | None = None
        self._has_accepted = False
        self._has_been_tried = False
        self._is_stuck = False
        # Why the last attempt to connect failed. A program can reset a connection that early.
        self._failure: Literal["refused", "reset", "timeout"] | None = None
        # The rows of the sockets that listen, as last read. None if the table was never read.
        self._listeners: Sequence[Socket] | None = None
        self._table_due = 0.0
        # Whether the image offers no way to read the table. A timeout does not show that.
        self._has_no_table = False
        target.cleanup.callback(self._disconnect)

    def stage(self) -> Stage:
        if self._has_accepted or self._target.proven:
            return self._stage_after_first_accept()
        stage = self._await_accept()
        is_outdated = self._reached_at is None or self._table_due == 0
        if stage is Stage.LISTENING and self._connection is None and is_outdated:
            # The table was read before a connection had reached the port, or had ended.
            stage = self._await_accept()
        self._has_been_tried, self._has_accepted = True, stage is Stage.ACCEPTING
        if stage is not Stage.LISTENING:
            self._disconnect()
            self._reached_at = None
        return stage

    def _stage_after_first_accept(self) -> Stage:
        self._is_stuck = False
        stage = self.listening_stage(self._look_for_stuck_queue)
        has_full_queue = stage is Stage.CLOSED and self._failure == "timeout" and self._listeners
        if self._is_stuck or has_full_queue:
            return Stage.LISTENING
        return Stage.ACCEPTING if stage is Stage.LISTENING else stage

    def _look_for_stuck_queue(self, connection: socket.socket) -> None:
        """Find out whether connections wait while the program serves nobody, as with no workers.

        A healthy server with one thread accepts nothing while it works on a long request, but it
        then holds that request's connection.
        """
        with ignoring(OSError):
            connection.shutdown(socket.SHUT_WR)
        for timeout in (_REPLY_TIMEOUT, _STUCK_TIMEOUT):
            self._table_due = 0
            if _reply(connection, timeout) != "silence" or not self._read_table():
                return
            rows = self._listeners or ()
            if any(it.accepted for it in rows) or not any(it.waiting for it in rows):
                return
        self._is_stuck = True

    def listening_stage(self, on_open: Callable[[socket.socket], None] = lambda _: None) -> Stage:
        """Return whether the port listens, as a stage no higher than `LISTENING`.

        `on_open` gets the connection, if that has reached the port and is still open.
        """
        address = self._target.address(self._number)
        connection = self._dial(address) if address else None
        if address is None or connection is None:
            return self._stage_without_connection(address)
        with connection:
            reply = _reply(connection, _PROXY_CLOSE_TIMEOUT) if address.proxied else "silence"
            if reply == "silence" and address.can_half_close:
                on_open(connection)
            if not address.proxied:
                return Stage.LISTENING
        if reply == "greeting" or (reply == "silence" and self._target.proven):
            return Stage.LISTENING
        # Either the proxy or the server has closed the connection, or the proxy may be slow.
        if reply == "silence":
            self._table_due = 0
        stage = self._stage_in_table()
        return Stage.LISTENING if reply == "silence" and self._listeners is None else stage

    def _stage_without_connection(self, address: PortAddress | None) -> Stage:
        if address is None or _may_still_listen(address):
            return self._stage_in_table()
        if self._failure == "reset" and not address.proxied:
            return Stage.LISTENING
        has_served = self._has_accepted or self._target.proven
        if not has_served or (self._failure == "refused" and address.dial is None):
            return Stage.CLOSED
        self._table_due = 0
        rows = (self._listeners or ()) if self._read_table() else ()
        # Connections fill the queue of a server that is busy with one request.
        is_busy = any(it.accepted and it.waiting for it in rows)
        # An SSH server reports a connection that the program resets at once as refused.
        is_reset = self._failure == "refused" and any(not it.waiting for it in rows)
        return Stage.LISTENING if is_busy or is_reset else Stage.CLOSED

    def _await_accept(self) -> Stage:
        if self._reached_at is None and (stage := self._connect()):
            return stage
        if self._await_reply(_QUICK_REPLY_TIMEOUT):
            return Stage.ACCEPTING
        stage = self._judge()
        if stage is not Stage.LISTENING or self._connection is None:
            return stage
        if self._address and not self._address.can_half_close:
            # With TCP_DEFER_ACCEPT, the program gets a silent connection only when that ends.
            self._disconnect()
            return stage
        return Stage.ACCEPTING if self._await_reply(_REPLY_TIMEOUT) else stage

    def _connect(self) -> Stage | None:
        """Open a connection and half-close it. Return the stage, if that is known already."""
        address = self._address = self._target.address(self._number)
        connection = self._connection = self._dial(address) if address else None
        was_reset = self._failure == "reset"
        if address is None or connection is None:
            if not (was_reset or _may_still_listen(address)):
                return Stage.CLOSED
            if self._listeners and not was_reset:
                self._connect_from_inside()
        elif address.proxied and (reply := _reply(connection, _PROXY_CLOSE_TIMEOUT)) != "silence":
            if reply == "greeting":
                return Stage.ACCEPTING
            self._connection = None
            connection.close()
        elif address.can_half_close:
            with ignoring(OSError):
                connection.shutdown(socket.SHUT_WR)
        has_connected = self._connection or (address and was_reset and not address.proxied)
        if has_connected or self._listeners:
            # A port that listened at the first attempt may have done so since the run began.
            started = self._target.replica.started
            self._reached_at = clock.monotonic() if self._has_been_tried else started
            self._table_due = 0
        return None

    def _connect_from_inside(self) -> None:
        """Connect from the container itself, if its image has a program that can."""
        listener = next(iter(self._listeners or ()))
        host, port = "127.0.0.1" if listener.wildcard else listener.address, self._number
        for command in (
            ["bash", "-c", f": <>/dev/tcp/{host}/{port}"],
            ["python3", "-Sc", f"import socket; socket.create_connection(('{host}', {port}), 1)"],
            ["nc", "-z", "-w", "1", host, str(port)],
        ):
            with ignoring(RefusedError):
                if self._target.exec(command, _EXEC_TIMEOUT).exit_code == 0:
                    return

    def _await_reply(self, timeout: float) -> bool:
        """Wait for the other side of the connection. Return whether that shows an accept."""
        reply = _reply(self._connection, timeout) if self._connection else "silence"
        if reply == "silence":
            return False
        self._disconnect()
        # A socket that stops listening resets its connections, which a relay reports as a close.
        is_direct = self._address and not (self._address.proxied or self._address.dial)
        return reply == "greeting" or (reply == "closed" and bool(is_direct))

    def _judge(self) -> Stage:
        """Decide from the socket table, when the connection has given no clear answer."""
        before, is_open = self._listeners, self._connection is not None
        is_proxied = self._address is None or self._address.proxied
        if not self._read_table():
            is_waiting = self._reached_at is not None
            if self._has_no_table and is_waiting:
                return self._judge_without_table()
            return Stage.LISTENING if is_waiting else self._stage_in_table()
        listeners = self._listeners or ()
        if not listeners:
            # A sandbox such as gVisor has its own network stack, which the table does not show.
            return Stage.CLOSED if is_proxied else self._judge_without_table()
        if any(it.accepted for it in listeners):
            return Stage.ACCEPTING
        if before and {it.inode for it in before}.isdisjoint(it.inode for it in listeners):
            # The connection went to a socket that has since been closed.
            self._reached_at = None
        if self._reached_at is None:
            self._disconnect()
            return Stage.LISTENING
        # A slow proxy may not have passed on a connection that is still open.
        is_queued = any(it.waiting for it in listeners) or (is_open and is_proxied)
        return Stage.LISTENING if is_queued else Stage.ACCEPTING

    def _judge_without_table(self) -> Stage:
        if self._connection is None:
            stage = self.listening_stage()
            return Stage.ACCEPTING if stage is Stage.LISTENING else stage
        silent_for = clock.monotonic() - (self._reached_at or 0)
        return Stage.ACCEPTING if silent_for > _SILENCE_TIMEOUT else Stage.LISTENING

    def _stage_in_table(self) -> Stage:
        if self._target.proven:
            self._table_due = 0
        self._read_table()
        if self._has_no_table:
            return Stage.UNKNOWN
        return Stage.LISTENING if self._listeners else Stage.CLOSED

    def _read_table(self) -> bool:
        """Read the rows of the sockets that listen, if that is due. Return whether it was done."""
        if (began := clock.monotonic()) < self._table_due:
            return False
        table = self._target.containers.sockets(self._target.replica)
        is_quick = clock.monotonic() - began < _EXEC_TIMEOUT
        self._has_no_table = table is None and self._listeners is None and is_quick
        self._table_due = clock.monotonic() + _TABLE_INTERVAL
        if table is None:
            return False
        own = (it for it in table if it.listening and it.port == self._number)
        self._listeners = [it for it in own if self._target.replica.host_network or not it.loopback]
        return True

    def _dial(self, address: PortAddress) -> socket.socket | None:
        self._failure, began = None, clock.monotonic()
        try:
            return address.connect(CONNECT_TIMEOUT)
        except OSError as error:
            name = self._target.replica.name
            log.debug("cannot connect to port %d of %s: %s", self._number, name, error)
            if isinstance(error, ConnectionResetError):
                self._failure = "reset"
            else:
                is_slow = clock.monotonic() - began >= CONNECT_TIMEOUT
                self._failure = "timeout" if is_slow else "refused"
            return None

    def _disconnect(self) -> None:
        """Close the connection. The table may then show something new."""
        if self._connection:
            self._connection.close()
            self._connection, self._table_due = None, 0


def _may_still_listen(address: PortAddress | None) -> bool:
    """Whether a failure to connect says nothing about the port, as when forwarding is forbidden."""
    return address is None or (address.proxied and address.dial is not None)


def _reply(connection: socket.socket, timeout: float) -> _Reply:
    connection.settimeout(timeout)
    try:
        return "greeting" if connection.recv(1) else "closed"
    except TimeoutError:
        return "silence"
    except OSError:
        return "reset"
