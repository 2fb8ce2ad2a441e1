"""Runs the `readyup` command with one injected fault on its connection to an SSH host.

Usage: python faulty_link.py CALL_LOG KIND NUMBER deploy ...

A call is a request to the host's engine or a script for its shell. Each call adds a line to the
file CALL_LOG. The fault happens at call NUMBER. With the KIND `dropped`, the connection's socket is
shut down before the call, and with `dropped after`, before the answer is used. With `refused`, the
call returns an error. A NUMBER such as `write3` counts only the scripts that replace a file.
"""

import socket
import sys
import threading
from collections import Counter
from contextlib import suppress

from readyup.cli import main
from readyup.providers.docker.api.client import Api
from readyup.providers.ssh.connection.shell import ScriptResult, Shell
from readyup.providers.ssh.connection.transport import Connection
from readyup.supervisor.errors import RefusedError, UnavailableError

call_log, kind, due = sys.argv[1:4]
counts, lock = Counter(), threading.Lock()


def is_due(what):
    with lock, open(call_log, "a") as file:
        counts.update({"", what})
        hit = due in (f"{counts['']}", f"{what}{counts[what]}")
        print(what, "hit" if hit else "", file=file)
        return hit


def close_sockets():
    for thread in threading.enumerate():
        if isinstance(thread, Connection):
            with suppress(OSError):
                thread.sock.shutdown(socket.SHUT_RDWR)
            thread.join(10)


def lose_connection(call):
    if kind == "dropped after":
        call()
    close_sockets()
    raise UnavailableError("the connection was lost")


def send(api, *arguments, real=Api._send, **options):
    if api.name == api.url or not is_due("request"):
        return real(api, *arguments, **options)
    if kind == "refused":
        raise RefusedError("input/output error")
    return lose_connection(lambda: real(api, *arguments, **options))


def run(shell, script, real=Shell.run, **options):
    if not is_due("write" if " mv -f " in script else "script"):
        return real(shell, script, **options)
    if kind == "refused":
        return ScriptResult(1, "input/output error")
    return lose_connection(lambda: real(shell, script, **options))


Api._send, Shell.run = send, run
del sys.argv[1:4]
main()
