"""What the supervisor needs from the place where containers run.

Every method raises `UnavailableError` when there is no answer, which says nothing about the
containers, and `RefusedError` when the answer is no.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from readyup.supervisor.events import Emit
from readyup.supervisor.model.replica import Address, Policy, Replica, Resource, Socket
from readyup.supervisor.model.spec import Image, Service, Spec

Pull = Literal["missing", "always", "never"]
# Called with a container's id and, if it died, its exit code. None means "look at everything".
Hint = Callable[[str | None, int | None], None]


class Closeable(Protocol):
    def close(self) -> None: ...


class Stream(Closeable, Protocol):
    """Output as `(stream, bytes)`: 1 is stdout, 2 is stderr. Any thread may close it."""

    def __iter__(self) -> Iterator[tuple[int, bytes]]: ...


class Attachment(Stream, Protocol):
    """A command in a container, with its input open."""

    def send(self, data: bytes) -> None:
        """Write to its input; no bytes end that."""

    def resize(self, columns: int, rows: int) -> None: ...

    def exit_code(self) -> int: ...


@dataclass(frozen=True)
class Completed:
    """A command that ran in a container. `exit_code` is None if it did not end in time."""

    exit_code: int | None
    stdout: str = ""
    stderr: str = ""

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


@dataclass(frozen=True)
class Sourcing:
    """How images are obtained. With no `pull`, each service's pull_policy decides."""

    pull: Pull | None = None
    build: bool = True
    # Names images that are built, so that isolated copies of a project share them.
    prefix: str = ""
    # Pull nothing and move no tag: the images are only wanted for a plan.
    preview: bool = False


@dataclass(frozen=True)
class Launch:
    """One container to make."""

    spec: Spec
    service: Service
    slot: int
    name: str
    labels: Mapping[str, str]
    environment: Mapping[str, str]
    # Container ids of the service's anchors.
    anchors: Mapping[str, str]


@dataclass(frozen=True)
class Finding:
    """One check of `readyup doctor`."""

    subject: str
    level: Literal["ok", "warning", "problem"]
    text: str
    remedy: str = ""


class Containers(Protocol):
    """Looks at containers, whoever started them."""

    def close(self) -> None: ...

    def platform_of(self, replica: Replica) -> str:
        """That of its engine, as `linux/amd64`."""

    def now(self, replica: Replica) -> float:
        """The clock of its engine, in seconds since the epoch."""

    def knock(self, replica: Replica) -> None:
        """Raise unless its engine takes a new connection. One that shuts down serves old ones."""

    def silent(self) -> Mapping[str, str]:
        """The hosts that do not answer, each with the reason. Their replicas are as last seen."""

    def find(self, labels: Mapping[str, str], *, running: bool = False) -> list[str]:
        """Return the ids of the containers that carry all these labels."""

    def census(self) -> dict[str, tuple[int, float]]:
        """For each project here: its running containers, and when its oldest one was made."""

    def inspect(self, container: str) -> Replica | None: ...

    def watch(self, labels: Mapping[str, str], hint: Hint) -> Closeable:
        """Call `hint` when such a container may have changed. Hints can be lost or repeated."""

    def logs(
        self,
        replica: Replica,
        *,
        since: float = 0,
        until: float = 0,
        tail: int | None = None,
        follow: bool = False,
    ) -> Stream: ...

    def unfinished(self, replica: Replica, *, last_time: bool = False) -> list[str]:
        """The lines that it has begun and not ended, if we started this run for a log probe."""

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
    ) -> Completed:
        """Run a command. One that outlasts `timeout` is ended where the image allows that."""

    def attach(
        self, replica: Replica, command: Sequence[str], *, tty: bool, user: str = ""
    ) -> Attachment: ...

    def address(self, replica: Replica, port: int) -> Address | None:
        """Where the operator reaches a TCP port of the container, if anywhere."""

    def sockets(self, replica: Replica) -> list[Socket] | None:
        """The container's TCP table, if it can be read."""

    def image(self, reference: str) -> Image | None: ...


class Provider(Containers, Protocol):
    """Also makes and removes them. Every change is safe to repeat."""

    def arrange(
        self,
        spec: Spec,
        previous: Spec | None,
        replicas: Sequence[Replica],
        emit: Emit,
        *,
        preview: bool,
    ) -> Spec:
        """Give each slot a host. A placement that cannot work is a `ConfigError`."""

    def check_revision(self, spec: Spec) -> None:
        """Raise `ConfigError` if replicas of a stored revision cannot be made from here."""

    def record_hosts(self) -> None:
        """Store the hosts that `arrange` has used. It is called once a command is validated."""

    def release_hosts(self, emit: Emit) -> None:
        """After a deploy, let go of the hosts that are no longer listed and hold nothing."""

    def deliver(
        self, spec: Spec, services: Sequence[Service], emit: Emit, cancel: threading.Event
    ) -> None:
        """See that each resolved image is where its replicas run. Raises `ImageError`."""

    def obtain(
        self,
        spec: Spec,
        services: Sequence[Service],
        sourcing: Sourcing,
        emit: Emit,
        cancel: threading.Event,
    ) -> dict[str, Image]:
        """Pull or build each service's image. Raises `ImageError`."""

    def examine(self, spec: Spec | None) -> Iterator[Finding]:
        """Check what a deploy of the spec would need here, and change nothing."""

    def resources(self, project: str) -> list[Resource]: ...

    def missing(
        self, spec: Spec, services: Sequence[Service], warn: Callable[[str], None]
    ) -> list[Resource]:
        """List the networks and volumes to be made. A missing external one is a `ConfigError`."""

    def provide(self, spec: Spec, services: Sequence[Service], origin: Mapping[str, str]) -> None:
        """Make the networks and volumes that the services need, labelled with `origin`."""

    def foreign_volumes(self, project: str) -> list[Resource]:
        """List the volumes that Compose made for a project of this name."""

    def discard(self, resource: Resource) -> None: ...

    def create(self, launch: Launch) -> str:
        """Make a container with no restart policy, and return its id."""

    def start(self, spec: Spec, service: Service, replica: Replica, *, announced: bool) -> None:
        """Start it. Unless `announced`, the service's name does not lead to it yet."""

    def announce(self, spec: Spec, service: Service, replica: Replica) -> bool:
        """Make the service's name lead to a running replica; say whether its address changed."""

    def withdraw(self, replica: Replica) -> None:
        """Take the service's name from a running replica, unless that would cut its connections."""

    def stop(self, replica: Replica, grace: float) -> None: ...

    def kill(self, replica: Replica) -> None: ...

    def rename(self, replica: Replica, name: str) -> None: ...

    def remove(self, replica: Replica) -> None: ...

    def policy_of(self, service: Service) -> Policy: ...

    def set_policy(self, replica: Replica, policy: Policy) -> None: ...
