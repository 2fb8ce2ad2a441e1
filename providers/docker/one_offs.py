"""Runs one-off containers on Docker engines."""

from __future__ import annotations

from dataclasses import replace

from readyup.providers.docker.api.attached import AttachedContainer
from readyup.providers.docker.api.client import ConflictError
from readyup.providers.docker.domains.engines import HasEngines
from readyup.providers.docker.podman import containers as podman
from readyup.providers.docker.runtime import DockerRuntime
from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.one_offs import OneOff, OneOffListing
from readyup.supervisor.backend.runtime import Launch, Runtime
from readyup.supervisor.errors import ConfigError, GoneError, RefusedError, UnavailableError
from readyup.supervisor.model.labels import service_label
from readyup.supervisor.model.owner import origin_labels_in
from readyup.supervisor.model.proxies import LISTENERS_LABEL
from readyup.supervisor.model.replica import (
    ANY_ADDRESS,
    DIGEST_LABEL,
    NAME_LABEL,
    ONE_OFF_LABEL,
    PROJECT_LABEL,
    RUN_LABEL,
    SERVICE_LABEL,
    SERVICE_SUMMARY_LABEL,
    SLOT_LABEL,
    Replica,
    Resource,
)
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.model.system import Role
from readyup.supervisor.util.log import ignoring

# Only one container can have these, and a replica may have them now.
_EXCLUSIVE_KEYS = ("container_name", "hostname", "mac_address", "ports")
_EXCLUSIVE_NETWORK_KEYS = ("ipv4_address", "ipv6_address", "link_local_ips", "mac_address")


