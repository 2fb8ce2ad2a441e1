"""Kills a readyup command at a chosen step, from outside the product.

A step is the instant before or after a request that changes something on the engine, or the
instant before a file of the ledger is replaced. Of the commands that run in containers, only those
that load a proxy's routes count as changes.
"""

import re
import socket
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from support.relay import Relay
from support.waiting import wait_for

_MUTATING_REQUEST = re.compile(
    rb"(?:POST|PUT|DELETE) /v[\d.]+/(?!exec/|containers/\w+/(?:exec|attach))(\S+)"
)
_ATTACH = re.compile(rb"POST /v[\d.]+/containers/\w+/attach")
# The name that readyup gives to the shell which loads a proxy's routes.
_LOAD_ROUTES = b'"load"'
_EXEC_ID = re.compile(rb'"Id": ?"(\w+)"')
_EXEC_START = re.compile(rb"POST /v[\d.]+/exec/(\w+)/start")
# Python loads this at start-up. It counts the ledger's writes in a file, and kills the process at
# the chosen one.
_SITECUSTOMIZE = """
import os, sys
def hook(event, arguments):
    if event == "os.rename" and str(arguments[1]).startswith(os.environ["READYUP_STATE_DIR"]):
        with open(os.environ["TALLY"], "a") as tally:
            tally.write("x")
            if tally.tell() == int(os.environ["FATAL_WRITE"]):
                os.kill(os.getpid(), 9)
sys.addaudithook(hook)
"""


class Step(NamedTuple):
    """The point at which to kill: "before" or "after" request `number`, or at "write" `number`."""

    when: str
    number: int


class CommandKiller(Relay):
    """A proxy between a project's commands and the engine, which can kill a command at a `Step`."""

    def __init__(self, project):
        # A socket's path must be short, which pytest's folders are not.
        self._folder = tempfile.TemporaryDirectory()
        self._path = Path(self._folder.name)
        (self._path / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        engine = project.engine.api._custom_adapter.socket_path
        self._project, self._lock, self._open = project, threading.Lock(), set()
        self._command = self._step = self._count_after = None
        self.requests = []
        # The connections that have asked for an exec that loads routes, and the ids of such execs.
        self._awaiting_exec_id, self._route_execs = set(), set()
        super().__init__(engine, path=self._path / "engine")
        project.env["DOCKER_HOST"] = f"unix://{self._path}/engine"

    def run(self, *args, step=None, count_after=""):
        """Run a command and kill it at `step`. Requests count once it prints `count_after`."""
        tally = self._path / "tally"
        tally.write_text("")
        fatal = step.number if step and step.when == "write" else 0
        env = {"PYTHONPATH": str(self._path), "TALLY": str(tally), "FATAL_WRITE": str(fatal)}
        with self._lock:
            self.requests, self._step, self._count_after = [], step, count_after
            self._command = command = self._project.start(*args, env=env)
        result = command.wait()
        self._command = None
        wait_for(lambda: not self._open, 60, "the engine to finish what it was asked")
        numbers = range(1, len(self.requests) + 1)
        self.steps = [Step(when, number) for number in numbers for when in ("before", "after")]
        self.steps += [Step("write", number + 1) for number in range(len(tally.read_text()))]
        return result

    def finish_request(self, request, client_address):
        kill_on_reply = threading.Event()
        self._open.add(kill_on_reply)
        with suppress(OSError), socket.socket(socket.AF_UNIX) as engine:
            engine.connect(self._upstream)
            replies = threading.Thread(
                target=self._forward_replies, args=(engine, request, kill_on_reply)
            )
            replies.start()
            is_attached = False
            with suppress(OSError):
                while (data := request.recv(2**16)) and self._should_forward(data, kill_on_reply):
                    is_attached = is_attached or bool(_ATTACH.match(data))
                    engine.sendall(data)
            with suppress(OSError):
                # The engine keeps an attachment open for as long as its container is silent.
                engine.shutdown(socket.SHUT_RDWR if is_attached else socket.SHUT_WR)
            replies.join(60)
        self._open.discard(kill_on_reply)

    def _should_forward(self, data, kill_on_reply):
        match = _MUTATING_REQUEST.match(data)
        if _LOAD_ROUTES in data:
            self._awaiting_exec_id.add(kill_on_reply)
        elif (start := _EXEC_START.match(data)) and start[1] in self._route_execs:
            match = start
        with self._lock:
            if not (match and self._command and self._count_after in self._command.so_far().stderr):
                return True
            self.requests.append(match[0].decode())
            if self._step == ("after", len(self.requests)):
                kill_on_reply.set()
            elif self._step == ("before", len(self.requests)):
                self._command.process.kill()
                return False
        return True

    def _forward_replies(self, engine, client, kill_on_reply):
        with suppress(OSError):
            while data := engine.recv(2**16):
                if kill_on_reply in self._awaiting_exec_id and (found := _EXEC_ID.search(data)):
                    self._awaiting_exec_id.discard(kill_on_reply)
                    self._route_execs.add(found[1])
                if not kill_on_reply.is_set():
                    with suppress(OSError):
                        client.sendall(data)
                elif command := self._command:
                    command.process.kill()
            client.shutdown(socket.SHUT_WR)

    def __exit__(self, *details):
        super().__exit__(*details)
        self._folder.cleanup()
