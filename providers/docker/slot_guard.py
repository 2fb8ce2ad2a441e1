"""Keeps readyup and Docker Compose from running two servers on one slot's data.

`docker compose start` and `restart` start every container that has a service's labels, and labels
cannot change. So while a slot with data has several containers, all but one are held.
"""

from __future__ import annotations

from readyup.providers.docker.addresses import change_connection
from readyup.providers.docker.containers import DockerContainers
from readyup.supervisor.backend.runtime import Launch
from readyup.supervisor.errors import RefusedError
from readyup.supervisor.model import compose_labels
from readyup.supervisor.model.listing import ListedContainer
from readyup.supervisor.model.one_offs import EXCLUSIVE
from readyup.supervisor.model.replica import HOLD_NETWORK, ONE_OFF_LABEL, RUN_LABEL, Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service
from readyup.supervisor.model.system import Role, is_system
from readyup.supervisor.planner.data.compose_conflicts import describe, in_slot, start_conflicts
from readyup.supervisor.planner.data.second_copies import copy_beside, database_storage
from readyup.supervisor.util.log import ignoring


class SlotGuard:
    """The checks around the creation and the start of a replica that has writable mounts."""

    def __init__(self, engine: DockerContainers) -> None:
        self._engine = engine

    def check_create(self, launch: Launch) -> bool:
        """Raise if Compose has the service. Return whether the new container must be held."""
        service = launch.service
        if not service.writable_mounts or is_system(service.name) or ONE_OFF_LABEL in launch.labels:
            return False
        containers = self._containers_of(launch.spec, service)
        if found := start_conflicts(None, containers):
            raise RefusedError(describe(found))
        is_joined = service.config.get("network_mode", "").startswith(("service:", "container:"))
        return not (service.shares_mounts or is_joined) and bool(in_slot(launch.slot, containers))

    def before_start(self, spec: Revision, service: Service, replica: Replica) -> None:
        """Raise if another has the data. Otherwise make this the slot's one that can start."""
        if not (replica.writable and replica.digest) or replica.role is not Role.REPLICA:
            return
        containers = self._containers_of(spec, service)
        own = next((it for it in containers if it.id == replica.id), None)
        found = start_conflicts(own, containers)
        if why := describe(found) if found else self._second_copy(service, replica, containers):
            if own and own.has_networks:
                self.hold(own.id)
            raise RefusedError(why.rstrip("."))
        for other in () if service.shares_mounts else in_slot(replica.slot, containers):
            if other is not own and other.has_networks and not (other.alive or other.is_held):
                self.hold(other.id)
        if own and own.is_held:
            self.release(own.id)

    def _second_copy(self, service: Service, replica: Replica, own: list[ListedContainer]) -> str:
        """Say why a start would run a program twice. `own` has the containers of the service."""
        containers = [
            it for it in own if it.id == replica.id or it.labels.get(RUN_LABEL) == EXCLUSIVE
        ]
        if sources := database_storage(service, replica):
            containers = self._engine.list_containers({}, using=sources)
        copy = copy_beside(replica, containers)
        return copy.refusal if copy else ""

    def hold(self, container: str) -> None:
        """Make a stopped container fail to start, by adding a network that does not exist.

        It must have networks of its own: the engine keeps no list of them for any other container.
        """
        # Without the hold, a deploy is as safe as long as nobody starts the container by hand.
        with ignoring(RefusedError):
            change_connection(self._engine.api, "connect", container, HOLD_NETWORK)

    def release(self, container: str) -> None:
        change_connection(self._engine.api, "disconnect", container, HOLD_NETWORK)

    def _containers_of(self, spec: Revision, service: Service) -> list[ListedContainer]:
        labels = {compose_labels.PROJECT: spec.name, compose_labels.SERVICE: service.name}
        return self._engine.list_containers(labels)
