"""Builds a project's status, running each probe once. It takes no lock and changes nothing."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.daemon import InstalledDaemon
from readyup.supervisor.errors import LedgerError
from readyup.supervisor.events import SCHEMA, State
from readyup.supervisor.model.domains import DomainStatus, domains_of
from readyup.supervisor.model.intent import DownIntent, KeptIntent, StopIntent
from readyup.supervisor.model.labels import service_from_label, spec_from_labels
from readyup.supervisor.model.proxies import parse_proxy_name
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import RUN_LABEL, Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.secrets import secrets_of
from readyup.supervisor.model.spec import Json, Service, Slot
from readyup.supervisor.model.stopped import Stopped
from readyup.supervisor.operations.checks.storage_users import StorageUsers
from readyup.supervisor.operations.installed_daemon import daemon_status
from readyup.supervisor.operations.schedules import (
    ScheduleStatus,
    no_daemon_warning,
    schedule_statuses,
)
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.data.ledger_view import (
    LedgerView,
    outdated_message,
    synced_services,
)
from readyup.supervisor.planner.deploy.stopping import with_stopped
from readyup.supervisor.planner.healing.backoff import RestartState
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.routes import unreachable_services
from readyup.supervisor.probes import describe, probes_of
from readyup.supervisor.probes.registry import lacks_function
from readyup.supervisor.reconcile.observer import ProbedAs
from readyup.supervisor.reconcile.proxies import read_states
from readyup.supervisor.reconcile.saved_restarts import decode_restarts
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.state import lock
from readyup.supervisor.state.ledger import NewerLedgerError
from readyup.supervisor.util import clock
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import listed, one_line


@dataclass(frozen=True)
class ReplicaStatus:
    """The status of one replica, or of a slot that is missing its replica."""

    name: str
    slot: int
    state: State
    host: str
    container: str
    restarts: int
    ports: dict[str, str]
    detail: str = ""
    # Seconds since its run began.
    age: float | None = None
    # False for a container of another revision, which does not count towards readiness.
    current: bool = True
    # In a back-off: the failures in a row, the last one's cause, and seconds until the next try.
    failures: int = 0
    cause: str = ""
    retry_in: float | None = None
    # Behind a proxy: its open requests, streams and connections, and its open sessions.
    connections: int | None = None
    sessions: int | None = None
    # Like `ports`, but the addresses that the engine listens on, such as 0.0.0.0. Not in JSON.
    bindings: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ServiceStatus:
    """The status of one service and its replicas."""

    name: str
    desired: int
    # Replicas that are ready or have completed.
    ready: int
    replicas: list[ReplicaStatus]
    probe: str = ""
    # Whether it has no probe but `running`, or one that only another process can run.
    unverified: bool = False
    # Whether `readyup stop` has stopped it.
    stopped: bool = False


@dataclass(frozen=True)
class OneOffStatus:
    """A container of `readyup run`. It never counts towards readiness."""

    name: str
    service: str
    # created, running, paused or exited.
    state: str
    exit_code: int | None
    host: str
    container: str
    age: float | None


@dataclass(frozen=True)
class Status:
    """The status of a project, as `readyup status` shows it."""

    project: str
    revision: int | None
    ready: bool
    services: list[ServiceStatus]
    # Whether a daemon is watching.
    daemon: bool = False
    notes: list[str] = field(default_factory=list)
    # One for each domain and host.
    domains: list[DomainStatus] = field(default_factory=list)
    # The installed daemon of each host.
    daemons: list[InstalledDaemon] = field(default_factory=list)
    schedules: list[ScheduleStatus] = field(default_factory=list)
    one_offs: list[OneOffStatus] = field(default_factory=list)

    def __getitem__(self, key: str) -> object:
        return self.to_json()[key]

    def service(self, name: str) -> ServiceStatus:
        return {service.name: service for service in self.services}[name]

    def to_json(self) -> Json:
        data = asdict(self)
        for service in data["services"]:
            for replica in service["replicas"]:
                del replica["bindings"]
        return {"schema": SCHEMA, **data}


def read_ledger(context: Context) -> tuple[LedgerState, Revision | None]:
    """Return the ledger's state and current revision.

    If the ledger is damaged, warn, and return an empty state and no revision.
    """
    try:
        state = context.ledger.load()
        spec = context.ledger.current(state)
    except NewerLedgerError:
        raise
    except LedgerError as error:
        context.warn(str(error))
        return LedgerState(), None
    if spec:
        context.masker.learn(secrets_of(spec))
    if intent := state.unfinished:
        # The replicas of a deploy that is in progress, or that failed and was kept.
        with ignoring(LedgerError):
            context.masker.learn(secrets_of(context.ledger.revision(intent.revision)))
    return state, spec


def status(backend: Backend, context: Context) -> Status:
    state, recorded = read_ledger(context)
    with Session(context, watch=False) as session:
        seen = session.observe()
        spec = recorded or spec_from_labels(context.project, seen.replicas)
        storage = StorageUsers(context, spec, seen.replicas)
        readiness = backend.readiness(spec, session.load_known_ready(state, recorded, spec, seen))
        seen = _probe(session, readiness.probed_as, seen)
    seen = replace(seen, proxies=read_states(context.containers, seen.readable_proxies))
    slots = with_stopped(readiness.slots(seen, clock.monotonic()), state.stopped, state.completed)
    leader = context.ledger.storage.lock(lock.DAEMON).holder()
    has_daemon = leader is not None
    daemons, daemon_notes = daemon_status(backend, context, state, leader)
    notes = [
        *(f"{one_line(it)}." for it in seen.unreachable_hosts.values()),
        *_intent_notes(context, state, has_several_daemons=len(daemons) > 1),
        *daemon_notes,
    ]
    notes += [
        f"{name} has files that `readyup watch` synced, which are not part of any revision. The "
        "next deploy or rollback replaces it."
        for name in sorted(synced_services(state, seen.replicas))
    ]
    if state.stopped:
        notes.append(f"Stopped on purpose, until `readyup start`: {listed(state.stopped_names)}.")
    restarts: dict[Slot, RestartState] = {}
    # A self-healing platform has its own back-off, and its pods have no label with a deploy id.
    if not backend.is_self_healing:
        saved = context.ledger.daemon_notes()
        restarts = decode_restarts(saved) if saved.get("revision") == state.current else {}
        notes += _outdated_ledger_notes(context, state, recorded, seen)
    builder = _StatusBuilder(
        context, spec, seen, restarts, has_daemon and not state.intent, state.stopped
    )
    names = dict.fromkeys([*(s.name for s in spec.ordered), *(r.service for r in seen.replicas)])
    services = [builder.service(name, spec.services.get(name), slots) for name in names]
    unready = {
        it.slot.service
        for it in slots
        if not (it.condition.good or it.slot.service in state.stopped)
    }
    notes += [
        f"{name} is not ready, and is not required by the services that depend on it."
        for name in sorted(unready & spec.optional)
    ]
    proxies = {it for name in unready if (it := parse_proxy_name(name)) and it.kind == "proxy"}
    notes += [
        f"{it.service} is unreachable on each host where its proxy is not ready."
        for it in sorted(proxies)
    ]
    unrouted = unreachable_services(slots, seen)
    notes += [
        f"A proxy of {name} has no route to its ready replicas. Run `readyup deploy` or `readyup "
        "daemon` to restore the routes."
        for name in unrouted
        if not state.intent
    ]
    unready.update(unrouted)
    ready = bool(spec.services) and not state.is_suspended and unready <= spec.optional
    # A service that Compose still has, or that has yet to start, may have no replica to count.
    ready = ready and not (state.unfinished and state.adopting)
    domains = backend.domains(spec) if backend.domains and domains_of(recorded) else []
    domains = [
        replace(it, served=False, detail=f"{it.service} is stopped")
        if it.service in state.stopped
        else it
        for it in domains
    ]
    ready = (
        ready and not state.stopped and all(it.served for it in domains) and not storage.problems()
    )
    notes += [*storage.problems(), *storage.notes(state)]
    unwatched = [it.host for it in daemons if it.state not in ("running", "unknown")]
    if warning := no_daemon_warning(recorded, leader, unwatched):
        notes.append(warning)
    schedules = [
        replace(it, next_run=None) if it.service in state.stopped else it
        for it in schedule_statuses(context, recorded, seen.unreachable_hosts)
    ]
    if schedules and isinstance(state.intent, KeptIntent):
        notes.append("Schedules are paused too, until `readyup deploy`.")
    return Status(
        context.project,
        state.current,
        ready,
        services,
        has_daemon,
        notes,
        domains,
        daemons,
        schedules,
        one_offs=_one_off_statuses(seen),
    )


def _one_off_statuses(seen: Observation) -> list[OneOffStatus]:
    def row(it: Replica) -> OneOffStatus:
        age = round(clock.monotonic() - it.started, 1) if it.running else None
        return OneOffStatus(
            it.one_off_name, it.service, it.state, it.exit_code, it.host, it.id, age
        )

    return [
        row(it) for it in sorted(seen.one_offs, key=lambda it: it.name) if RUN_LABEL in it.labels
    ]


def _probe(session: Session, probed_as: ProbedAs, seen: Observation) -> Observation:
    """Run every probe once. A health check gets all the time that its own `timeout` allows."""
    began = clock.monotonic()

    def is_checking(replica: Replica) -> bool:
        service, evidence = probed_as(replica), seen.evidence_for(replica)
        if not (service and service.has_probe("healthcheck") and replica.state == "running"):
            return False
        has_time = clock.monotonic() - began < replica.health_timeout
        is_reachable = replica.host not in seen.unreachable_hosts
        return has_time and is_reachable and (evidence is None or evidence.pending)

    while True:
        seen = session.probe_once(probed_as)
        if not any(map(is_checking, seen.replicas)):
            return seen


def _outdated_ledger_notes(
    context: Context, state: LedgerState, spec: Revision | None, seen: Observation
) -> list[str]:
    ledger = LedgerView(state, spec, context.ledger.digests)
    conflicts = ledger.conflicts(seen.replicas) if spec else []
    # A deploy that has begun since the ledger was read creates such containers too.
    if conflicts and context.ledger.load() == state:
        return [outdated_message(context.project, conflicts)]
    return []


def _intent_notes(context: Context, state: LedgerState, *, has_several_daemons: bool) -> list[str]:
    if (intent := state.intent) is None:
        return []
    holder = context.ledger.storage.lock(lock.LOCK).holder()
    if holder and not lock.is_daemon(holder):
        return [f"In progress: {one_line(holder)}."]
    if isinstance(intent, KeptIntent):
        return [f"The failed revision {intent.rollout.revision} is kept, and healing is paused."]
    if isinstance(intent, StopIntent):
        return [
            "A stop did not finish. Run `readyup stop` to finish it, or `readyup deploy` to start "
            "the services again. A running daemon also finishes it."
        ]
    what = (
        "A teardown"
        if isinstance(intent, DownIntent)
        else f"The deploy of revision {intent.revision}"
    )
    if not has_several_daemons:
        return [
            f"{what} did not finish. Run `readyup deploy` or `readyup daemon` to recover, or "
            "`readyup down` to remove the project."
        ]
    notes = [
        f"{what} did not finish. Run `readyup deploy` to recover, or `readyup down` to remove the "
        "project."
    ]
    if state.unfinished:
        notes.append(
            "Until then the hosts' daemons only restart the old replicas. They do not watch the "
            "new ones, fill empty slots or scale."
        )
    return notes


@dataclass(frozen=True)
class _StatusBuilder:
    """Builds the status of services from the states of their slots."""

    context: Context
    spec: Revision
    seen: Observation
    restarts: Mapping[Slot, RestartState]
    is_healing: bool
    stopped: Stopped

    def service(self, name: str, service: Service | None, slots: list[SlotState]) -> ServiceStatus:
        own = [it for it in slots if it.slot.service == name]
        in_slots = {it.replica.id for it in own if it.replica}
        rows = [row for row in map(self._slot_row, own) if row]
        rows += [
            self._extra_row(r)
            for r in self.seen.replicas
            if r.service == name and r.id not in in_slots
        ]
        probe = self._mask(describe(probes_of(service))) if service else ""
        is_unchecked = service and lacks_function(service, self.context.probe_functions)
        return ServiceStatus(
            name,
            len(own),
            sum(it.condition.good for it in own),
            rows,
            probe,
            bool(service and (service.unverified or is_unchecked)),
            name in self.stopped,
        )

    def _slot_row(self, slot_state: SlotState) -> ReplicaStatus | None:
        condition, replica, slot = slot_state.condition, slot_state.replica, slot_state.slot
        if slot.service in self.stopped:
            return self._row(replica or self._placeholder(slot), condition.state, condition.detail)
        restart_state = self.restarts.get(slot, RestartState())
        failures = restart_state.failures
        is_backing_off = self.is_healing and failures > 1 and (replica is None or condition.reason)
        if replica is None and self.spec.host_of(slot) in self.seen.unreachable_hosts:
            return self._row(self._placeholder(slot), "unknown", "its host does not respond")
        if replica is None and not is_backing_off:
            return None
        state = "backoff" if is_backing_off else condition.state
        if state == "starting" and replica and replica.running and not condition.detail:
            state = "unknown"
        retry_in = (
            max(round(restart_state.retry_at - clock.monotonic(), 1), 0.0)
            if is_backing_off
            else None
        )
        row = self._row(
            replica or self._placeholder(slot), state, condition.detail if replica else ""
        )
        return replace(
            row,
            restarts=max(row.restarts, restart_state.total),
            failures=failures,
            cause=restart_state.cause if failures else "",
            retry_in=retry_in,
        )

    def _placeholder(self, slot: Slot) -> Replica:
        """Return a placeholder for the replica of an empty slot."""
        name = f"{self.context.project}-{slot.service}-{slot.number}"
        return Replica("", name, slot.service, slot.number, host=self.spec.host_of(slot))

    def _extra_row(self, replica: Replica) -> ReplicaStatus:
        """Return the row of a container that fills no slot of the revision."""
        state: State = "unknown" if replica.alive else "failed" if replica.exit_code else "stopped"
        detail = "it has drained" if replica.draining else "not part of this revision"
        if self.seen.is_routed(replica):
            detail += ", and it still receives requests"
        if replica.drains_until and replica.running:
            left = max(math.ceil((replica.drains_until - clock.monotonic()) / 60), 1)
            state, detail = (
                "draining",
                f"it has up to {format_duration(60 * left)} to finish its work",
            )
            if held := self.seen.traffic_of(replica).describe_open():
                detail = (
                    f"it still has {held} open, and drains for up to {format_duration(60 * left)}"
                )
            elif self.seen.state_of_proxy(replica) and not service_from_label(replica).drains:
                detail = "it has no open connections; the daemon or the next deploy removes it"
        return replace(self._row(replica, state, detail), current=False)

    def _row(self, replica: Replica, state: State, detail: str) -> ReplicaStatus:
        age = round(clock.monotonic() - replica.started, 1) if replica.running else None
        ports, bindings = dict(replica.ports), dict(replica.bindings)
        identity = replica.name, replica.slot, state, replica.host, replica.id
        row = ReplicaStatus(
            *identity, replica.restarts, ports, self._mask(detail), age, bindings=bindings
        )
        if self.seen.state_of_proxy(replica) is None:
            return row
        traffic = self.seen.traffic_of(replica)
        return replace(row, connections=traffic.open, sessions=traffic.sessions)

    def _mask(self, text: str) -> str:
        return one_line(self.context.masker.mask(text))
