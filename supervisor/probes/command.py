"""Probes that run a command inside the container."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from readyup.supervisor.backend.containers import Completed
from readyup.supervisor.model.replica import HealthSchedule, Replica
from readyup.supervisor.probes.base import Probe, Result, Target
from readyup.supervisor.probes.network import Listens
from readyup.supervisor.util import clock

MAX_PORTS = 32
# Erlang's port mapper listens before the server does, so this port says nothing about RabbitMQ.
_EPMD_PORT = 4369
# How long to wait for a port to listen after the engine reports the container as healthy.
PORT_WAIT_TIMEOUT = 5.0
# A run older than this has finished initialising, so the engine's `healthy` is accepted at once.
_MAX_INITIALISING_AGE = 60.0
_NO_PORT = "its health check passes, but no port is listening yet"
_ENGINE_NOT_HEALTHY = "the engine does not report it as healthy yet"
_NOT_FOUND = re.compile(
    r'exec: "([^"]+)": (?:executable file not found|stat .*no such file)'
    r"|(?:^|: )([^\s:]+): (?:command )?not found$",
    re.MULTILINE,
)


@dataclass
class _CheckState:
    """A command probe's state for one run: its last result, and when to run the command again."""

    last: Result
    due: float = 0.0
    listened: bool = False
    healthy_at: float = 0.0
    ports: Listens | None = None
    # The time of the last check that the engine had passed when this probe began.
    earlier_pass: float = 0.0
    # Whether the check has passed since this probe began.
    has_passed: bool = False
    # When readyup last ran the check, and how many of its scheduled runs have failed in a row.
    checked_at: float = 0.0
    failures: int = 0


@dataclass(frozen=True)
class Exec(Probe):
    """Passes if the command exits 0 within `timeout` seconds."""

    command: Sequence[str] | str
    timeout: float = 10.0

    def check(self, target: Target) -> Result:
        command = ["/bin/sh", "-c", self.command] if isinstance(self.command, str) else self.command
        state = target.memory(self, lambda: _CheckState(Result(False)))
        if clock.monotonic() >= state.due:
            _run_command(target, state, "the exec probe", command, self.timeout)
        return state.last


@dataclass(frozen=True)
class Healthcheck(Probe):
    """Passes if the container's health check does.

    With `early`, readyup runs the check itself, without waiting for `interval`. If the container
    declares ports, it does so only once one of them listens: a check that runs as root before the
    server has started can create files that the server then cannot read.

    What the engine found before the probe began may be several intervals old, and does not count.
    """

    early: bool = True

    def check(self, target: Target) -> Result:
        replica = target.replica
        if not replica.healthcheck:
            hint = "Add a `healthcheck`, or choose another probe."
            return Result(False, "it has no health check", "launch", hint)
        state = target.memory(self, lambda: _first_state(replica))
        if replica.health == "unhealthy":
            return Result(
                False, "its health check fails", "unhealthy", output=replica.health_output
            )
        if target.proven or (replica.health == "healthy" and target.age > _MAX_INITIALISING_AGE):
            return _confirm(target, state)
        if state.ports and not state.listened:
            # An initialising database passes its check on a temporary server with no TCP port.
            state.listened = bool(state.ports.check(target).ok)
        port_ready = state.listened or not replica.exposed
        is_early = self.early and port_ready
        if replica.health == "healthy" or (not is_early and _passed_on_schedule(target, state)):
            # The engine's check passes on that temporary server too. The wait for a port is
            # limited, because a program may never listen on a port that its image exposes.
            state.healthy_at = state.healthy_at or clock.monotonic()
            ready = port_ready or clock.monotonic() - state.healthy_at > PORT_WAIT_TIMEOUT
            return _confirm(target, state) if ready else Result(False, _NO_PORT)
        if not is_early:
            waiting = _ENGINE_NOT_HEALTHY if port_ready else "none of its ports is listening yet"
            return Result(False, waiting, output=replica.health_output)
        if clock.monotonic() >= state.due:
            _run_command(
                target, state, "its health check", replica.healthcheck, replica.health_timeout
            )
            state.has_passed = bool(state.last.ok)
        return state.last


def _first_state(replica: Replica) -> _CheckState:
    ports = server_ports(replica.exposed)[:MAX_PORTS]
    listens = Listens(ports[0], ports[1:]) if ports else None
    return _CheckState(Result(False), ports=listens, earlier_pass=replica.health_passed_at)


