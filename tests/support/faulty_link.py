"""Runs the `readyup` command with one fault on its way to an SSH host.

python faulty_link.py TALLY KIND NUMBER deploy ...

A call is a request to the host's engine or a script for its shell. Each gets a line in the file
TALLY. At call NUMBER the connection's socket is really shut down, before the call (`dropped`) or
before its answer is used (`dropped after`), or the call gets an error (`refused`). A NUMBER such as
`write3` counts only the scripts that replace a file.
"""

import socket
import sys
import threading
from collections import Counter
from contextlib import suppress

from readyup.cli import main
from readyup.providers.docker.api.client import Api
from readyup.providers.ssh.connection.shell import Answer, Shell
from readyup.providers.ssh.connection.transport import Connection
from readyup.supervisor.errors import RefusedError, UnavailableError

tally, kind, due = sys.argv[1:4]
counts, lock = Counter(), threading.Lock()


def is_due(what):
    with lock, open(tally, "a") as file:
        counts.update({"", what})
        hit = due in (f"{counts['']}", f"{what}{counts[what]}")
        print(what, "hit" if hit else "", file=file)
        return hit


def drop():
    for thread in threading.enumerate():
        if isinstance(thread, Connection):
            with suppress(OSError):
                thread.sock.shutdown(socket.SHUT_RDWR)
            thread.join(10)


def suffer(call):
    if kind == "dropped after":
        call()
    drop()
    raise UnavailableError("the connection was lost")


def send(api, *arguments, real=Api._send, **options):
    if api.name == api.url or not is_due("request"):
        return real(api, *arguments, **options)
    if kind == "refused":
        raise RefusedError("input/output error")
    return suffer(lambda: real(api, *arguments, **options))


def run(shell, script, real=Shell.run):
    if not is_due("write" if " mv -f " in script else "script"):
        return real(shell, script)
    if kind == "refused":
        return Answer(1, "input/output error")
    return suffer(lambda: real(shell, script))


Api._send, Shell.run = send, run
del sys.argv[1:4]
main()
