"""One look at a project, with each probe tried once. It takes no lock and changes nothing."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace

from readyup.supervisor.errors import ConfigError, LedgerError
from readyup.supervisor.events import SCHEMA, State
from readyup.supervisor.model.intent import DownIntent, KeptIntent
from readyup.supervisor.model.labels import spec_from_labels
from readyup.supervisor.model.records import State as LedgerState
from readyup.supervisor.model.replica import Replica, Resource
from readyup.supervisor.model.spec import Json, Service, Slot, Spec
from readyup.supervisor.operations.preflight import refuse_shared_data
from readyup.supervisor.operations.requests import Aim, Request, goal_for, remembered
from readyup.supervisor.planner.baseline import baseline
from readyup.supervisor.planner.changes import Change, changes
from readyup.supervisor.planner.condition import Position
from readyup.supervisor.planner.heal import fill
from readyup.supervisor.planner.ledger_view import Account, outdated
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.probes import describe, probes_of
from readyup.supervisor.reconcile.observer import Judge
from readyup.supervisor.reconcile.session import TICK, Context, Session
from readyup.supervisor.state import lock
from readyup.supervisor.state.ledger import NewerLedgerError
from readyup.supervisor.util import clock
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.text import one_line

# A probe that takes longer than this leaves its replica unknown.
_LONGEST_LOOK = 12.0


@dataclass(frozen=True)
class ReplicaStatus:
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
    # False for a container that is not of the revision, and so counts for nothing.
    current: bool = True
    # In a back-off: the failures in a row, the last one's cause, and seconds until the next try.
    failures: int = 0
    cause: str = ""
    retry_in: float | None = None


@dataclass(frozen=True)
class ServiceStatus:
    name: str
    desired: int
    # Replicas that are ready or have completed.
    ready: int
    replicas: list[ReplicaStatus]
    probe: str = ""


@dataclass(frozen=True)
class Status:
    project: str
    revision: int | None
    ready: bool
    services: list[ServiceStatus]
    # Whether a daemon is watching.
    daemon: bool = False
    notes: list[str] = field(default_factory=list)

    def __getitem__(self, key: str) -> object:
        return self.to_json()[key]

    def service(self, name: str) -> ServiceStatus:
        return {service.name: service for service in self.services}[name]

    def to_json(self) -> Json:
        return {"schema": SCHEMA, **asdict(self)}


def on_record(context: Context) -> tuple[LedgerState, Spec | None]:
    """Return the ledger's state and revision; if it is damaged, say so and return none."""
    try:
        state = context.ledger.load()
        spec = context.ledger.current(state)
    except NewerLedgerError:
        raise
    except LedgerError as error:
        context.warn(str(error))
        return LedgerState(), None
    if spec:
        context.masker.learn_spec(spec)
    return state, spec


def status(context: Context) -> Status:
    state, recorded = on_record(context)
    with Session(context, watch=False) as session:
        seen = session.observe()
        spec = recorded or spec_from_labels(context.project, seen.replicas)
        session.observer.proven, completed = remembered(context.ledger, state, recorded, spec, seen)
        seen = probed_once(session, wanted_by(spec))
    positions = fill(spec, completed, seen, clock.monotonic())
    notes = context.ledger.daemon_notes()
    streaks = notes.get("streaks", {}) if notes.get("revision") == state.current else {}
    found = described(context, state, spec, positions, seen, streaks)
    account = Account(state, recorded, context.ledger.digests)
    conflicts = account.conflicts(seen.replicas) if recorded else []
    # A deploy that has begun since the ledger was read makes such containers too.
    if conflicts and context.ledger.load() == state:
        found.notes.append(outdated(context.project, conflicts))
    return found


def described(
    context: Context,
    state: LedgerState,
    spec: Spec,
    positions: list[Position],
    seen: Observation,
    streaks: Json,
) -> Status:
    watching = context.ledger.shelf.latch(lock.DAEMON).holder() is not None
    view = _View(context, spec, seen.silent, streaks, watching and state.intent is None)
    names = dict.fromkeys([*(s.name for s in spec.ordered), *(r.service for r in seen.replicas)])
    services = [view.service(name, spec.services.get(name), positions, seen) for name in names]
    ready = bool(spec.services) and all(position.condition.good for position in positions)
    ready &= not state.is_suspended
    remarks = [*(f"{one_line(why)}." for why in seen.silent.values()), *_notes(context, state)]
    return Status(context.project, state.current, ready, services, watching, remarks)


def preview(context: Context, request: Request) -> list[Change]:
    """Return what the request would change, from the goal that a deploy would work towards."""
    with Session(context, watch=False) as session:
        seen = session.observe()
        base = baseline(session, seen.replicas, request.command, take_over=request.take_over)
        state, previous, aim = base.state, base.previous, request.aim(session, base)
        refuse_shared_data(aim, base)
        session.observer.proven, completed = remembered(
            context.ledger, state, previous, aim.spec, seen
        )
        seen = probed_once(session, wanted_by(aim.spec))
    goal = goal_for(aim, previous, seen, completed, state.unfinished, outdated=bool(base.outdated))
    found = changes(goal, previous, seen, clock.monotonic(), context.masker)
    storage = base.storage(aim.spec, *volumes_for(context, aim))
    return with_warnings(context, found, storage.warnings(aim.scope))


