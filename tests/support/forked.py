"""Starts `readyup` as a copy of `fork_server.py`, because imports are most of a command's work.

The copy is a process of its own that runs the real `main`. It cannot show a fault of the imports,
or one that depends on Python's hash seed. So the first use of each command starts a new Python, and
with `FORK_COMMANDS=0` every use does.
"""

import atexit
import functools
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from pathlib import Path

_ENABLED = sys.platform == "linux" and os.environ.get("FORK_COMMANDS") != "0"
# Python reads these when it starts.
_STARTUP_VARIABLES = ("PYTHON", "LANG", "LC_", "TZ")
_START_TIMEOUT = 240
_used_commands = set()


def _startup_variables(env):
    return {name: value for name, value in env.items() if name.startswith(_STARTUP_VARIABLES)}


_ENVIRONMENT = {
    name: value
    for name, value in _startup_variables(os.environ).items()
    if name != "PYTHONUNBUFFERED"
}


def may_fork(command, env):
    is_first_use = command not in _used_commands
    _used_commands.add(command)
    return _ENABLED and not is_first_use and _startup_variables(env) == _ENVIRONMENT


@functools.cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("fork_server.py")],
            env=_ENVIRONMENT | {"AWS_EC2_METADATA_DISABLED": "true"},
            stdin=theirs,
            stdout=subprocess.DEVNULL,
        )
    atexit.register(server.wait, 30)
    atexit.register(ours.close)
    return ours


class ForkedProcess:
    """A `readyup` process, with those parts of `subprocess.Popen` that tests use.

    `network` is the path of its network namespace, by default the calling thread's.
    """

    def __init__(self, args, *, cwd, env, stdout, stderr, network=None):
        self.args, self.returncode, self._lock = args, None, threading.Lock()
        self._replies, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        weakref.finalize(self, self._replies.close)
        self._replies.settimeout(_START_TIMEOUT)
        request = pickle.dumps((args, os.fspath(cwd), {k: os.fspath(v) for k, v in env.items()}))
        with theirs, open(network or "/proc/thread-self/ns/net") as namespace:
            descriptors = [it.fileno() for it in (stdout, stderr, namespace, theirs)]
            socket.send_fds(_server(), [request], descriptors)
        pid, handles, *_ = socket.recv_fds(self._replies, 32, 1)
        assert pid, "The fork server has ended. FORK_COMMANDS=0 runs the tests without it."
        self.pid, self._handle = int(pid), handles[0]
        weakref.finalize(self, os.close, self._handle)

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout):
        ended = select.poll()
        ended.register(self._handle, select.POLLIN)
        if not ended.poll(timeout * 1000):
            raise subprocess.TimeoutExpired(self.args, timeout)
        with self._lock:
            if self.returncode is None:
                self.returncode = int(self._replies.recv(32))
        return self.returncode

    def send_signal(self, number):
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._handle, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
