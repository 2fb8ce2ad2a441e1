"""Runs a user's command in a replica."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath

from readyup.supervisor.backend.containers import Completed, Containers
from readyup.supervisor.errors import ConfigError, ReadyupError
from readyup.supervisor.model.replica import Replica

# Of each of stdout and stderr. It is enough for a dump of a test's database.
MAX_OUTPUT_BYTES = 256 << 20


def run_command(
    containers: Containers,
    replica: Replica,
    command: str | Sequence[str],
    user: str,
    environment: Mapping[str, str] | None,
    timeout: float,
    stdin: str | bytes | None,
    workdir: str,
) -> Completed:
    words = _words(command)
    if workdir and not str(workdir).startswith("/"):
        raise ConfigError(f"workdir is {workdir!r}; it must be an absolute path in the container.")
    done = containers.exec(
        replica,
        words,
        timeout=timeout,
        user=user,
        directory=str(workdir),
        environment=environment,
        stdin=_as_bytes(stdin),
        max_output=MAX_OUTPUT_BYTES,
    )
    if done.exit_code is None:
        raise ReadyupError(f"The command in {replica.name} did not end in {timeout:g}s.")
    return done


def _words(command: object) -> list[str]:
    if isinstance(command, str):
        return ["/bin/sh", "-c", command]
    given = list(command) if isinstance(command, Iterable) else []
    if not given:
        raise ConfigError("The command must be a string, or a list with at least one word.")
    for word in given:
        if not isinstance(word, str | PurePath):
            raise ConfigError(
                f"Each word of a command must be a string, not this {type(word).__name__}."
            )
    return [str(word) if isinstance(word, PurePath) else word for word in given]


def _as_bytes(stdin: object) -> bytes | None:
    if isinstance(stdin, str):
        return stdin.encode(errors="surrogateescape")
    if isinstance(stdin, bytes | bytearray | memoryview):
        return bytes(stdin)
    if stdin is not None:
        raise ConfigError(f"stdin must be text or bytes, not this {type(stdin).__name__}.")
    return None
