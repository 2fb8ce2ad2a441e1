"""Measures what a project's running containers use. It takes no lock and changes nothing."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict, dataclass

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.usage import Usage
from readyup.supervisor.errors import ConfigError, LedgerError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.model.system import Role
from readyup.supervisor.operations.checks.service_names import require_services
from readyup.supervisor.operations.one_offs.run_spec import project_containers
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import one_line


@dataclass(frozen=True)
class ContainerStats:
    """One running container, and what it uses."""

    name: str
    service: str
    host: str
    container: str
    one_off: bool
    # None if the platform has not measured it yet.
    usage: Usage | None


@dataclass(frozen=True)
class Stats:
    """One measurement of a project."""

    project: str
    containers: list[ContainerStats]
    notes: list[str]

    def to_json(self) -> Json:
        return asdict(self)


def stats(backend: Backend, context: Context, services: Collection[str]) -> Stats:
    if backend.usage is None:
        raise ConfigError("This target's provider does not support `stats`.")
    found = project_containers(context)
    known = {it.service for it in found}
    if not known.issuperset(services):
        with ignoring(LedgerError):
            spec = context.ledger.current(context.ledger.load())
            known.update(spec.services if spec else ())
        require_services(context.project, services, known)
    chosen = [it for it in found if it.running and (it.service in services or not services)]
    chosen.sort(key=lambda it: (it.service, it.role is Role.ONE_OFF, it.slot, it.name))
    usage = backend.usage(chosen) if chosen else {}
    rows = [
        ContainerStats(
            it.name, it.service, it.host, it.id, it.role is Role.ONE_OFF, usage.get(it.id)
        )
        for it in chosen
    ]
    notes = [f"{one_line(it)}." for it in context.containers.unreachable_hosts().values()]
    return Stats(context.project, rows, notes)
