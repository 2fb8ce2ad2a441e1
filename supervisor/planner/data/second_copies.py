"""Finds a second copy of a server on one volume, which corrupts a database.

Two containers are copies if they run the same program on the same writable storage, at the same
path. What the file itself asks for is left out.
"""

from __future__ import annotations

import itertools
import posixpath
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from readyup.supervisor.model import compose_labels
from readyup.supervisor.model.listing import ListedContainer
from readyup.supervisor.model.replica import (
    ONE_OFF_LABEL,
    PROJECT_LABEL,
    SERVICE_LABEL,
    SLOT_LABEL,
    Replica,
)
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service
from readyup.supervisor.model.system import is_system
from readyup.supervisor.util.text import one_line

# Servers that need their data to themselves, whatever their options are.
_DATABASES = frozenset(
    [
        "etcd",
        "influxd",
        "mariadbd",
        "mongod",
        "mysqld",
        "postgres",
        "rabbitmq-server",
        "redis-server",
        "valkey-server",
    ]
)
# The official images' entrypoints run their server if the command has only options.
_IMAGE_DEFAULT = "the image's server"


class SecondCopy(NamedTuple):
    """A container of the project, another that runs the same server, and the storage of both."""

    source: str
    first: ListedContainer
    second: ListedContainer

    @property
    def message(self) -> str:
        return (
            f"{self.first.title} and {self.second.title} run the same program on {self._storage}, "
            "which can corrupt its data. Stop one of them."
        )

    @property
    def refusal(self) -> str:
        """Why the first container does not start."""
        return (
            f"{self.second.title} runs the same program on {self._storage}, and a second one "
            "could corrupt its data. Stop that container first."
        )

    @property
    def _storage(self) -> str:
        kind = "folder" if self.source.startswith("/") else "volume"
        return f"the {kind} {one_line(self.source)}"


def storage_to_check(spec: Revision, replicas: Iterable[Replica]) -> list[str]:
    """Return the volumes that the project writes to, and the folders of its databases."""
    own = (it for it in replicas if not is_system(it.service))
    sources = {
        mount.source
        for replica in own
        for mount in replica.writable
        if not mount.source.startswith("/") or _database_in(replica.command)
    }
    # Compose may have replaced the replicas.
    mounts = (
        it for s in spec.services.values() if not is_system(s.name) for it in s.writable_mounts
    )
    keys = (it.get("source") for it in mounts if it["type"] == "volume")
    return sorted(sources | {spec.model["volumes"][key]["name"] for key in keys if key})


def second_copies(spec: Revision, containers: Sequence[ListedContainer]) -> list[SecondCopy]:
    """Return each running container that is a second copy of one of the project's, once."""
    running = sorted((it for it in containers if it.alive), key=lambda it: (it.created, it.name))
    own = [it for it in running if _service_of(spec, it)]
    found: dict[str, SecondCopy] = {}
    for first, second in itertools.product(own, running):
        is_new = first is not second and not {first.id, second.id} & found.keys()
        source = is_new and common_storage(first, second)
        if source and not _is_intended(spec, first, second, source):
            found[second.id] = SecondCopy(source, first, second)
    return list(found.values())


def database_storage(service: Service, replica: Replica) -> list[str]:
    """Return the volumes and folders of a replica that is a database, and needs them to itself."""
    if service.is_job or service.shares_mounts or is_system(service.name):
        return []
    return sorted({it.source for it in replica.writable}) if _database_in(replica.command) else []


def copy_beside(replica: Replica, containers: Sequence[ListedContainer]) -> SecondCopy | None:
    """Return a running container that is no replica of the project, and runs this one's server."""
    own = next((it for it in containers if it.id == replica.id), None)
    project = replica.labels.get(PROJECT_LABEL)
    for it in containers:
        is_replica = it.labels.get(PROJECT_LABEL) == project and ONE_OFF_LABEL not in it.labels
        if own and it.alive and not is_replica and (source := common_storage(own, it)):
            return SecondCopy(source, own, it)
    return None


def common_storage(first: ListedContainer, second: ListedContainer) -> str:
    """Return the storage on which both run the same server, or "" if there is none."""
    shared = sorted({*first.writable} & {*second.writable}) if first.host == second.host else []
    if not shared:
        return ""
    one, other = first.command.split(), second.command.split()
    servers = {_database_in(one), _database_in(other)}
    if "" not in servers:
        is_same = len(servers - {_IMAGE_DEFAULT}) <= 1
    else:
        # A folder that another program writes to is usually its source code.
        shared = [it for it in shared if not it.source.startswith("/")]
        is_same = one == other
    return shared[0].source if shared and is_same else ""


def _database_in(command: Sequence[str]) -> str:
    """Return the database server that a command runs, directly or through an entrypoint."""
    if len(command) > 1 and command[0].endswith("entrypoint.sh") and command[1].startswith("-"):
        return _IMAGE_DEFAULT
    words = itertools.takewhile(lambda it: not it.startswith("-"), command)
    programs = map(posixpath.basename, itertools.islice(words, 2))
    return next((it for it in programs if it in _DATABASES), "")


def _service_of(spec: Revision, container: ListedContainer) -> Service | None:
    """Return the service of a replica, whether readyup or Compose created it."""
    labels = container.labels
    if labels.get(PROJECT_LABEL) == spec.name and ONE_OFF_LABEL not in labels:
        return spec.services.get(labels.get(SERVICE_LABEL, ""))
    if container.is_compose_replica and labels.get(compose_labels.PROJECT) == spec.name:
        return spec.services.get(container.compose_service)
    return None


def _is_intended(
    spec: Revision, first: ListedContainer, second: ListedContainer, source: str
) -> bool:
    """Whether the file lets the second container share the storage of the first."""
    service, other = _service_of(spec, first), _service_of(spec, second)
    if service is None or service.is_job or service.shares_mounts:
        return True
    if other and other.name != service.name:
        return True
    slots = [it.labels.get(SLOT_LABEL) for it in (first, second)]
    if other and all(slots) and slots[0] != slots[1]:
        return True
    if _database_in(first.command.split()):
        return False
    # Other projects are expected on an external volume.
    projects = second.labels.get(PROJECT_LABEL), second.labels.get(compose_labels.PROJECT)
    return service.replicas > 1 or (source in spec.external_volumes and spec.name not in projects)


def hidden_from_compose(spec: Revision, replicas: Iterable[Replica]) -> list[str]:
    """Return the databases that Compose would start again, since a replica lacks its labels."""
    old = (it for it in replicas if it.alive and compose_labels.ONE_OFF not in it.labels)
    known = (it for it in old if it.service in spec.services)
    return sorted({it.service for it in known if database_storage(spec.services[it.service], it)})
