"""A pytest plugin that fails a `unit` or `sim` test if it uses Docker or a system program.

The test fails even where these are installed, and even if it catches the error. A child process
that connects to Docker directly is not detected. It only gets a DOCKER_HOST at which nothing
listens.
"""

import os
import socket
import tempfile
from pathlib import Path
from shlex import quote

import pytest

from support import standins
from support.tiers import FIXTURES, PYTHON_ONLY, tier_of

_PROGRAMS = (
    "apt-get docker docker-compose dockerd git kubectl openssl redis-cli redis-server "
    "ssh ssh-keygen sudo valkey-server"
)
_FOLDER = pytest.StashKey[Path]()


def pytest_configure(config):
    temporary = tempfile.TemporaryDirectory(prefix="readyup-guard-")
    config.add_cleanup(temporary.cleanup)
    folder = config.stash[_FOLDER] = Path(temporary.name)
    record = quote(str(folder / "used"))
    for program in _PROGRAMS.split():
        (folder / program).write_text(f"#!/bin/sh\necho 'the command {program}' >>{record}\nexit 1")
        (folder / program).chmod(0o755)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    if tier_of(item) not in PYTHON_ONLY:
        return (yield)
    folder, connect = item.config.stash[_FOLDER], socket.socket.connect

    def refuse(what):
        with (folder / "used").open("a") as record:
            print(what, file=record)
        raise FileNotFoundError(f"This test may not use {what}.")

    def connect_unless_to_docker(self, address):
        if isinstance(address, str) and address.endswith("/docker.sock"):
            refuse("Docker's socket")
        return connect(self, address)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        patch.setenv("DOCKER_HOST", f"unix://{folder}/docker.sock")
        patch.delenv("DOCKER_CONTEXT", raising=False)
        patch.setattr(socket.socket, "connect", connect_unless_to_docker)
        patch.setattr(standins, "run_set_up_script", lambda script, *_: refuse(f"scripts/{script}"))
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if tier_of(item) not in PYTHON_ONLY:
        return report
    used, record = set(), item.config.stash[_FOLDER] / "used"
    if record.exists():
        used.update(record.read_text().splitlines())
        record.unlink()
    if call.when == "call":
        # Unlike item.fixturenames, these include the fixtures that the test requested as it ran.
        used.update(f"the fixture {name}" for name in item._request.fixturenames & FIXTURES.keys())
    if used:
        if report.failed:
            report.sections.append(("The test's own failure", report.longreprtext))
        report.outcome = "failed"
        report.longrepr = (
            f"A {tier_of(item)} test may need only Python, and this one used "
            f"{', '.join(sorted(used))}. Take what it needs as a fixture, which sets its tier."
        )
    return report
