"""The locks on one host. Each is held by a remote command that exits when heartbeats stop."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable

from readyup.providers.ssh.connection.link import Link
from readyup.providers.ssh.connection.shell import Shell
from readyup.providers.ssh.connection.spare_channels import close_channel
from readyup.providers.ssh.connection.transport import SSH_ERRORS
from readyup.providers.ssh.hosts.read_ahead import ReadAhead, holder_script
from readyup.supervisor.errors import LedgerError, UnavailableError
from readyup.supervisor.state.lock import LOCK
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.workers import Workers

_HEARTBEAT_INTERVAL = 3.0
# The host releases a lock after this many seconds without a heartbeat.
_HEARTBEAT_TIMEOUT = 20
# A lock counts as held for this long after a heartbeat, which is well within the host's timeout.
_CONFIRMATION_TTL = 12.0
_REPLY_TIMEOUT = 30.0
# The login shell may have printed the start of the line.
_REPLY = re.compile(r"@(held|taken|free)$")

# Takes a lock and holds it. The arguments are $0 the folder, $1 the lock's NAME, $2 the holder's
# description, $3 its token, and $4 the same token if the lock is being taken again. NAME.last holds
# the token of the last holder. With $4, the lock is taken only if nobody else has held it in the
# meantime. NAME.pid is used only while the lock is held, because after a reboot that pid belongs to
# another process. The script replies to each line of input.
_HOLD_SCRIPT = " ".join(
    [
        'umask 077; mkdir -p "$0" && cd "$0" && exec 9>>"$1" || exit;',
        'if [ -n "$4" ]; then [ "$(cat "$1.last")" = "$4" ] || { echo "@taken"; exit; };',
        "  flock -n 9 || { sleep 0.2; flock -n 9; } ||",
        '  { [ "$(cat "$1.last")" = "$4" ] && kill "$(cat "$1.pid")" && sleep 0.2; }; fi;',
        "for try in 1 2 3; do flock -n 9; got=$?; [ $got = 1 ] || break; sleep 0.02; done;",
        '[ $got = 1 ] && echo "@taken"; [ $got = 0 ] || exit;',
        '[ -z "$4" ] || [ "$(cat "$1.last")" = "$4" ] || { echo "@taken"; exit; };',
        'printf %s "$2" >"$1"; printf %s "$3" >"$1.last"; echo $$ >"$1.pid"; echo "@held";',
        f'while [ "$(exec 9>&-; timeout {_HEARTBEAT_TIMEOUT} head -n 1)" = on ];',
        'do echo "@held"; done;',
        ': >"$1"; exec 9>&-; echo "@free"',
    ]
)


class HostLock:
    """One attempt to take a lock on one host. If `taken`, it is held until it is released."""

    def __init__(self, link: Link, arguments: list[str], on_release: Callable[[], None]) -> None:
        """`arguments` are those of `_HOLD_SCRIPT`."""
        self._link, self._on_release = link, on_release
        self._channel = link.run(shlex.join(["sh", "-c", _HOLD_SCRIPT, *arguments]))
        self._channel.set_combine_stderr(True)
        self._channel.settimeout(_REPLY_TIMEOUT)
        self._lines = self._channel.makefile("rb")
        self._released = clock.event()
        # Wall-clock time, because the monotonic clock stops while this machine is suspended.
        self._confirmed_at = clock.now()
        self._workers = Workers(f"lock on {link.destination.name}")
        self.taken = self._read_reply() == "@held"
        if self.taken:
            self._workers.spawn("heartbeat", self._send_heartbeats)
        else:
            close_channel(self._channel)

    @property
    def fresh(self) -> bool:
        """Whether the host has confirmed the lock recently enough to rely on it."""
        alive = not self._channel.closed and self._link.down_reason is None
        return alive and abs(clock.now() - self._confirmed_at) < _CONFIRMATION_TTL

    def release(self) -> None:
        """Tell the host to release the lock, without waiting for its reply."""
        self._on_release()
        if self.fresh:
            with ignoring(*SSH_ERRORS):
                self._channel.sendall(b"off\n")
        else:
            close_channel(self._channel)
        self._released.set()

    def wait_if_released(self) -> None:
        """After `release`, wait until the host has released the lock or cannot be reached."""
        if self._released.is_set():
            self._workers.join(_REPLY_TIMEOUT)

    def _send_heartbeats(self) -> None:
        with ignoring(UnavailableError):
            while not self._released.wait(_HEARTBEAT_INTERVAL):
                sent_at = clock.now()
                with ignoring(*SSH_ERRORS):
                    self._channel.sendall(b"on\n")
                if self._read_reply() != "@held":
                    break
                self._confirmed_at = sent_at
            else:
                self._read_reply()
        close_channel(self._channel)

    def _read_reply(self) -> str:
        error_line = ""
        with ignoring(*SSH_ERRORS):
            while line := self._lines.readline(4096).decode(errors="replace"):
                if reply := _REPLY.search(line):
                    return reply[0]
                error_line = line.strip()
        if self._link.down_reason or not error_line:
            raise self._link.down()
        raise LedgerError(
            f"Cannot lock the project on {self._link.destination.name}: {error_line}."
        )


class Locks:
    """Takes and inspects the locks on one host.

    `folder` is a function because the path is known only after connecting.
    """

    def __init__(
        self, link: Link, shell: Shell, folder: Callable[[], str], ahead: ReadAhead
    ) -> None:
        self._link, self._shell, self._folder, self._ahead = link, shell, folder, ahead
        # By name: the lock that this process took last.
        self._taken: dict[str, HostLock] = {}

    def take(self, name: str, holder: str, token: str, *, again: bool) -> HostLock:
        """Try to take a lock. With `again`, only if nobody else has held it since `token` did."""
        arguments = [self._folder(), name, holder, token, token if again else ""]
        self._wait_for_release(name)
        self._ahead.discard()
        lock = HostLock(self._link, arguments, self._ahead.discard)
        if lock.taken:
            self._taken[name] = lock
            if name == LOCK and not again:
                self._ahead.start(is_locked=True)
        return lock

    def holder(self, name: str) -> str | None:
        self._wait_for_release(name)
        if known := self._ahead.take(name):
            return None if (data := known[name]) is None else data.decode(errors="replace")
        code, text = self._shell.run(holder_script(shlex.quote(f"{self._folder()}/{name}")))
        return None if code else text

    def _wait_for_release(self, name: str) -> None:
        if lock := self._taken.get(name):
            lock.wait_if_released()
