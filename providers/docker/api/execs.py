"""Runs commands inside containers, either with a timeout or interactively."""

from __future__ import annotations

import secrets
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing

from readyup.providers.docker.api.client import Api, Body
from readyup.providers.docker.api.fed_body import FedBody
from readyup.providers.docker.api.framing import frames
from readyup.supervisor.backend.containers import MAX_OUTPUT_BYTES, Completed, completed
from readyup.supervisor.errors import GoneError, RefusedError, UnavailableError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.workers import Workers

_MARKER_VARIABLE = "READYUP_EXEC"
# The Engine API cannot kill an exec. So each exec gets a unique environment variable, by which this
# script finds and kills its process and that process's children.
_KILL_SCRIPT = (
    'for p in /proc/[0-9]*; do case "$(cat "$p/environ" 2>/dev/null)" in '
    '*"$0"*) kill -9 "${p#/proc/}";; esac; done'
)
_KILL_TIMEOUT = 5.0
# If timed-out execs cannot be killed, at most this many of one command are left running in a
# container. Further runs count as timed out without being started.
_MAX_HUNG_EXECS = 2
_MAX_TRACKED_COMMANDS = 1000
_JOIN_TIMEOUT = 0.1


class Execs:
    """Runs commands in one engine's containers, and kills those that exceed their timeout."""

    def __init__(self, api: Api) -> None:
        self._api = api
        # The ids of execs that timed out, by container and command.
        self._hung: dict[tuple[str, ...], list[str]] = {}
        self._workers = Workers("exec")

    def run(
        self,
        container: str,
        command: Sequence[str],
        timeout: float,
        options: Json,
        stdin: bytes | None = None,
        max_output: int = MAX_OUTPUT_BYTES,
    ) -> Completed:
        key = container, *command
        hung = [earlier for earlier in self._hung.pop(key, []) if self._is_running(earlier)]
        result = Completed(None)
        if len(hung) < _MAX_HUNG_EXECS:
            marker = f"{_MARKER_VARIABLE}={secrets.token_hex(8)}"
            marked = {**options, "Env": [*options.get("Env", ()), marker]}
            exec_id, result = self._run_once(container, command, timeout, marked, stdin, max_output)
            if result.exit_code is None:
                hung.append(exec_id)
                with ignoring(RefusedError):
                    user = {"User": options.get("User", "")}
                    self._run_once(
                        container, ["sh", "-c", _KILL_SCRIPT, marker], _KILL_TIMEOUT, user
                    )
        if hung and len(self._hung) < _MAX_TRACKED_COMMANDS:
            self._hung[key] = hung
        return result

    def _run_once(
        self,
        container: str,
        command: Sequence[str],
        timeout: float,
        options: Json,
        stdin: bytes | None = None,
        max_output: int = MAX_OUTPUT_BYTES,
    ) -> tuple[str, Completed]:
        body = {"Cmd": list(command), "AttachStdout": True, "AttachStderr": True, **options}
        body |= {} if stdin is None else {"AttachStdin": True}
        exec_id: str = self._api.call("POST", f"/containers/{container}/exec", body)["Id"]
        deadline = time.monotonic() + timeout
        stream = self._start(exec_id, timeout + 30, stdin)
        finished = threading.Event()

        def close_on_timeout() -> None:
            if not finished.wait(timeout):
                stream.close()

        timer = self._workers.spawn("timeout", close_on_timeout)
        output = {1: bytearray(), 2: bytearray()}
        try:
            with closing(stream):
                for number, data in frames(stream.chunks()):
                    kept = output[2 if number == 2 else 1]
                    kept += data
                    del kept[:-max_output]
        finally:
            finished.set()
            timer.join(_JOIN_TIMEOUT)
        code = _wait_for_exit_code(self._api, exec_id, deadline)
        return exec_id, completed(code, output, max_output)

    def _start(self, exec_id: str, idle_timeout: float, stdin: bytes | None) -> Body | FedBody:
        path = f"/exec/{exec_id}/start"
        if stdin is None:
            return self._api.stream("POST", path, {}, idle_timeout=idle_timeout)
        upgrade = {"Connection": "Upgrade", "Upgrade": "tcp"}
        body = self._api.stream("POST", path, {}, idle_timeout=idle_timeout, headers=upgrade)
        return FedBody(body, stdin)

    def _is_running(self, exec_id: str) -> bool:
        try:
            return bool(self._api.get(f"/exec/{exec_id}/json")["Running"])
        except GoneError:
            return False


def _wait_for_exit_code(api: Api, exec_id: str, deadline: float) -> int | None:
    # The output can end an instant before the engine records the exit.
    while True:
        state = api.get(f"/exec/{exec_id}/json")
        if not state["Running"] and state["ExitCode"] is not None:
            return int(state["ExitCode"])
        if time.monotonic() > deadline:
            return None
        time.sleep(0.01)


class AttachedExec:
    """An interactive exec, whose input and output share one hijacked connection to the engine."""

    def __init__(
        self, api: Api, container: str, command: Sequence[str], *, tty: bool, options: Json
    ) -> None:
        self._api, self._tty = api, tty
        streams = {"AttachStdin": True, "AttachStdout": True, "AttachStderr": True}
        body = {"Cmd": list(command), "Tty": tty, **options, **streams}
        self._id: str = api.call("POST", f"/containers/{container}/exec", body)["Id"]
        upgrade = {"Connection": "Upgrade", "Upgrade": "tcp"}
        path = f"/exec/{self._id}/start"
        self._body = api.stream("POST", path, {"Tty": tty}, idle_timeout=None, headers=upgrade)
        self._reader, self._socket = self._body.hijack()

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        chunks = iter(lambda: self._reader.read1(65536), b"")
        # The engine resets the connection when the command ends with input unread.
        with ignoring(ConnectionError):
            yield from ((1, data) for data in chunks) if self._tty else frames(chunks)

    def send(self, data: bytes) -> None:
        """Write to the command's standard input. Empty `data` closes the input."""
        with ignoring(OSError):  # The command may exit without reading all its input.
            if data:
                self._socket.sendall(data)
            else:
                socket.socket.shutdown(self._socket, socket.SHUT_WR)

    def resize(self, columns: int, rows: int) -> None:
        with ignoring(RefusedError):
            self._api.call("POST", f"/exec/{self._id}/resize", query={"w": columns, "h": rows})

    def exit_code(self) -> int:
        code = _wait_for_exit_code(self._api, self._id, time.monotonic() + _KILL_TIMEOUT)
        if code is None:
            raise UnavailableError(
                "The connection to the command was lost; it may still be running."
            )
        return code

    def close(self) -> None:
        self._body.close()