def _confirm(target: Target, state: _CheckState) -> Result:
    """Run the check until it has passed once, here or in the engine. Then the engine decides."""
    replica = target.replica
    state.has_passed |= replica.health_passed_at not in (0, state.earlier_pass)
    if not state.has_passed and clock.monotonic() >= state.due:
        _run_command(target, state, "its health check", replica.healthcheck, replica.health_timeout)
        state.has_passed = bool(state.last.ok)
        # The check has passed before, so its program was there.
        state.last = replace(state.last, terminal=None)
    if state.has_passed and replica.health_schedule:
        _repeat(target, state, replica.health_schedule)
    return Result(True) if state.has_passed else state.last


def _passed_on_schedule(target: Target, state: _CheckState) -> bool:
    """Run the check in the engine's place until its first pass. Return whether it has had one."""
    replica = target.replica
    if not (schedule := replica.health_schedule):
        return False
    since_last = min(target.age, clock.monotonic() - state.checked_at)
    if not state.healthy_at and since_last >= schedule.interval:
        _run_command(target, state, "its health check", replica.healthcheck, replica.health_timeout)
        state.has_passed = bool(state.last.ok)
        state.healthy_at = clock.monotonic() if state.has_passed else 0.0
    return bool(state.healthy_at)


def _repeat(target: Target, state: _CheckState, schedule: HealthSchedule) -> None:
    """Run the check in the engine's place, and withdraw its pass after the last retry."""
    replica = target.replica
    if clock.monotonic() - state.checked_at < schedule.interval:
        return
    _run_command(target, state, "its health check", replica.healthcheck, replica.health_timeout)
    state.last = replace(state.last, terminal=None)
    state.failures = 0 if state.last.ok else state.failures + 1
    if state.failures >= schedule.retries:
        state.has_passed, state.failures, state.earlier_pass = False, 0, replica.health_passed_at


def server_ports(declared: Sequence[int]) -> Sequence[int]:
    """Return those of the declared ports that show, by listening, that the server has started."""
    return [it for it in declared if it != _EPMD_PORT] or declared


def _run_command(
    target: Target, state: _CheckState, what: str, command: Sequence[str], timeout: float
) -> None:
    began = clock.monotonic()
    done = target.exec(command, timeout)
    state.checked_at = clock.monotonic()
    # An exec is expensive. Pausing for as long as it took leaves at least half of the time to the
    # starting program.
    state.due = clock.monotonic() + min(max(clock.monotonic() - began, target.age / 20), 1.0)
    if done.exit_code == 0:
        state.last = Result(True)
    elif done.exit_code is None:
        state.last = Result(False, f"{what} timed out after {timeout:g}s", output=done.output)
    elif missing := missing_program(command, done, target.replica.command):
        hint = (
            f"Install {missing} in the image, or use a probe that runs outside the container, such "
            "as `x-readyup: {ready: {http: {port: 8000, path: /}}}`."
        )
        detail = f"{what} calls {missing}, which is not in the image"
        state.last = Result(False, detail, "unhealthy", hint, done.output)
    else:
        state.last = Result(False, f"{what} exited with code {done.exit_code}", output=done.output)


def missing_program(command: Sequence[str], done: Completed, main: Sequence[str]) -> str | None:
    """Return the missing program that keeps the command from ever passing, if there is one."""
    script = " ".join(command)
    named = [direct or shell for direct, shell in _NOT_FOUND.findall(done.output.replace("\r", ""))]
    words = set(re.split(r"[\s;&|()`'\"]+", script)) | {command[0]}
    missing = [name for name in dict.fromkeys(named) if name in words]
    choices = [part for part in script.split("||") if not re.match(r"\s*(exit|false)\b", part)]
    if not missing or len(missing) < len(choices):
        return None
    if done.exit_code not in (126, 127) and "||" not in script:
        return None
    # The container's own command may be about to install or write it.
    main_script = " ".join(main)
    installs = re.search(r"\b(install|apk add)\b", main_script) or any(
        name in main_script for name in missing
    )
    is_own_script = "/" in missing[0] and not missing[0].startswith(("/bin/", "/usr/", "/sbin/"))
    return None if installs or is_own_script else missing[0]