def volumes_for(context: Context, aim: Aim) -> tuple[list[Resource], list[Resource]]:
    """Return what a deploy would make, and what exists."""
    missing: list[Resource] = []
    # A plan is also shown where an external volume is yet to be made.
    with suppress(ConfigError):
        missing = context.provider.missing(aim.spec, aim.services, lambda text: None)
    return missing, context.provider.resources(context.project)


def with_warnings(
    context: Context, found: list[Change], warnings: Mapping[str, list[str]]
) -> list[Change]:
    warned = {
        name: [f"warning: {context.masker.mask(text)}" for text in texts]
        for name, texts in warnings.items()
    }
    return [replace(it, reasons=it.reasons + warned.get(it.service, [])) for it in found]


def wanted_by(spec: Spec) -> Judge:
    def judge(replica: Replica) -> Service | None:
        service = spec.services[replica.service] if spec.wants(replica) else None
        return service if service and replica.slot <= service.replicas else None

    return judge


def probed_once(session: Session, judge: Judge) -> Observation:
    deadline = clock.monotonic() + _LONGEST_LOOK
    while True:
        seen = session.observe(judge)
        reached = (r for r in seen.replicas if r.running and r.host not in seen.silent)
        probed = (r for r in reached if (service := judge(r)) and service.probes)
        answered = all(it and not it.pending for it in map(seen.evidence_for, probed))
        if answered or clock.monotonic() > deadline:
            return seen
        session.observer.wait(TICK)


def _notes(context: Context, state: LedgerState) -> list[str]:
    intent, holder = state.intent, context.ledger.shelf.latch(lock.LOCK).holder()
    if intent is None:
        return []
    if holder and not holder.startswith("readyup daemon "):
        return [f"Under way: {one_line(holder)}."]
    if isinstance(intent, KeptIntent):
        return [f"The failed revision {intent.rollout.revision} is kept, and healing is paused."]
    what = (
        "A teardown"
        if isinstance(intent, DownIntent)
        else f"The deploy of revision {intent.revision}"
    )
    return [f"{what} did not finish. `readyup deploy`, `down` or `daemon` puts that right."]


@dataclass(frozen=True)
class _View:
    context: Context
    spec: Spec
    silent: Mapping[str, str]
    streaks: Json
    healing: bool

    def service(
        self, name: str, service: Service | None, positions: list[Position], seen: Observation
    ) -> ServiceStatus:
        own = [p for p in positions if p.slot.service == name]
        filling = {p.replica.id for p in own if p.replica}
        rows = [row for row in map(self._filled, own) if row]
        rows += [self._other(r) for r in seen.replicas if r.service == name and r.id not in filling]
        probe = self._shown(describe(probes_of(service))) if service else ""
        return ServiceStatus(name, len(own), sum(p.condition.good for p in own), rows, probe)

    def _filled(self, position: Position) -> ReplicaStatus | None:
        condition, replica, slot = position.condition, position.replica, position.slot
        streak = self.streaks.get(slot.key, {})
        failures = streak.get("failures", 0)
        resting = self.healing and failures > 1 and (replica is None or condition.reason)
        if replica is None and self.spec.host_of(slot) in self.silent:
            return self._row(self._absent(slot), "unknown", "its host does not answer")
        if replica is None and not resting:
            return None
        state = "backoff" if resting else condition.state
        if state == "starting" and replica and replica.running and not condition.detail:
            state = "unknown"
        retry_in = max(round(streak["retry_at"] - clock.now(), 1), 0.0) if resting else None
        row = self._row(replica or self._absent(slot), state, condition.detail if replica else "")
        return replace(
            row,
            restarts=max(row.restarts, streak.get("total", 0)),
            failures=failures,
            cause=streak.get("cause", "") if failures else "",
            retry_in=retry_in,
        )

    def _absent(self, slot: Slot) -> Replica:
        name = f"{self.context.project}-{slot.service}-{slot.number}"
        return Replica("", name, slot.service, slot.number, host=self.spec.host_of(slot))

    def _other(self, replica: Replica) -> ReplicaStatus:
        state: State = "unknown" if replica.alive else "failed" if replica.exit_code else "stopped"
        detail = "it has drained" if replica.draining else "not of this revision"
        if replica.drains_until and replica.running:
            left = max(math.ceil((replica.drains_until - clock.monotonic()) / 60), 1)
            state, detail = "draining", f"it has up to {format_duration(60 * left)} for its work"
        return replace(self._row(replica, state, detail), current=False)

    def _row(self, replica: Replica, state: State, detail: str) -> ReplicaStatus:
        age = round(clock.monotonic() - replica.started, 1) if replica.running else None
        ports = dict(replica.ports)
        identity = replica.name, replica.slot, state, replica.host, replica.id
        return ReplicaStatus(*identity, replica.restarts, ports, self._shown(detail), age)

    def _shown(self, text: str) -> str:
        return one_line(self.context.masker.mask(text))
