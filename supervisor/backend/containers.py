"""The part of a backend that inspects containers, reads their logs and runs commands in them.

Every method raises `UnavailableError` if the engine is unreachable, in which case the state of the
containers is unknown, and `RefusedError` if the engine rejects the request.
"""

from __future__ import annotations

import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.ending import Ending
from readyup.supervisor.model.listing import ListedContainer
from readyup.supervisor.model.replica import PortAddress, Replica, Socket
from readyup.supervisor.util.text import decode_end

# Called with a container's id and, if it exited, its exit code. An id of None means that any
# container may have changed.
ChangeCallback = Callable[[str | None, int | None], None]
# By default, only this many bytes are kept from the end of a command's stdout, and of its stderr.
MAX_OUTPUT_BYTES = 8 << 20


class Closeable(Protocol):
    """Anything that has a `close` method."""

    def close(self) -> None: ...


class Stream(Closeable, Protocol):
    """A container's output as `(stream, bytes)`, where 1 is stdout and 2 is stderr.

    Any thread may close it.
    """

    def __iter__(self) -> Iterator[tuple[int, bytes]]: ...


class Attachment(Stream, Protocol):
    """A running command in a container, with its stdin open."""

    def send(self, data: bytes) -> None:
        """Write to the command's stdin. Empty data closes stdin."""

    def resize(self, columns: int, rows: int) -> None: ...

    def exit_code(self) -> int: ...


@dataclass(frozen=True)
class Completed:
    """The result of a command that ran in a container. `exit_code` is None after a timeout."""

    exit_code: int | None
    stdout: str = ""
    stderr: str = ""

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    @property
    def stdout_bytes(self) -> bytes:
        return self._bytes_of("stdout")

    @property
    def stderr_bytes(self) -> bytes:
        return self._bytes_of("stderr")

    def _bytes_of(self, stream: str) -> bytes:
        data: bytes | None = vars(self).get(f"_raw_{stream}", b"")
        if data is None:
            raise ReadyupError(
                "The command's output is too large to keep in memory. Make the command write to a "
                "file."
            )
        return data


def completed(exit_code: int | None, output: Mapping[int, bytearray], limit: int) -> Completed:
    """Return a command's result. `output` has the last `limit` bytes of the streams 1 and 2."""
    done = Completed(exit_code, decode_end(output[1], limit), decode_end(output[2], limit))
    # These are no fields, because callers unpack, compare and serialize the three that there are.
    for stream, data in (("stdout", output[1]), ("stderr", output[2])):
        vars(done)[f"_raw_{stream}"] = bytes(data) if len(data) < limit else None
    return done


@runtime_checkable
class SharesStore(Protocol):
    """Containers on one host of a project, whose store also serves hosts that they cannot see."""

    def unreachable_hosts(self) -> Mapping[str, str]: ...

    def store_elsewhere(self) -> Replica | None:
        """Return a placeholder for the store if it is on another host. `address` accepts it."""


@runtime_checkable
class DialsFromHosts(Protocol):
    """Containers on other machines, which may reach addresses that this machine cannot."""

    def has_hosts(self) -> bool: ...

    def dial(self, host: str, port: int) -> socket.socket:
        """Connect to an address as one of the hosts sees it. Raises `OSError` as a socket would."""


@runtime_checkable
class InspectsWhileListing(Protocol):
    """Containers on other machines, where each request that waits for another costs time."""

    def find_and_inspect(
        self, labels: Mapping[str, str], known: Sequence[str]
    ) -> tuple[list[str], dict[str, Replica | None]]:
        """Return the results of `find`, and of `inspect` for each known container."""


@runtime_checkable
class ListsContainers(Protocol):
    """Containers on Docker engines, where Compose and users create containers too."""

    def list_containers(
        self, labels: Mapping[str, str], *, using: Sequence[str] = ()
    ) -> list[ListedContainer]:
        """Return the containers with these labels, in one request to each reachable engine.

        `using` limits them to those that mount one of these volumes or folders.
        """


class Containers(Protocol):
    """Access to existing containers, including those that another process started."""

    def close(self) -> None: ...

    def platform_of(self, replica: Replica) -> str:
        """Return the platform of the replica's engine, such as `linux/amd64`."""

    def now(self, replica: Replica) -> float:
        """Return the time on the replica's engine, in seconds since the epoch."""

    def unreachable_hosts(self) -> Mapping[str, str]:
        """Return the unreachable hosts, each with the reason.

        Their replicas are reported in their last known state.
        """

    def find(self, labels: Mapping[str, str], *, running: bool = False) -> list[str]:
        """Return the ids of the containers that carry all these labels."""

    def inspect(self, container: str) -> Replica | None: ...

    def watch(self, labels: Mapping[str, str], on_change: ChangeCallback) -> Closeable:
        """Call back when a container with these labels may have changed.

        Calls can be lost or repeated.
        """

    def logs(
        self,
        replica: Replica,
        *,
        since: float = 0,
        until: float = 0,
        tail: int | None = None,
        follow: bool = False,
        timestamps: bool = False,
    ) -> Stream:
        """Open a container's log.

        With `timestamps`, each line begins with its RFC 3339 time and a space. So does each chunk,
        even one that continues a line.
        """

    def partial_output(self, replica: Replica, *, last_time: bool = False) -> list[str]:
        """Return the lines of the replica's output that have no newline yet.

        They are only available if this process started the run. With `last_time`, a line that is
        still being written is included, and the output is no longer followed after this call.
        """

    def exec(
        self,
        replica: Replica,
        command: Sequence[str],
        *,
        timeout: float,
        user: str = "",
        directory: str = "",
        environment: Mapping[str, str] | None = None,
        privileged: bool = False,
        stdin: bytes | None = None,
        max_output: int = MAX_OUTPUT_BYTES,
    ) -> Completed:
        """Run a command. After `timeout` it is killed, if the image makes that possible."""

    def attach(
        self,
        replica: Replica,
        command: Sequence[str],
        *,
        tty: bool,
        user: str = "",
        directory: str = "",
        environment: Mapping[str, str] | None = None,
    ) -> Attachment: ...

    def address(self, replica: Replica, port: int) -> PortAddress | None:
        """Return the address at which this machine can reach a container's TCP port, or None."""

    def sockets(self, replica: Replica) -> list[Socket] | None:
        """Return the container's TCP sockets, or None if they cannot be read."""

    def ending(self, replica: Replica) -> Ending:
        """Return what ended the run of a replica that has exited."""

    def kill(self, replica: Replica) -> None:
        """End a replica's run with SIGKILL."""
