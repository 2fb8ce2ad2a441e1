"""A process that imports readyup once, and forks a copy of itself for each command.

`forked.py` starts it, with a socket as standard input. It ends when that socket is closed.
"""

import atexit
import ctypes
import gc
import os
import pickle
import pkgutil
import select
import socket
import sys
import tempfile
import threading
from importlib import import_module

_CLONE_NEWNET = 0x40000000
# readyup imports these inside functions.
_LIBRARIES = "boto3 docker prometheus_client redis regex requests rich.console websocket yaml"


def import_everything():
    from readyup.cli import startup

    startup.shorten_imports()
    for package in map(import_module, ("readyup.supervisor", "readyup.providers", "readyup.cli")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            # Importing a command registers it, so each run must still import the ones it needs.
            if not module.name.startswith(("readyup.cli.commands.", "readyup.cli.__main__")):
                import_module(module.name)
    for name in ("readyup.project", *_LIBRARIES.split()):
        import_module(name)
    _load_aws_models()
    gc.freeze()


def _load_aws_models():
    from readyup.providers.ec2.aws.client import _loader

    for name in ("endpoints", "partitions", "sdk-default-configuration"):
        _loader().load_data_with_path(name)
    for service in ("ec2", "ssm"):
        for kind in ("service-2", "endpoint-rule-set-1"):
            _loader().load_service_model(service, kind, api_version=None)


def serve(requests):
    """Fork for each request, and report the process's id and exit code. Only a child returns."""
    running = {}
    while True:
        for ready in select.select([requests, *running], [], [])[0]:
            if ready is not requests:
                pid, replies = running.pop(ready)
                os.close(ready)
                with replies:
                    _reply(replies, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                continue
            request, descriptors, *_ = socket.recv_fds(requests, 2**20, 4)
            if not request:
                sys.exit()
            replies = socket.socket(fileno=descriptors.pop())
            if not (pid := os.fork()):
                for connection in (requests, replies, *(it for _, it in running.values())):
                    connection.close()
                for handle in running:
                    os.close(handle)
                return *pickle.loads(request), *descriptors
            for descriptor in descriptors:
                os.close(descriptor)
            running[handle := os.pidfd_open(pid)] = pid, replies
            _reply(replies, pid, handle)


def _reply(replies, number, *descriptors):
    try:
        socket.send_fds(replies, [b"%d" % number], descriptors)
    except BrokenPipeError:
        return  # The test has ended.


def become_command(args, cwd, env, stdout, stderr, network):
    nothing = os.open(os.devnull, os.O_RDWR)
    os.set_inheritable(nothing, True)
    assert nothing == 0, "it takes the place of the closed socket"
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    is_elsewhere = not os.path.samestat(os.fstat(network), os.stat("/proc/self/ns/net"))
    if is_elsewhere and ctypes.CDLL(None, use_errno=True).setns(network, _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot enter the network")
    for descriptor in (stdout, stderr, network):
        os.close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv, tempfile.tempdir = args, None


def run_command():
    """Run `main`, and end as Python does, but without the slow release of every module."""
    try:
        import_module("readyup.cli").main()
    except SystemExit as end:
        if not isinstance(end.code, int):
            raise
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(end.code)


if __name__ == "__main__":
    import_everything()
    become_command(*serve(socket.socket(fileno=0)))
    run_command()
