"""Carries out one action of the planner on a runtime. It makes no decisions."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import assert_never

from readyup.supervisor.backend.runtime import Launch, Runtime
from readyup.supervisor.errors import GoneError, ReadyupError, RefusedError
from readyup.supervisor.model.labels import service_from_label, service_label
from readyup.supervisor.model.mounts import mounts_of
from readyup.supervisor.model.replica import (
    DIGEST_LABEL,
    NAME_LABEL,
    NO_RESTART,
    PLACEMENT_LABEL,
    PROJECT_LABEL,
    SERVICE_LABEL,
    SERVICE_SUMMARY_LABEL,
    SLOT_LABEL,
    Replica,
)
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Service, Slot
from readyup.supervisor.model.system import STATUS_KEY_VARIABLE
from readyup.supervisor.planner.actions import (
    AddAlias,
    Create,
    Delete,
    Drain,
    EngineAction,
    Remove,
    RemoveAlias,
    SetPolicy,
    SetRoutes,
    Start,
    Stop,
)
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.reconcile.draining import Drainer
from readyup.supervisor.reconcile.proxies import ProxyMonitor
from readyup.supervisor.reconcile.revisions import KnownRevisions
from readyup.supervisor.store.client import StoreClient, external_store_url
from readyup.supervisor.store.config import slot_prefix, status_key
from readyup.supervisor.tasks.dead_workers import forget_worker
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.masking import Masker


@dataclass
class Executor:
    """Turns an action into calls to the runtime and the store."""

    runtime: Runtime
    store: StoreClient
    masker: Masker
    # Saves the report of a replica that was found dead.
    save_report: Callable[[Revision, SlotState], None]
    # Called between a container's stop and its removal.
    flush: Callable[[Replica], None]
    warn: Callable[[str], None] = lambda text: None
    revisions: KnownRevisions = field(default_factory=KnownRevisions)
    # The labels that record which deploy created a container, a network or a volume.
    origin: Mapping[str, str] = field(default_factory=dict)
    # Whether each `Create` first recreates networks and volumes that are missing.
    recreates_resources: bool = False
    # Called when a proxy has been read.
    wake: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        self.proxies = ProxyMonitor(self.runtime, self.wake)
        self.drainer = Drainer(self.runtime, self.store)

    def execute(
        self, action: EngineAction, spec: Revision, same_slot_replicas: list[Replica]
    ) -> str:
        """Carry out the action, and return the id of the container that it changed, or "".

        `same_slot_replicas` are the containers in the action's slot.
        """
        match action:
            case Create():
                return self._create(action, spec)
            case Delete(resource=resource):
                self.runtime.remove_resource(resource)
                return ""
            case Start():
                self._start(spec, action, same_slot_replicas)
            case AddAlias(replica=replica):
                self._add_alias(spec, replica, same_slot_replicas)
            case RemoveAlias(replica=replica, grace=grace):
                with ignoring(GoneError):
                    if not self.runtime.remove_alias(replica):
                        self._stop_and_keep(replica, grace, blamed=False)
            case Stop(replica=replica, grace=grace, keeps_name=True):
                with ignoring(GoneError):
                    self._stop_without_restart(replica, grace)
            case Stop(replica=replica, grace=grace, blamed=blamed):
                self._stop_and_keep(replica, grace, blamed)
            case Drain(replica=replica):
                service = self.revisions.service_of(replica) or service_from_label(replica)
                # A store that was replaced has only the users of the newest revision.
                self._update_store_user(replica)
                with ignoring(GoneError):
                    self.drainer.drain(service, replica)
            case Remove(replica=replica, grace=grace, blamed=blamed, report=report):
                if report:
                    self.save_report(spec, report)
                self._remove(replica, grace, blamed)
            case SetPolicy(replica=replica, policy=policy):
                with ignoring(GoneError):
                    self.runtime.set_policy(replica, policy)
            case SetRoutes(replica=replica, routes=routes, addresses=addresses):
                self.proxies.set_routes(replica, routes, addresses)
            case _:
                assert_never(action)
        return action.replica.id

    def _create(self, action: Create, spec: Revision) -> str:
        if action.replaces:
            self.save_report(spec, action.replaces)
        service, slot = spec.services[action.slot.service], action.slot
        name = f"{spec.name}-{service.name}-{slot.number}-{secrets.token_hex(2)}"
        labels = {
            PROJECT_LABEL: spec.name,
            SERVICE_LABEL: service.name,
            SLOT_LABEL: str(slot.number),
            NAME_LABEL: name,
            DIGEST_LABEL: service.digest,
            SERVICE_SUMMARY_LABEL: service_label(service, self.masker),
            **self.origin,
        }
        if node := spec.placement_digest(slot):
            labels[PLACEMENT_LABEL] = node
        identity = {STATUS_KEY_VARIABLE: status_key(spec.name, slot, name), "READYUP_REPLICA": name}
        environment = identity if service.uses_store else {}
        if self.recreates_resources:
            self._warn_of_lost_volumes(spec, service, slot)
            self.runtime.ensure_resources(spec, [service], self.origin)
        launch = Launch(
            spec, service, slot.number, name, labels, environment, action.owner_containers
        )
        return self.runtime.create(launch)

    def _warn_of_lost_volumes(self, spec: Revision, service: Service, slot: Slot) -> None:
        if not service.writable_mounts or service.scaling:
            return
        own = {it.resource for it in mounts_of(spec, service) if it.slot == slot}
        for it in self.runtime.missing(spec, [service], lambda text: None):
            if it.name in own and it.host == spec.host_of(slot):
                self.warn(f"The volume {it.title} is gone, so {service.name} gets a new one.")

    def _start(self, spec: Revision, action: Start, same_slot_replicas: list[Replica]) -> None:
        replica = action.replica
        service = spec.services[replica.service]
        self._stop_without_restart(replica, replica.grace)
        self.drainer.resume(replica)
        if STATUS_KEY_VARIABLE in replica.environment:
            self._clear_status(spec, replica, same_slot_replicas)
        name = service.config.get("container_name")
        if name and replica.container_name != name:
            self.runtime.rename(replica, name)
        was_reconnected = self.runtime.start(
            spec, service, replica, announced=action.announced, addresses=action.addresses
        )
        if was_reconnected and (running := self._with_stale_sockets(replica)):
            self.runtime.stop(running, running.grace)
            self.runtime.start(
                spec, service, running, announced=action.announced, addresses=action.addresses
            )
        for hook in service.config.get("post_start", []):
            self._run_hook(replica, "post_start", hook, spec.timeout_for(service))

    def _with_stale_sockets(self, replica: Replica) -> Replica | None:
        """Return the running replica if it has sockets on an address that it no longer has."""
        running = self.runtime.inspect(replica.id)
        if running is None or not running.running:
            return None
        own = (it for it in self.runtime.sockets(running) or () if not (it.loopback or it.wildcard))
        addresses = {it.address for it in own if ":" not in it.address}
        return running if addresses - set(running.endpoints.values()) else None

    def _clear_status(
        self, spec: Revision, replica: Replica, same_slot_replicas: list[Replica]
    ) -> None:
        """Delete the status keys of the replica and of the stopped containers in its slot.

        Raises unless the store confirms the deletion.
        """
        if not spec.settings.store.url:
            self.store.update_user(
                spec.name, replica.service, self.revisions.rights[replica.service]
            )
        running = [r for r in same_slot_replicas if r.running and r.id != replica.id]
        keep = [r.environment.get(STATUS_KEY_VARIABLE, "") for r in running]
        self.store.purge(slot_prefix(spec.name, replica.place), external_store_url(replica), keep)

    def _add_alias(
        self, spec: Revision, replica: Replica, same_slot_replicas: list[Replica]
    ) -> None:
        sockets = self.runtime.sockets(replica)
        if not self.runtime.add_alias(spec, spec.services[replica.service], replica):
            return
        served = {s.port for s in sockets or () if s.listening}
        own = [s for s in sockets or () if not s.loopback and not s.wildcard]
        if sockets is None or any(s.listening or s.port not in served for s in own):
            # Its IP address changed, so its open connections would hang. A restart makes it open
            # new ones.
            self._start(spec, Start(replica), same_slot_replicas)

    def _stop_and_keep(self, replica: Replica, grace: float, blamed: bool) -> None:
        """Stop a container without removing it, and free its `container_name`."""
        with ignoring(GoneError):
            self._stop_without_restart(replica, grace, blamed)
            if replica.holds_name:
                self.runtime.rename(replica, replica.name)

    def _remove(self, replica: Replica, grace: float, blamed: bool) -> None:
        with ignoring(GoneError):
            if replica.alive:
                self._stop(replica, grace, blamed)
            self.flush(replica)
        forget_worker(self.store, replica)
        if STATUS_KEY_VARIABLE in replica.environment:
            with ignoring(ReadyupError):
                self.store.forget(replica)
                if replica.draining:
                    # Revokes the permissions that only this replica's revision had.
                    self._update_store_user(replica)
        self.runtime.remove(replica)

    def _update_store_user(self, replica: Replica) -> None:
        """Give the service's store user the permissions of all known revisions."""
        if STATUS_KEY_VARIABLE in replica.environment and not external_store_url(replica):
            project, service = replica.labels[PROJECT_LABEL], replica.service
            with ignoring(ReadyupError):
                self.store.update_user(project, service, self.revisions.rights[service])

    def _stop_without_restart(self, replica: Replica, grace: float, blamed: bool = False) -> None:
        """Stop a container, so that neither its restart policy nor a reboot starts it again."""
        if replica.policy != NO_RESTART:
            self.runtime.set_policy(replica, NO_RESTART)
        if replica.alive:
            self._stop(replica, grace, blamed)

    def _stop(self, replica: Replica, grace: float, blamed: bool) -> None:
        service = self.revisions.service_of(replica)
        if service and replica.state == "running":
            for hook in service.config.get("pre_stop", []):
                with ignoring(RefusedError):
                    self._run_hook(replica, "pre_stop", hook, max(grace, 1))
        with self.drainer.stopping(replica, grace, blamed=blamed):
            self.runtime.stop(replica, grace)

    def _run_hook(self, replica: Replica, kind: str, hook: Json, timeout: float) -> None:
        result = self.runtime.exec(
            replica,
            hook["command"],
            timeout=timeout,
            user=hook.get("user", ""),
            directory=hook.get("working_dir", ""),
            environment={k: v for k, v in (hook.get("environment") or {}).items() if v is not None},
            privileged=bool(hook.get("privileged")),
        )
        if result.exit_code != 0:
            how = (
                "did not finish in time"
                if result.exit_code is None
                else f"exited with code {result.exit_code}"
            )
            raise RefusedError(f"its {kind} hook {how}: {result.output.strip()}".removesuffix(": "))
