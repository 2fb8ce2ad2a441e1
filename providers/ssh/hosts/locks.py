"""The locks on one host, each held by a command that ends when its holder falls silent."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Callable
from contextlib import suppress

from readyup.providers.ssh.connection.link import Link, hang_up
from readyup.providers.ssh.connection.shell import Shell
from readyup.providers.ssh.connection.transport import BROKEN
from readyup.supervisor.errors import LedgerError, UnavailableError
from readyup.supervisor.util import clock

_BEAT = 3.0
_SILENCE = 20
# We stop trusting the lock well before the host lets it go.
_TRUSTED = 12.0
_ANSWER = 30.0

# NAME.last holds the token of whoever took the lock last. With a token in $4, the lock is only
# taken back if nobody else has had it meanwhile. NAME.pid is believed only while the lock is held,
# since after a reboot that number is some other process. Each line that comes in is answered.
_HOLD = " ".join(
    [
        'umask 077; mkdir -p "$0" && cd "$0" && exec 9>>"$1" || exit;',
        'if [ -n "$4" ]; then [ "$(cat "$1.last")" = "$4" ] || { echo "@taken"; exit; };',
        "  flock -n 9 || { sleep 0.2; flock -n 9; } ||",
        '  { [ "$(cat "$1.last")" = "$4" ] && kill "$(cat "$1.pid")" && sleep 0.2; }; fi;',
        "for try in 1 2 3; do flock -n 9; got=$?; [ $got = 1 ] || break; sleep 0.02; done;",
        '[ $got = 1 ] && echo "@taken"; [ $got = 0 ] || exit;',
        '[ -z "$4" ] || [ "$(cat "$1.last")" = "$4" ] || { echo "@taken"; exit; };',
        'printf %s "$2" >"$1"; printf %s "$3" >"$1.last"; echo $$ >"$1.pid"; echo "@held";',
        f'while [ "$(exec 9>&-; timeout {_SILENCE} head -n 1)" = on ]; do echo "@held"; done;',
        ': >"$1"; exec 9>&-; echo "@free"',
    ]
)


class Hold:
    """The lock on one host."""

    def __init__(
        self, link: Link, folder: str, name: str, holder: str, token: str, *, again: bool
    ) -> None:
        self._link = link
        arguments = [folder, name, holder, token, token if again else ""]
        self._channel = link.run(shlex.join(["sh", "-c", _HOLD, *arguments]))
        self._channel.set_combine_stderr(True)
        self._channel.settimeout(_ANSWER)
        self._lines = self._channel.makefile("rb")
        self._talking, self._over = threading.Lock(), clock.event()
        # Wall time, which unlike the monotonic clock runs on while this machine is suspended.
        self._confirmed = clock.now()
        self.taken = self._answer() == "@held"
        if self.taken:
            clock.spawn("lock beat", self._beat)
        else:
            hang_up(self._channel)

    @property
    def fresh(self) -> bool:
        alive = not self._channel.closed and self._link.trouble is None
        return alive and abs(clock.now() - self._confirmed) < _TRUSTED

    def release(self) -> None:
        self._over.set()
        if self.fresh:
            with suppress(UnavailableError):
                self._say("off")
        hang_up(self._channel)

    def _beat(self) -> None:
        with suppress(UnavailableError):
            while not self._over.wait(_BEAT):
                asked = clock.now()
                if self._say("on") != "@held":
                    break
                self._confirmed = asked
        if not self._over.is_set():
            hang_up(self._channel)

    def _say(self, word: str) -> str:
        with self._talking:
            with suppress(*BROKEN):
                self._channel.sendall(f"{word}\n".encode())
            return self._answer()

    def _answer(self) -> str:
        complaint = ""
        with suppress(*BROKEN):
            while line := self._lines.readline(4096).decode(errors="replace"):
                if line.startswith("@"):
                    return str(line.strip())
                complaint = line.strip()
        if self._link.trouble or not complaint:
            raise self._link.down()
        raise LedgerError(f"Cannot lock the project on {self._link.destination.name}: {complaint}.")


class Locks:
    """`folder` gives their place, which is known only once the host has answered."""

    def __init__(self, link: Link, shell: Shell, folder: Callable[[], str]) -> None:
        self._link, self._shell, self._folder = link, shell, folder

    def take(self, name: str, holder: str, token: str, *, again: bool) -> Hold:
        """With `again`, it is taken only if nobody else has had it since `token` did."""
        return Hold(self._link, self._folder(), name, holder, token, again=again)

    def holder(self, name: str) -> str | None:
        path = shlex.quote(f"{self._folder()}/{name}")
        script = f"[ -e {path} ] && exec 8<{path} && ! flock -n -s 8 && head -c 1024 {path}"
        code, text = self._shell.run(script)
        return None if code else text
