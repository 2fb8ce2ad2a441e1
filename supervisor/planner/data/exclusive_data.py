"""Keeps a service's own program from running twice on its data: as a replica and as a one-off."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError
from readyup.supervisor.model.mounts import DataMount, mounted_by, slot_volumes
from readyup.supervisor.model.one_offs import is_exclusive
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.spec import Service
from readyup.supervisor.model.system import Role
from readyup.supervisor.planner.one_off_runs import Overrides
from readyup.supervisor.util.text import one_line

# What these run is decided by their options, as in `python -m pytest`.
_INTERPRETER = re.compile(r"(ba|da|a|z)?sh|(python|php|ruby|perl)[\d.]*|node|java|env|busybox")
# Servers that keep data. A file often gives them only options, and leaves their name to the image.
_SERVER = re.compile(
    r"postgres|postmaster|(mysqld|mariadbd)(_safe|-safe)?|mongod|sqlservr|etcd|influxd|cassandra"
    r"|(redis|valkey|keydb|rabbitmq|clickhouse|nats)-server|(elastic|open|meili)search|qdrant"
)
# What may come before a program's name in a line of shell.
_WRAPPERS = re.compile(r"\s*((exec|env|\w+=\S*|(gosu|su-exec) +\S+|\S*entrypoint\S*) +)*")
_ONLY_PRINTS = {"--help", "--version", "-V"}


def runs_own_program(service: Service, overrides: Overrides, replicas: Iterable[Replica]) -> bool:
    """Whether the overrides leave the service's program as it is, or only change its options.

    The service's `replicas` show the command of an image, which the file does not.
    """
    given = [*(overrides.entrypoint or ()), *overrides.command]
    if not given:
        return True
    if not _ONLY_PRINTS.isdisjoint(given):
        return False
    # The entrypoints of the official images put their server before a first word like this.
    if given[0].startswith("-"):
        return overrides.entrypoint is None
    if any(map(_SERVER.fullmatch, _programs_in(given))):
        return True
    return any(_is_same_program(own, given) for own in _own_commands(service, replicas))


def _programs_in(words: Sequence[str]) -> Iterator[str]:
    """Yield the name of the command's program or, for `sh -c`, of those in its script."""
    is_script = posixpath.basename(words[0]).endswith("sh") and words[1:2] in (["-c"], ["-ec"])
    for line in re.split(r"[;&|\n]", " ".join(words[2:])) if is_script else [" ".join(words)]:
        yield posixpath.basename(_WRAPPERS.sub("", line, count=1).partition(" ")[0])


def _own_commands(service: Service, replicas: Iterable[Replica]) -> Iterator[Sequence[str]]:
    if command := service.config.get("command"):
        yield command
        yield [*(service.config.get("entrypoint") or ()), *command]
        return
    # Where the entrypoint ends and the command begins is not known.
    for words in (it.command for it in replicas if it.service == service.name):
        yield from (words[start:] for start in range(len(words)) if words[start][:1] != "-")


def _is_same_program(own: Sequence[str], given: Sequence[str]) -> bool:
    own, given = ([posixpath.basename(it[0]), *it[1:]] for it in (own, given))
    if _INTERPRETER.fullmatch(own[0]):
        return len(own) > 1 and given[: len(own)] == own
    return _before_options(own) == _before_options(given)


def _before_options(words: Sequence[str]) -> list[str]:
    return list(takewhile(lambda word: not word.startswith("-"), words))


def guarded_mounts(project: str, service: Service, mounts: Iterable[DataMount]) -> list[DataMount]:
    """Return those of the mounts in which a one-off container would share the service's data.

    It has anonymous volumes of its own. A job's runs may overlap.
    """
    anonymous = slot_volumes(project, service, 1).values()
    own = (it for it in mounts if it.slot.service == service.name and it.source not in anonymous)
    return [] if service.is_job else [it for it in own if not it.source.endswith(".sock")]


def is_server(service: Service) -> bool:
    return bool(service.tcp_ports or service.image.ports or not service.unverified)


def find_writer(
    mounts: Sequence[DataMount], containers: Iterable[Replica], deployed: Sequence[DataMount]
) -> tuple[Replica, DataMount] | None:
    """Return a container that runs a service's program on one of its mounts, with that mount.

    `containers` are those that could. `deployed` has the mounts of those that do not show theirs.
    """
    for container in containers:
        is_replica = container.role is not Role.ONE_OFF and container.alive
        if is_replica or is_exclusive(container):
            recorded = (it for it in deployed if it.slot.service == container.service)
            written = {_storage(it) for it in [*mounted_by(container)] or recorded}
            if shared := [it for it in mounts if _storage(it) in written]:
                return container, shared[0]
    return None


def _storage(mount: DataMount) -> tuple[str, str]:
    # A container does not show which part of a volume it has mounted.
    return mount.host, mount._replace(subpath="").data


def refuse_replicas_beside(request: ResolvedRequest, one_offs: Iterable[Replica]) -> None:
    """Raise if a deploy would start a replica on data that a one-off container has to itself."""
    names = {it.name for it in request.services if it.replicas}
    for container in (it for it in one_offs if is_exclusive(it) and it.service in names):
        raise ConfigError(
            f"{one_line(container.name)}, from `readyup run`, runs the program of "
            f"{container.service} on its data, and a second one could corrupt the data. "
            f"{NOTHING_TOUCHED} Stop or remove that container first. `readyup down` removes it too."
        )
