"""Runs commands in containers, each within a deadline."""

from __future__ import annotations

import secrets
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.api.framing import frames
from readyup.supervisor.backend.containers import Completed
from readyup.supervisor.errors import GoneError, RefusedError, UnavailableError
from readyup.supervisor.model.spec import Json

# Of each stream, the end is kept.
_KEPT = 8 << 20
_MARK = "READYUP_EXEC"
# The engine cannot end an exec. A shell can find it by its mark, and its children with it.
_KILL = (
    'for p in /proc/[0-9]*; do case "$(cat "$p/environ" 2>/dev/null)" in '
    '*"$0"*) kill -9 "${p#/proc/}";; esac; done'
)
_KILL_TIMEOUT = 5.0
# Where they cannot be ended, no more than this many are left hanging in one container.
_MOST_HUNG = 2
_MOST_REMEMBERED = 1000


class Execs:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._hung: dict[tuple[str, ...], list[str]] = {}

    def run(
        self, container: str, command: Sequence[str], timeout: float, options: Json
    ) -> Completed:
        key = container, *command
        hung = [earlier for earlier in self._hung.pop(key, []) if self._running(earlier)]
        done = Completed(None)
        if len(hung) < _MOST_HUNG:
            mark = f"{_MARK}={secrets.token_hex(8)}"
            marked = {**options, "Env": [*options.get("Env", ()), mark]}
            exec_id, done = self._once(container, command, timeout, marked)
            if done.exit_code is None:
                hung.append(exec_id)
                with suppress(RefusedError):
                    user = {"User": options.get("User", "")}
                    self._once(container, ["sh", "-c", _KILL, mark], _KILL_TIMEOUT, user)
        if hung and len(self._hung) < _MOST_REMEMBERED:
            self._hung[key] = hung
        return done

    def _once(
        self, container: str, command: Sequence[str], timeout: float, options: Json
    ) -> tuple[str, Completed]:
        body = {"Cmd": list(command), "AttachStdout": True, "AttachStderr": True, **options}
        exec_id: str = self._api.call("POST", f"/containers/{container}/exec", body)["Id"]
        deadline = time.monotonic() + timeout
        stream = self._api.stream("POST", f"/exec/{exec_id}/start", {}, silence=timeout + 30)
        timer = threading.Timer(timeout, stream.close)
        timer.daemon = True
        timer.start()
        output = {1: bytearray(), 2: bytearray()}
        try:
            with closing(stream):
                for number, data in frames(stream.chunks()):
                    kept = output[2 if number == 2 else 1]
                    kept += data
                    del kept[:-_KEPT]
        finally:
            timer.cancel()
        texts = (output[number].decode(errors="replace") for number in (1, 2))
        return exec_id, Completed(_exit_code(self._api, exec_id, deadline), *texts)

    def _running(self, exec_id: str) -> bool:
        try:
            return bool(self._api.get(f"/exec/{exec_id}/json")["Running"])
        except GoneError:
            return False


def _exit_code(api: Api, exec_id: str, deadline: float) -> int | None:
    # The output can end an instant before the engine records the exit.
    while True:
        state = api.get(f"/exec/{exec_id}/json")
        if not state["Running"] and state["ExitCode"] is not None:
            return int(state["ExitCode"])
        if time.monotonic() > deadline:
            return None
        time.sleep(0.01)


class Attached:
    """An exec on a connection that the engine has handed over, for input and output alike."""

    def __init__(
        self, api: Api, container: str, command: Sequence[str], *, tty: bool, user: str
    ) -> None:
        self._api, self._tty = api, tty
        streams = {"AttachStdin": True, "AttachStdout": True, "AttachStderr": True}
        body = {"Cmd": list(command), "Tty": tty, "User": user, **streams}
        self._id: str = api.call("POST", f"/containers/{container}/exec", body)["Id"]
        upgrade = {"Connection": "Upgrade", "Upgrade": "tcp"}
        path = f"/exec/{self._id}/start"
        self._body = api.stream("POST", path, {"Tty": tty}, silence=None, headers=upgrade)
        self._reader, self._socket = self._body.hijack()

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        chunks = iter(lambda: self._reader.read1(65536), b"")
        # The engine resets the connection when the command ends with input unread.
        with suppress(ConnectionError):
            yield from ((1, data) for data in chunks) if self._tty else frames(chunks)

    def send(self, data: bytes) -> None:
        with suppress(OSError):  # The command need not read all that it is given.
            if data:
                self._socket.sendall(data)
            else:
                socket.socket.shutdown(self._socket, socket.SHUT_WR)

    def resize(self, columns: int, rows: int) -> None:
        with suppress(RefusedError):
            self._api.call("POST", f"/exec/{self._id}/resize", query={"w": columns, "h": rows})

    def exit_code(self) -> int:
        code = _exit_code(self._api, self._id, time.monotonic() + _KILL_TIMEOUT)
        if code is None:
            raise UnavailableError("The connection to the command was lost; it may still run.")
        return code

    def close(self) -> None:
        self._body.close()
