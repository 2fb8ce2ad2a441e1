"""Runs the `readyup` command, and kills it at one of the changes that it makes on its SSH hosts.

Usage: python killed_command.py CHANGE_LOG WHEN NUMBER deploy ...

A change is a request that changes something on an engine, the loading of a proxy's routes, or a
script that replaces a file. Each adds a line to the file CHANGE_LOG. The process gets SIGKILL
`before` or `after` change NUMBER.
"""

import itertools
import os
import signal
import sys
from functools import partial

from readyup.cli import main
from readyup.providers.docker.api.client import Api
from readyup.providers.ssh.connection.shell import Shell

change_log, when, due = sys.argv[1:4]
numbers, route_execs = itertools.count(1), set()


def change(what, call):
    is_due = next(numbers) == int(due)
    with open(change_log, "a") as file:
        print(what, file=file)
    if not is_due:
        return call()
    try:
        if when == "after":
            call()
    finally:
        os.kill(os.getpid(), signal.SIGKILL)


def send(api, method, path, body, *arguments, real=Api._send, **options):
    call = partial(real, api, method, path, body, *arguments, **options)
    if path.endswith("/exec"):
        response = call()
        if "load" in body["Cmd"]:
            route_execs.add(f"/exec/{response.json()['Id']}/start")
        return response
    if path in route_execs:
        return change("routes", call)
    is_read = method in ("GET", "HEAD") or path.startswith("/exec/") or path.endswith("/attach")
    return call() if is_read or api.name == api.url else change(f"request {path}", call)


def run(shell, script, real=Shell.run, **options):
    call = partial(real, shell, script, **options)
    return change("write", call) if " mv -f " in script else call()


Api._send, Shell.run = send, run
del sys.argv[1:4]
main()
