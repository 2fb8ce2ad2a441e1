"""Plain values that describe a generated project. A project is a dict of its services by name."""

from dataclasses import dataclass

STARTED = "service_started"
HEALTHY = "service_healthy"
COMPLETED = "service_completed_successfully"

CALLS = ("request", "connect", "resolve", "cache", "lock")
"""The ways in which a server uses another. `program.py` describes them."""


@dataclass(frozen=True)
class Link:
    """How a service uses another, and what its `depends_on` says about that one."""

    service: str
    call: str | None = None
    condition: str | None = None
    """None if there is no `depends_on`."""
    required: bool = True
    restart: bool = False
    by_container_name: bool = False
    schema: int | None = None
    """For a link to a job, the migration without which the server exits."""


@dataclass(frozen=True)
class Server:
    """A service that keeps running, and answers with its name and version."""

    name: str
    version: int = 1
    links: tuple[Link, ...] = ()
    restart: str | None = None
    check: str | None = None
    """The host that its health check calls: `localhost`, or the service's own name."""
    exposes_port: bool = False
    is_slow: bool = False
    replicas: int = 1
    locks_file: bool = False
    has_volume: bool = False
    """Whether the migrations that it was sent outlast its container."""
    reads: tuple[str, ...] = ()
    """The jobs whose volumes it mounts."""


@dataclass(frozen=True)
class Job:
    """A service that applies the migrations from 1 to `version`, and exits. It can be run again."""

    name: str
    version: int = 1
    links: tuple[Link, ...] = ()
    """The server that it sends them to. With no link, it writes them to a volume of its own."""
    restart: str | None = None
    from_mount: bool = False
    """Whether they come from a read-only bind mount, and not from the environment."""


@dataclass(frozen=True)
class Broken:
    """A service that never works. Another depends on it with `required: false`."""

    name: str
    keeps_running: bool
    has_check: bool
    links: tuple[Link, ...] = ()


@dataclass(frozen=True)
class Case:
    """A project, and the same project after an update of the given kind."""

    kind: str
    before: dict
    after: dict


def of_type(kind, services):
    return [service for service in services.values() if isinstance(service, kind)]


def exits_until_served(service):
    """Whether the service needs a server at its start, and nothing makes it wait for that one."""
    return any(
        link.call in ("connect", "lock") and link.condition != HEALTHY for link in service.links
    )


def migration(job, number):
    return f"{job}-{number:03}"


def migrations(job):
    return [migration(job.name, number) for number in range(1, job.version + 1)]
