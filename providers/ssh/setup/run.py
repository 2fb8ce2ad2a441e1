"""Plans the set-up of hosts, carries it out and checks the result."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.software import read_software
from readyup.providers.ssh.setup.steps import setup_commands
from readyup.supervisor.errors import Interrupted, ReadyupError, UnavailableError
from readyup.supervisor.events import Emit, Note
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring

_COMMAND_TIMEOUT = 900
_ENGINE_TIMEOUT = 30.0
_POLL_INTERVAL = 0.5
_QUOTED_LINES = 15
_MAX_PARALLEL = 16
# `Host` wants a project, whose folder `setup` never touches.
_NO_PROJECT = "setup"


@dataclass(frozen=True)
class SetupPlan:
    """The commands that one host needs."""

    destination: Destination
    system: str
    # As they are run, so with `sudo` unless the user is root.
    commands: list[str]
    # False if sudo is missing, or asks for a password.
    may_run: bool


def plan_setup(destinations: Sequence[Destination]) -> list[SetupPlan]:
    """Look at every host, and change nothing."""
    return clock.parallel("setup", _plan, destinations, _MAX_PARALLEL)


def _plan(destination: Destination) -> SetupPlan:
    with closing(Host(destination, _NO_PROJECT)) as host:
        software = read_software(host.shell)
        commands = setup_commands(host.name, software, engine_answers=_engine_answers(host))
        if software.is_root or not commands:
            return SetupPlan(destination, software.system_name, commands, True)
        may_run = not host.shell.run("sudo -n true").code
        return SetupPlan(
            destination, software.system_name, [f"sudo {it}" for it in commands], may_run
        )


def _engine_answers(host: Host) -> bool:
    with ignoring(UnavailableError):
        return bool(host.engine.api.info)
    return False


def run_setup(plan: SetupPlan, emit: Emit, cancel: threading.Event) -> None:
    """Run the plan's commands, and wait for the engine. An interrupt waits for the command."""
    with closing(Host(plan.destination, _NO_PROJECT)) as host:
        for command in plan.commands:
            if cancel.is_set():
                raise Interrupted()
            emit(Note(f"{host.name}: {command}"))
            _run_command(host, command)
    # Only a new login has the docker group.
    with closing(Host(plan.destination, _NO_PROJECT)) as host:
        deadline = clock.monotonic() + _ENGINE_TIMEOUT
        while not _engine_answers(host):
            if cancel.wait(_POLL_INTERVAL):
                raise Interrupted()
            if clock.monotonic() > deadline:
                raise UnavailableError(
                    f"The commands succeeded, but Docker does not respond on {host.name}. "
                    "`journalctl -u docker` there shows its log."
                )


def _run_command(host: Host, command: str) -> None:
    # The output goes to a file, so that a dropped link does not break off the package manager.
    script = (
        'PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin; umask 022; trap "" HUP; '
        f'log=$(mktemp) || exit; sh -c {shlex.quote(command)} >"$log" 2>&1; code=$?; '
        f'tail -n {_QUOTED_LINES} "$log" | tail -c 4096; rm -f "$log"; exit $code'
    )
    code, output = host.shell.run(script, timeout=_COMMAND_TIMEOUT)
    if code:
        quoted = "".join(f"\n  | {line}" for line in output.splitlines())
        raise ReadyupError(f"On {host.name}, `{command}` exited with code {code}.{quoted}")
