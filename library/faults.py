"""Pauses a service or cuts it off the network, and undoes that."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping
from types import TracebackType

from readyup.lookup import read_revision_and_replicas
from readyup.project import Project
from readyup.providers.docker import faults
from readyup.providers.docker.api.client import Api
from readyup.providers.docker.domains.engines import HasEngines
from readyup.providers.docker.translate.request import endpoints_of
from readyup.supervisor.errors import ConfigError, GoneError, ReadyupError, UnavailableError
from readyup.supervisor.model.replica import AddressRequest, Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.system import is_system, with_system_dependencies
from readyup.supervisor.operations.checks.service_names import require_services
from readyup.supervisor.operations.status import read_ledger
from readyup.supervisor.planner.goal import dependents_to_restart
from readyup.supervisor.util.log import ignoring

_DEFAULT_BRIDGE = ("bridge", "default")


class Fault:
    """A pause or a network cut that is in effect. Leaving its `with` block undoes it."""

    def __init__(self, undo: Callable[[], None]) -> None:
        self._undo = undo

    def __enter__(self) -> None:
        return None

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._undo()


class Faults:
    """The pauses and network cuts of one `App`.

    `pause` and `disconnect` return the ids of the containers that they have changed. Given those as
    `only`, their opposites leave all others alone.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        # By container id and by network, the IP address that it had before it was disconnected.
        self._addresses: dict[str, Mapping[str, str]] = {}

    def pause(self, project: Project, service: str, slot: int | None) -> list[str]:
        with self._lock:
            _, replicas = _select(project, "pause", service, slot, must_run=True)
            running = [it for it in replicas if it.state == "running"]
            for replica in running:
                faults.set_paused(_api_of(project, replica), replica.id, paused=True)
            return [it.id for it in running]

    def unpause(
        self, project: Project, service: str, slot: int | None, only: Collection[str] | None = None
    ) -> None:
        with self._lock:
            for replica in _select(project, "unpause", service, slot)[1]:
                if replica.state == "paused" and (only is None or replica.id in only):
                    with ignoring(GoneError):
                        faults.set_paused(_api_of(project, replica), replica.id, paused=False)

    def disconnect(self, project: Project, service: str, slot: int | None) -> list[str]:
        with self._lock:
            spec, replicas = _select(project, "disconnect", service, slot, must_run=True)
            _require_own_network(spec, service)
            changed = []
            for replica in (it for it in replicas if it.running):
                api = _api_of(project, replica)
                if addresses := faults.addresses_of(api, replica.id):
                    self._addresses[replica.id] = addresses
                    faults.disconnect(api, replica.id, addresses)
                    changed.append(replica.id)
            return changed

    def reconnect(
        self, project: Project, service: str, slot: int | None, only: Collection[str] | None = None
    ) -> None:
        with self._lock:
            spec, replicas = _select(project, "reconnect", service, slot)
            _require_own_network(spec, service)
            for replica in replicas:
                is_off = not replica.announced or (replica.running and not replica.endpoints)
                is_ours = replica.id in (self._addresses if only is None else only)
                if spec.wants(replica) and (is_ours or (is_off and only is None)):
                    self._connect(project, spec, replica)

    def reconnect_for_start(self, project: Project, services: Collection[str]) -> None:
        """Reconnect the replicas that are about to start, which would otherwise be replaced."""
        with self._lock:
            if self._addresses:
                spec, replicas = read_revision_and_replicas(project)
                require_services(project.name, services, spec.services)
                started = {*services, *dependents_to_restart(spec, services)}
                for it in replicas:
                    if it.service in started and it.id in self._addresses and spec.wants(it):
                        self._connect(project, spec, it)

    def end(self, project: Project, services: Collection[str] = ()) -> None:
        """End every pause and cut of these services and their dependencies, or with none of all.

        A start or a deploy would take such a replica for a failed one, and replace it.
        """
        if not isinstance(project.backend.containers, HasEngines):
            return
        with self._lock:
            spec, replicas = read_revision_and_replicas(project)
            if not spec.services.keys() >= {*services}:
                return
            names = with_system_dependencies(
                spec, spec.with_dependencies(services or spec.services)
            )
            for it in (it for it in replicas if it.service in names and spec.wants(it)):
                if it.state == "paused":
                    faults.set_paused(_api_of(project, it), it.id, paused=False)
                is_cut = it.alive and not it.endpoints and _has_own_network(spec, it.service)
                if it.id in self._addresses or (is_cut and not is_system(it.service)):
                    self._connect(project, spec, it)

    def _connect(self, project: Project, spec: Revision, replica: Replica) -> None:
        api, service = _api_of(project, replica), spec.services[replica.service]
        before = self._addresses.get(replica.id)
        if before is None:
            # Another process has disconnected it, if any has.
            before = read_ledger(project.context)[0].addresses.get(replica.place, {})
        wanted = endpoints_of(
            spec, service, replica.slot, api.version, announced=True, name=replica.name
        )
        # These are the default bridge, and the networks that something else has added.
        bridge = ["bridge"] if service.config.get("network_mode") in _DEFAULT_BRIDGE else []
        others = self._addresses.get(replica.id) or bridge
        wanted |= {name: {} for name in others if name not in wanted}
        faults.connect(api, replica.id, wanted, AddressRequest(before))
        self._addresses.pop(replica.id, None)
        latest = project.backend.containers.inspect(replica.id)
        now = latest.endpoints if latest and not replica.endpoints else {}
        if any(now.get(name, address) != address for name, address in before.items()):
            project.context.warn(f"{replica.name} could not get its earlier IP address back.")


def _select(
    project: Project, verb: str, service: str, slot: int | None, *, must_run: bool = False
) -> tuple[Revision, list[Replica]]:
    if not isinstance(containers := project.backend.containers, HasEngines):
        provider = project.target.settings["provider"] if project.target else "such"
        raise ConfigError(
            f"`{verb}` needs a Docker engine, so it does not work on {provider} targets."
        )
    spec, replicas = read_revision_and_replicas(project)
    require_services(project.name, [service], spec.services)
    unreachable = containers.unreachable_hosts()
    for it in spec.services[service].slots:
        if slot in (None, it.number) and (why := unreachable.get(spec.host_of(it))):
            raise UnavailableError(f"Cannot {verb} {service}: {why}")
    chosen = [it for it in replicas if it.service == service and slot in (None, it.slot)]
    if must_run and not any(it.running for it in chosen):
        where = "" if slot is None else f" in slot {slot}"
        raise ReadyupError(f"{service} has no running replica{where}; see `readyup status`.")
    return spec, chosen


def _has_own_network(spec: Revision, service: str) -> bool:
    return (spec.services[service].config.get("network_mode") or "default") in _DEFAULT_BRIDGE


def _require_own_network(spec: Revision, service: str) -> None:
    if not _has_own_network(spec, service):
        mode = spec.services[service].config["network_mode"]
        raise ConfigError(f"{service} has no network of its own: its network_mode is {mode}.")
    if is_system(service):
        raise ConfigError(
            f"{service} is a system service of readyup, and cannot be disconnected. Pause it, or "
            "disconnect its clients."
        )


def _api_of(project: Project, replica: Replica) -> Api:
    containers = project.backend.containers
    engines = containers.engines() if isinstance(containers, HasEngines) else {}
    if replica.host not in engines:
        raise UnavailableError(f"{replica.host}, the host of {replica.name}, does not respond.")
    return engines[replica.host].api
