"""The programs that run in a `LiveEngine`'s containers.

The steps are those of `programs`, with real files and with sockets on loopback. The store and the
agent kit are real processes.
"""

import json
import re
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from readyup.supervisor.model.system import STORE
from support.agent_program import accept_silently, serve_http
from support.ports import free_port
from support.simulator.programs import STORE_PORT, Run

_AGENT = ["python3", "/agent/program.py"]
STDOUT, STDERR = 1, 2


class Line(NamedTuple):
    """One line of a container's log."""

    time: float
    stream: int
    text: str


def can_run(container):
    return container.service == STORE or container.config.get("Cmd", [])[:2] == _AGENT


class LiveRun(Run):
    """One run of a container's program, with real files, sockets and processes."""

    def __init__(self, engine, container, timer, exit):
        super().__init__(container, timer, exit, timer.note_activity)
        self._engine, self._answers, self._sockets, self._process = engine, {}, [], None
        bindings = container.host_config.get("PortBindings") or {}
        self.published = {
            int(port.removesuffix("/tcp")): int(found[0].get("HostPort") or 0) or free_port()
            for port, found in bindings.items()
            if port.endswith("/tcp")
        }
        if container.service == STORE:
            self.published[STORE_PORT] = engine.store_port
            self._steps = iter(["store"])
        self._steps = self._with_gates(self._steps)

    def close(self):
        for listener in self._sockets:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            listener.close()
        if self._process:
            if self._container.exit_code:
                self._process.kill()
            else:
                self._process.terminate()
            self._process.wait(30)

    def _with_gates(self, steps):
        for step in steps:
            name, _, gate = step.partition("=")
            if name != "gate":
                yield step
            while name == "gate" and not self._path(f"/agent/{gate}.open").exists():
                yield "sleep=0.05"

    def _run_steps(self):
        try:
            super()._run_steps()
        except Exception as error:
            self._crash(f"{type(error).__name__}: {error}")

    def _path(self, inside, writing=False):
        return self._engine.files.path(self._container, inside, writing=writing)

    def _log(self, text, stream):
        self._container.log.append(Line(self._timer.now(), stream, text))
        self._changed()

    def _crash(self, last_line):
        self._log("Traceback (most recent call last):", STDERR)
        self._log(last_line, STDERR)
        self._exit(1)

    def do_print(self, text):
        self._log(text, STDOUT)

    def do_touch(self, path):
        self._path(path, writing=True).write_bytes(b"")

    def do_move(self, folders):
        source, target = (self._path(it, writing=True) for it in folders.split(":"))
        for path in list(source.iterdir()):
            shutil.move(path, target / path.name)

    def do_tcp(self, port):
        super().do_tcp(port)
        self._publish(port, accept_silently)

    def do_http(self, port):
        self.ports.add(int(port))
        version = self._container.variable("VERSION")
        answer = {"ok": True, "host": self._container.id[:12], "version": version}
        self._answers[int(port)] = json.dumps(answer)
        self._publish(port, serve_http, self._answers[int(port)])

    def _publish(self, port, serve, *args):
        if outside := self.published.get(int(port)):
            self._sockets.append(socket.create_server(("127.0.0.1", outside), backlog=4096))
            threading.Thread(target=serve, args=[self._sockets[-1], *args], daemon=True).start()

    def do_fetch(self, url):
        address = urlsplit(url)
        other = self._engine.resolve(self._container, address.hostname)
        if answer := other and other.run._answers.get(address.port or 80):
            self.do_print(f"fetched {answer}")
        else:
            self._crash(f"urllib.error.URLError: nothing answers at {address.netloc}")

    def do_ready(self, _):
        variables = dict(it.split("=", 1) for it in self._container.config["Env"])
        if url := variables.get("READYUP_STORE_URL"):
            here = f"@127.0.0.1:{self._engine.store_port}/"
            variables["READYUP_STORE_URL"] = re.sub(rf"@{STORE}-\w+:{STORE_PORT}/", here, url)
        # With -S the kit can only be the one that readyup copied into the container.
        variables["PYTHONPATH"] = str(self._path(variables.get("PYTHONPATH", "/")))
        self._spawn([sys.executable, "-S", self._path(_AGENT[1]), "kit", "ready"], variables)

    def do_store(self, _):
        self.ports.add(STORE_PORT)
        given = self._container.config["Cmd"][1:]
        options = [self._path(it) if it.startswith("/") else it for it in given]
        address = ["--bind", "127.0.0.1", "--port", str(self._engine.store_port)]
        self._spawn([self._engine.redis_binary, *options, *address], {})

    def _spawn(self, command, environment):
        self._process = subprocess.Popen(
            command,
            cwd=self._path("/"),
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        threading.Thread(target=self._follow, args=[self._process], daemon=True).start()

    def _follow(self, process):
        with process:
            for line in process.stdout:
                with self._engine.lock:
                    self._log(line.removesuffix("\n"), STDOUT)
        with self._engine.lock:
            if not self.ended:
                code = process.returncode
                self._exit(128 - code if code < 0 else code)
