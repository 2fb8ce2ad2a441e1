"""Carries out one action. It decides nothing."""

from __future__ import annotations

import secrets
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import assert_never

from readyup.supervisor.backend.containers import Launch, Provider
from readyup.supervisor.errors import GoneError, ReadyupError, RefusedError
from readyup.supervisor.model.labels import outline, outlined
from readyup.supervisor.model.replica import (
    BERTH_LABEL,
    DIGEST_LABEL,
    NAME_LABEL,
    NO_RESTART,
    OUTLINE_LABEL,
    PROJECT_LABEL,
    SERVICE_LABEL,
    SLOT_LABEL,
    Replica,
)
from readyup.supervisor.model.spec import Json, Service, Slot, Spec
from readyup.supervisor.planner.actions import (
    Action,
    Announce,
    Create,
    Drain,
    Remove,
    SetPolicy,
    Start,
    Stop,
)
from readyup.supervisor.planner.condition import Position
from readyup.supervisor.planner.data_warnings import uses_of
from readyup.supervisor.reconcile.draining import Parting
from readyup.supervisor.store import config as store
from readyup.supervisor.store.client import KEY_VARIABLE, StoreClient, outside_url_of
from readyup.supervisor.util.masking import Masker


@dataclass
class Executor:
    provider: Provider
    store: StoreClient
    masker: Masker
    # Saves the report of a replica that was found dead.
    bury: Callable[[Spec, Position], None]
    # Called between a container's stop and its removal.
    flush: Callable[[Replica], None]
    warn: Callable[[str], None] = lambda text: None
    # The labels that say which deploy makes a container, a network or a volume.
    origin: Mapping[str, str] = field(default_factory=dict)
    # The services of every revision in play, by name and digest, for their hooks.
    known: dict[tuple[str, str], Service] = field(default_factory=dict)
    # Whether each create first remakes networks and volumes that have gone missing.
    providing: bool = False
    # What each service may do with tasks, in any revision in play.
    rights: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def __post_init__(self) -> None:
        self.parting = Parting(self.provider, self.store)

    def learn(self, spec: Spec) -> None:
        self.known |= {(s.name, s.digest): s for s in spec.services.values()}
        for service in spec.services.values():
            self.rights[service.name] |= store.task_rights(spec, service)

    def forget(self) -> None:
        self.known.clear()
        self.rights.clear()

    def restrict(self, spec: Spec) -> None:
        """Take back the rights that only the other revision of a deploy had."""
        for service in () if store.outside_url(spec) else spec.services.values():
            rights = store.task_rights(spec, service)
            if service.uses_store and rights != self.rights[service.name]:
                with suppress(ReadyupError):
                    self.store.admit(spec.name, service.name, rights)

    def execute(self, action: Action, spec: Spec, neighbours: list[Replica]) -> str:
        """Return the id of the container that the action touched. `neighbours` share its slot."""
        match action:
            case Create():
                return self._create(action, spec)
            case Start(replica=replica, announced=announced):
                self._start(spec, replica, neighbours, announced=announced)
            case Announce(replica=replica):
                self._announce(spec, replica, neighbours)
            case Stop(replica=replica, grace=grace, blamed=blamed):
                self._retire(replica, grace, blamed)
            case Drain(replica=replica):
                service = self.known.get((replica.service, replica.digest)) or outlined(replica)
                # A store that was replaced knows only the users of the newest revision.
                self._readmit(replica)
                with suppress(GoneError):
                    self.parting.drain(service, replica)
            case Remove(replica=replica, grace=grace, blamed=blamed, report=report):
                if report:
                    self.bury(spec, report)
                self._remove(replica, grace, blamed)
            case SetPolicy(replica=replica, policy=policy):
                with suppress(GoneError):
                    self.provider.set_policy(replica, policy)
            case _:
                assert_never(action)
        return action.replica.id

    def _create(self, action: Create, spec: Spec) -> str:
        if action.replaces:
            self.bury(spec, action.replaces)
        service, slot = spec.services[action.slot.service], action.slot
        name = f"{spec.name}-{service.name}-{slot.number}-{secrets.token_hex(2)}"
        labels = {
            PROJECT_LABEL: spec.name,
            SERVICE_LABEL: service.name,
            SLOT_LABEL: str(slot.number),
            NAME_LABEL: name,
            DIGEST_LABEL: service.digest,
            OUTLINE_LABEL: outline(service, self.masker),
            **self.origin,
        }
        if berth := spec.berth(slot):
            labels[BERTH_LABEL] = berth
        identity = {KEY_VARIABLE: store.status_key(spec.name, slot, name), "READYUP_REPLICA": name}
        environment = identity if service.uses_store else {}
        if self.providing:
            self._warn_of_lost_volumes(spec, service, slot)
            self.provider.provide(spec, [service], self.origin)
        launch = Launch(spec, service, slot.number, name, labels, environment, action.anchors)
        return self.provider.create(launch)

    def _warn_of_lost_volumes(self, spec: Spec, service: Service, slot: Slot) -> None:
        if not service.writable_mounts or service.scaling:
            return
        own = {it.resource for it in uses_of(spec, service) if it.slot == slot}
        for it in self.provider.missing(spec, [service], lambda text: None):
            if it.name in own and it.host == spec.host_of(slot):
                self.warn(f"The volume {it.title} is gone, so {service.name} gets a new one.")

    def _start(
        self, spec: Spec, replica: Replica, neighbours: list[Replica], *, announced: bool
    ) -> None:
        service = spec.services[replica.service]
        self._halt(replica, replica.grace)
        self.parting.resume(replica)
        if KEY_VARIABLE in replica.environment:
            self._clear_status(spec, replica, neighbours)
        name = service.config.get("container_name")
        if name and replica.container_name != name:
            self.provider.rename(replica, name)
        self.provider.start(spec, service, replica, announced=announced)
        for hook in service.config.get("post_start", []):
            self._hook(replica, "post_start", hook, spec.timeout_for(service))

    def _clear_status(self, spec: Spec, replica: Replica, neighbours: list[Replica]) -> None:
        """Delete its key and its dead predecessors'. Raises unless the store confirms it."""
        if not store.outside_url(spec):
            self.store.admit(spec.name, replica.service, self.rights[replica.service])
        living = [r for r in neighbours if r.running and r.id != replica.id]
        keep = [r.environment.get(KEY_VARIABLE, "") for r in living]
        self.store.purge(store.slot_prefix(spec.name, replica.place), outside_url_of(replica), keep)

    def _announce(self, spec: Spec, replica: Replica, neighbours: list[Replica]) -> None:
        sockets = self.provider.sockets(replica)
        if not self.provider.announce(spec, spec.services[replica.service], replica):
            return
        served = {s.port for s in sockets or () if s.listening}
        own = [s for s in sockets or () if not s.loopback and not s.wildcard]
        if sockets is None or any(s.listening or s.port not in served for s in own):
            # Its address changed, so its open connections would hang. A new run makes new ones.
            self._start(spec, replica, neighbours, announced=True)

    def _retire(self, replica: Replica, grace: float, blamed: bool) -> None:
        with suppress(GoneError):
            self._halt(replica, grace, blamed)
            if replica.holds_name:
                self.provider.rename(replica, replica.name)

    def _remove(self, replica: Replica, grace: float, blamed: bool) -> None:
        with suppress(GoneError):
            if replica.alive:
                self._stop(replica, grace, blamed)
            self.flush(replica)
        self.parting.forget(replica)
        if KEY_VARIABLE in replica.environment:
            with suppress(ReadyupError):
                self.store.forget(replica)
                if replica.draining:
                    # Takes back what only its revision allowed.
                    self._readmit(replica)
        self.provider.remove(replica)

    def _readmit(self, replica: Replica) -> None:
        if KEY_VARIABLE in replica.environment and not outside_url_of(replica):
            project, service = replica.labels[PROJECT_LABEL], replica.service
            with suppress(ReadyupError):
                self.store.admit(project, service, self.rights[service])

    def _halt(self, replica: Replica, grace: float, blamed: bool = False) -> None:
        """End its run, so that neither the engine nor a reboot begins another."""
        if replica.policy != NO_RESTART:
            self.provider.set_policy(replica, NO_RESTART)
        if replica.alive:
            self._stop(replica, grace, blamed)

    def _stop(self, replica: Replica, grace: float, blamed: bool) -> None:
        service = self.known.get((replica.service, replica.digest))
        if service and replica.state == "running":
            for hook in service.config.get("pre_stop", []):
                with suppress(RefusedError):
                    self._hook(replica, "pre_stop", hook, max(grace, 1))
        with self.parting.stopping(replica, grace, blamed=blamed):
            self.provider.stop(replica, grace)

    def _hook(self, replica: Replica, kind: str, hook: Json, timeout: float) -> None:
        done = self.provider.exec(
            replica,
            hook["command"],
            timeout=timeout,
            user=hook.get("user", ""),
            directory=hook.get("working_dir", ""),
            environment={k: v for k, v in (hook.get("environment") or {}).items() if v is not None},
            privileged=bool(hook.get("privileged")),
        )
        if done.exit_code != 0:
            how = "did not end" if done.exit_code is None else f"exited with code {done.exit_code}"
            raise RefusedError(f"its {kind} hook {how}: {done.output.strip()}".removesuffix(": "))
