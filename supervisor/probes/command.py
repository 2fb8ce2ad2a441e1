"""Probes that run a command inside the container."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from readyup.supervisor.backend.containers import Completed
from readyup.supervisor.probes.base import Probe, Result, Target
from readyup.supervisor.probes.network import Tcp
from readyup.supervisor.util import clock

# While no port listens a pass cannot count, so the check runs only to learn how it fails.
_IDLE_PAUSE = 1.5
_MOST_PORTS = 32
# How long the engine's own pass waits for a port, in a run that is young enough to be initialising.
_DOUBT, _INITIALISING = 5.0, 60.0
_NO_PORT = "its health check passes, but no port listens yet"
_NOT_FOUND = re.compile(
    r'exec: "([^"]+)": (?:executable file not found|stat .*no such file)'
    r"|(?:^|: )([^\s:]+): (?:command )?not found$",
    re.MULTILINE,
)


@dataclass
class _Tries:
    last: Result
    due: float = 0.0
    listened: bool = False
    healthy_at: float = 0.0


@dataclass(frozen=True)
class Exec(Probe):
    """The command exits 0 within `timeout` seconds."""

    command: Sequence[str] | str
    timeout: float = 10.0

    def check(self, target: Target) -> Result:
        command = ["/bin/sh", "-c", self.command] if isinstance(self.command, str) else self.command
        tries = target.memory(self, lambda: _Tries(Result(False)))
        if clock.monotonic() >= tries.due:
            _run(target, tries, "the exec probe", command, self.timeout)
        return tries.last


@dataclass(frozen=True)
class Healthcheck(Probe):
    """The container's health check passes. It is run early, so its interval costs no waiting."""

    def check(self, target: Target) -> Result:
        replica = target.replica
        if not replica.healthcheck:
            hint = "Add a `healthcheck`, or choose another probe."
            return Result(False, "it has no health check", "launch", hint)
        if replica.health == "unhealthy":
            return Result(
                False, "its health check fails", "unhealthy", output=replica.health_output
            )
        if target.proven or (replica.health == "healthy" and target.age > _INITIALISING):
            return Result(True)
        tries = target.memory(self, lambda: self._first(target))
        if replica.exposed and not tries.listened:
            # Databases pass their check on a temporary server, with no TCP, while they initialise.
            port, *others = replica.exposed[:_MOST_PORTS]
            tries.listened = bool(Tcp(port, others).check(target).ok)
            tries.due *= not tries.listened
        counts = tries.listened or not replica.exposed
        if replica.health == "healthy":
            # The engine is fooled by that server too, but a declared port need not ever be used.
            tries.healthy_at = tries.healthy_at or clock.monotonic()
            believed = counts or clock.monotonic() - tries.healthy_at > _DOUBT
            return Result(believed, "" if believed else _NO_PORT)
        if clock.monotonic() >= tries.due:
            _run(target, tries, "its health check", replica.healthcheck, replica.health_timeout)
            if not counts:
                tries.due = clock.monotonic() + _IDLE_PAUSE
                if tries.last.ok:
                    tries.last = Result(False, _NO_PORT)
        return tries.last

    @staticmethod
    def _first(target: Target) -> _Tries:
        replica = target.replica
        due = replica.started + _IDLE_PAUSE if replica.exposed else 0
        return _Tries(Result(False, "none of its ports listens yet"), due)


def _run(target: Target, tries: _Tries, what: str, command: Sequence[str], timeout: float) -> None:
    began = clock.monotonic()
    done = target.exec(command, timeout)
    # An exec is dear. Resting as long as it took leaves the starting program half the machine.
    tries.due = clock.monotonic() + min(max(clock.monotonic() - began, target.age / 20), 1.0)
    if done.exit_code == 0:
        tries.last = Result(True)
    elif done.exit_code is None:
        tries.last = Result(False, f"{what} did not end within {timeout:g}s", output=done.output)
    elif missing := missing_program(command, done, target.replica.command):
        hint = (
            f"Install {missing} in the image, or let readyup probe from outside it, "
            "as with `x-readyup: {ready: {http: {port: 8000, path: /}}}`."
        )
        detail = f"{what} calls {missing}, which is not in the image"
        tries.last = Result(False, detail, "unhealthy", hint, done.output)
    else:
        tries.last = Result(False, f"{what} exited with code {done.exit_code}", output=done.output)


def missing_program(command: Sequence[str], done: Completed, main: Sequence[str]) -> str | None:
    """Return the program for want of which the command can never pass, if there is one."""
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
    own = " ".join(main)
    installs = re.search(r"\b(install|apk add)\b", own) or any(name in own for name in missing)
    return None if installs else missing[0]
