"""Refuses a `readyup run` that would start a second database on the data of the first."""

from __future__ import annotations

from dataclasses import dataclass

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError
from readyup.supervisor.model.mounts import DataMount
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.operations.one_offs.run_spec import Snapshot
from readyup.supervisor.planner.data import exclusive_data
from readyup.supervisor.planner.one_off_runs import Overrides
from readyup.supervisor.state import lock
from readyup.supervisor.util.text import one_line

_COMPOSE_PROJECT_LABEL = "com.docker.compose.project"


@dataclass(frozen=True)
class DataGuard:
    """Checks one run of a service against whatever else may write to the service's data."""

    backend: Backend
    context: Context
    service: str
    overrides: Overrides
    # None if the run is made from the deployed revision.
    file: Spec | None

    def is_exclusive(self, spec: Revision, seen: Snapshot) -> bool:
        """Whether nothing may run the service's program on its data until this run has ended."""
        # The folder of a service that serves nothing is usually its source code.
        is_server = exclusive_data.is_server(spec.services[self.service])
        return any(is_server or "/" not in it.source for it in self._own_data(spec, seen))

    def refuse_second_writer(self, spec: Revision, seen: Snapshot) -> None:
        if not (mounts := self._own_data(spec, seen)):
            return
        if problem := self._find_conflict(spec, seen, mounts):
            raise ConfigError(
                f"{problem}, and a second {self.service} could corrupt that data. "
                f"{NOTHING_TOUCHED} Use `readyup exec {self.service} -- COMMAND`, or give `run` "
                "another command, such as a client."
            )

    def _own_data(self, spec: Revision, seen: Snapshot) -> list[DataMount]:
        """Return the mounts on which the container would run the service's own program."""
        service = spec.services[self.service]
        if not exclusive_data.runs_own_program(service, self.overrides, seen.replicas):
            return []
        mounts = self.backend.resources.data_mounts(spec)
        return exclusive_data.guarded_mounts(spec.name, service, mounts)

    def _find_conflict(self, spec: Revision, seen: Snapshot, mounts: list[DataMount]) -> str:
        name = self.service
        deployed = self.backend.resources.data_mounts(seen.deployed) if seen.deployed else []
        is_deployed = any(it.slot.service == name for it in deployed)
        # A service that has left the file may be this one under its earlier name.
        others = {*self.file.services, *self.file.spared} if self.file else {*spec.services}
        containers = [it for it in seen.containers if it.service not in others - {name}]
        containers += self._compose_containers()
        recorded = deployed if is_deployed else [*deployed, *mounts]
        if found := exclusive_data.find_writer(mounts, containers, recorded):
            return f"{one_line(found[0].name)} is running on {found[1].resource}"
        if is_deployed and self._is_healed(seen):
            return f"{name} is deployed on {mounts[0].resource}, and may restart at any time"
        return ""

    def _compose_containers(self) -> list[Replica]:
        containers = self.context.containers
        ids = containers.find({_COMPOSE_PROJECT_LABEL: self.context.project}, running=True)
        return [it for it in map(containers.inspect, ids) if it and not it.digest]

    def _is_healed(self, seen: Snapshot) -> bool:
        if self.backend.is_self_healing or seen.state.daemon is not None:
            return True
        return self.context.ledger.storage.lock(lock.DAEMON).holder() is not None