class DockerOneOffs:
    """Implements `OneOffs` for the local, SSH and EC2 backends."""

    def __init__(self, runtime: Runtime, context: Context) -> None:
        self._runtime, self._context = runtime, context
        self._labels = {PROJECT_LABEL: context.project, ONE_OFF_LABEL: "true"}
        # By id. A container that has exited does not change, so it is inspected only once.
        self._exited: dict[str, Replica] = {}

    def list(self) -> OneOffListing:
        found: dict[str, list[Replica]] = {}
        for host, engine in self._engines().items():
            with ignoring(UnavailableError):
                ids = engine.find(self._labels)
                inspected = (self._exited.get(it) or engine.inspect(it) for it in ids)
                found[host] = [*filter(None, inspected)]
        replicas = [replica for own in found.values() for replica in own]
        self._exited = {it.id: it for it in replicas if it.state == "exited"}
        return OneOffListing(replicas, found.keys())

    def _engines(self) -> dict[str, Containers]:
        if isinstance(self._runtime, HasEngines):
            return dict(self._runtime.engines())
        return {"local": self._runtime}

    def _engine_for(self, request: OneOff) -> Containers:
        host = request.spec.host_of(Slot(request.service.name, 1))
        if request.mode and host not in {*self._engines(), *self._runtime.unreachable_hosts()}:
            name = request.service.name
            raise ConfigError(
                f"{name} has no host yet, and `run` does not launch one; run `readyup deploy` "
                "first."
            )
        return self._engine_on(host)

    def _engine_on(self, host: str) -> Containers:
        if (engine := self._engines().get(host)) is None:
            raise UnavailableError(f"{host} does not respond")
        return engine

    def create(self, request: OneOff) -> Replica:
        spec, service, engine = request.spec, _as_one_off(request), self._engine_for(request)
        labels = {
            **request.labels,
            **self._labels,
            SERVICE_LABEL: service.name,
            SLOT_LABEL: "1",
            NAME_LABEL: request.name,
            DIGEST_LABEL: service.digest,
            SERVICE_SUMMARY_LABEL: service_label(service, self._context.masker),
        }
        owners = {it: self._first_replica(engine, it) for it in service.namespace_and_volume_owners}
        environment = {"READYUP_REPLICA": request.name} if service.uses_store else {}
        launch = Launch(spec, service, 1, request.name, labels, environment, owners, request.mode)
        if request.mode:
            return self._create_for_run(request, launch)
        self._restore_resources(request)
        with ignoring(ConflictError):
            self._runtime.create(launch)
        found = map(engine.inspect, engine.find({**self._labels, NAME_LABEL: request.name}))
        if (replica := next(filter(None, found), None)) is None:
            raise RefusedError(f"another container has the name {request.name}")
        return replica

    def _create_for_run(self, request: OneOff, launch: Launch) -> Replica:
        sources = request.service.config.get("volumes_from", ())
        is_borrowing = any(it.startswith("container:") for it in sources)
        if is_borrowing and request.mode and request.mode.auto_remove:
            raise ConfigError(
                f"{request.service.name} uses the volumes of another container, which the engine "
                "could delete with this one. Leave out --rm or --detach."
            )
        if request.lacks_resources:
            origin = origin_labels_in(request.labels)
            self._runtime.ensure_resources(request.spec, [request.service], origin)
        if replica := self._engine_for(request).inspect(self._runtime.create(launch)):
            return replica
        raise GoneError(f"{request.name} was removed before it started.")

    def _unlocked_engine(self, replica: Replica) -> DockerRuntime:
        """Return the engine of a container of `readyup run`, which is changed without the lock."""
        engine = self._engine_on(replica.host)
        if not isinstance(engine, DockerRuntime):
            raise ConfigError("This target's provider does not support `run`.")
        return engine

    def _restore_resources(self, request: OneOff) -> None:
        """Create what is missing. A prune removes networks and volumes that no container uses."""
        spec, services = request.spec, [request.service]
        missing = self._runtime.missing(spec, services, lambda text: None)
        for it in (it for it in missing if it.kind == "volume"):
            name = request.service.name
            self._context.warn(f"The volume {it.title} is gone, so {name} gets a new one.")
        if missing:
            self._runtime.ensure_resources(spec, services, origin_labels_in(request.labels))

    def _first_replica(self, engine: Containers, service: str) -> str:
        labels = {PROJECT_LABEL: self._context.project, SERVICE_LABEL: service, SLOT_LABEL: "1"}
        found = filter(None, map(engine.inspect, engine.find(labels)))
        if not (replicas := [it for it in found if it.role is not Role.ONE_OFF]):
            raise RefusedError(f"{service}, whose namespace or volumes it uses, has no container")
        return max(replicas, key=lambda it: (it.running, not it.draining)).id

    def start(self, request: OneOff, replica: Replica) -> None:
        if request.mode:
            engine, service = self._unlocked_engine(replica), _as_one_off(request)
            engine.start(request.spec, service, replica, announced=False, addresses=ANY_ADDRESS)
            return
        # The engine would run a container again that has exited since it was listed.
        latest = self._engine_for(request).inspect(replica.id)
        if latest and latest.state == "created":
            service = _as_one_off(request)
            self._runtime.start(
                request.spec, service, latest, announced=False, addresses=ANY_ADDRESS
            )

    def attach(self, request: OneOff, replica: Replica) -> AttachedContainer:
        api = self._unlocked_engine(replica).api
        try:
            command = AttachedContainer(api, replica.id, tty=replica.tty)
        except RefusedError as error:
            # Podman looks for the program at this point, and records no exit code.
            error.exit_code = podman.exit_code_of(error)
            raise
        try:
            self.start(request, replica)
        except RefusedError as error:
            command.abandon()
            # As in a shell, the engine gives 127 to a missing program and 126 to an unusable one.
            state = api.get(f"/containers/{replica.id}/json")["State"]
            error.exit_code = state["ExitCode"] if state["ExitCode"] in (126, 127) else 1
            raise
        return command

    def stop(self, replica: Replica) -> None:
        with ignoring(GoneError):
            self._runtime.stop(replica, replica.grace)

    def remove(self, replica: Replica) -> None:
        if RUN_LABEL not in replica.labels:
            self._runtime.remove(replica)
            return
        engine = self._unlocked_engine(replica)
        engine.remove(replica)
        # The engine would also delete the anonymous volumes that come from `volumes_from`.
        if any(it.is_anonymous for it in replica.writable):
            labels = [f"{PROJECT_LABEL}={self._context.project}", f"{NAME_LABEL}={replica.name}"]
            for volume in engine.api.get("/volumes", filters={"label": labels})["Volumes"] or ():
                engine.remove_resource(Resource("volume", volume["Name"]))


def _as_one_off(request: OneOff) -> Service:
    """Return the service as a job, without what would clash with its replicas."""
    service = request.service
    config = {key: it for key, it in service.config.items() if key not in _EXCLUSIVE_KEYS}
    if service.is_scheduled_job and not request.mode:
        # It has no replicas. Backup tools, for one, group their snapshots by the hostname.
        config = {key: it for key, it in service.config.items() if key != "container_name"}
    elif "networks" in config:
        config["networks"] = {
            name: {k: v for k, v in (options or {}).items() if k not in _EXCLUSIVE_NETWORK_KEYS}
            for name, options in config["networks"].items()
        }
    if service.is_scheduled_job and "hostname" in service.config:
        config["hostname"] = service.config["hostname"]
    config["labels"] = {k: v for k, v in config.get("labels", {}).items() if k != LISTENERS_LABEL}
    return replace(service, config=config, settings=service.settings.updated(job=True))
