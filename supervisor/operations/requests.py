"""The ways to ask for a deploy, and how each becomes the planner's goal."""

from __future__ import annotations

import difflib
import secrets
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from readyup.supervisor.backend.containers import Sourcing
from readyup.supervisor.errors import ConfigError, UnavailableError
from readyup.supervisor.model.intent import KeptIntent, RolloutIntent
from readyup.supervisor.model.owner import Owner
from readyup.supervisor.model.records import State
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import carry_over, resolve, scaled
from readyup.supervisor.model.spec import STORE, Service, Slot, Spec
from readyup.supervisor.planner.baseline import Baseline
from readyup.supervisor.planner.goal import Goal, present_sizes, slots_of, with_restarts
from readyup.supervisor.planner.ledger_view import names_of
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.scaling import starting_size
from readyup.supervisor.planner.undo_containers import halted_by, made_by
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.state.ledger import Ledger
from readyup.supervisor.store import config as store
from readyup.supervisor.util.text import listed, one_line


@dataclass(frozen=True)
class Aim:
    """A resolved revision, and the part of it that this command works on."""

    spec: Spec
    scope: frozenset[str]
    password: str
    # Whether containers of services that the revision does not have are left alone too.
    partial: bool = False
    restart: frozenset[str] = frozenset()
    # For a deploy from a file: whose the project is from then on.
    owner: Owner | None = None

    @property
    def services(self) -> list[Service]:
        return [service for service in self.spec.ordered if service.name in self.scope]

    @property
    def untouched(self) -> set[str]:
        return {*self.spec.services, *self.spec.spared} - self.scope

    def leaves_alone(self, service: str) -> bool:
        return service in self.untouched or (self.partial and service not in self.scope)

    def is_orphan(self, service: str) -> bool:
        """Whether the service has left the file, and is left running all the same."""
        dropped = self.owner is not None and service not in (*self.owner.services, STORE)
        return dropped and self.leaves_alone(service)


class Request(Protocol):
    @property
    def command(self) -> str: ...

    @property
    def description(self) -> str:
        """For the history."""

    @property
    def supersedes(self) -> bool:
        """Whether it takes over from an interrupted deploy, instead of having it undone first."""

    @property
    def take_over(self) -> bool:
        """Whether it goes ahead although the project is another target's, folder's or ledger's."""

    def aim(self, session: Session, base: Baseline) -> Aim:
        """Resolve and validate the request. No container, network or volume is touched."""


@dataclass(frozen=True)
class FromFile:
    wanted: Spec
    # Only some services were named.
    partial: bool = False
    sourcing: Sourcing = field(default_factory=Sourcing)
    store_image: str | None = None
    take_over: bool = False
    command = description = "deploy"
    supersedes = True

    def aim(self, session: Session, base: Baseline) -> Aim:
        context, preview, previous = session.context, self.sourcing.preview, base.trusted
        password = _store_password(base) or secrets.token_hex(20)
        spec = carry_over(self.wanted, previous, partial=self.partial)
        named = frozenset({*self.wanted.services, *self.wanted.spared})
        if self.partial or not self.take_over:
            spec = _sparing_unknown(spec, base)
            self._warn_of_unknown(session, [r for r in base.unknown if r.service in spec.spared])
        others = (r for r in base.replicas if r.service not in spec.services)
        others = (r for r in others if self.partial or r.service in spec.spared)
        spec = store.with_store(spec, password, self.store_image, others)
        own = frozenset({*self.wanted.services, STORE} & spec.services.keys())
        context.masker.learn_spec(spec)
        refuse_rivals(session)
        aim = Aim(spec, own, password, self.partial, owner=context.caller.as_owner(named))
        aim = _arranged(session, aim, base.with_earlier_hosts(spec.name), preview=preview)
        services = [_with_last_image(s, previous) for s in aim.services if s.name in own]
        images = context.provider.obtain(
            aim.spec, services, self.sourcing, context.masked, context.cancel
        )
        return replace(aim, spec=resolve(aim.spec, images))

    def _warn_of_unknown(self, session: Session, spared: list[Replica]) -> None:
        if strangers := [r for r in spared if r.service not in self.wanted.spared]:
            session.context.warn(
                f"Leaving {names_of(strangers)} alone: neither the file nor the ledger accounts "
                "for that, so the ledger was lost or restored, or another one is in use. "
                "`readyup deploy --replace` removes whatever is not in the file."
            )


def _sparing_unknown(spec: Spec, base: Baseline) -> Spec:
    """Leave alone the services that only their containers know of."""
    unknown = {replica.service for replica in base.unknown} - {*spec.services, STORE}
    return replace(spec, spared=sorted({*spec.spared, *unknown}))


def _arranged(session: Session, aim: Aim, previous: Spec | None, *, preview: bool = False) -> Aim:
    """Place the slots. A service whose place or wiring changes with that is worked on too."""
    context, replicas = session.context, session.observe().replicas
    spec = context.provider.arrange(aim.spec, previous, replicas, context.masked, preview=preview)
    before = previous.placement if previous else {}
    moved = {Slot.from_key(k).service for k, it in spec.placement.items() if before.get(k) != it}
    return replace(aim, spec=spec, scope=aim.scope | _with_store(spec, moved))


def _with_last_image(service: Service, previous: Spec | None) -> Service:
    last = previous.services.get(service.name) if previous else None
    same = last and last.config.get("image") == service.config.get("image")
    return replace(service, image=last.image) if last and same else service


def _store_password(base: Baseline) -> str:
    """The store's own comes first, so that a lost or stale ledger locks out none of its users."""
    stores = sorted((r for r in base.replicas if r.service == STORE), key=lambda r: not r.alive)
    own = (replica.environment.get(store.PASSWORD_VARIABLE) for replica in stores)
    return next(filter(None, own), base.state.password)


@dataclass(frozen=True)
class Rollback:
    revision: int | None = None
    timeout: float | None = None
    command = "rollback"
    supersedes, take_over = True, False

    @property
    def description(self) -> str:
        return f"rollback {self.revision or ''}".strip()

    def aim(self, session: Session, base: Baseline) -> Aim:
        context = session.context
        spec = context.ledger.revision(self._number(context.project, base.state))
        base.require_up_to_date()
        context.provider.check_revision(spec)
        refuse_rivals(session)
        spec = _sparing_unknown(spec, base)
        spared = (replica for replica in base.replicas if replica.service in spec.spared)
        if STORE not in spec.services and any(map(store.is_user, spared)):
            spec = replace(spec, spared=sorted({*spec.spared, STORE}))
        aim = Aim(_timed(spec, self.timeout), frozenset(spec.services), base.state.password)
        return _arranged(session, aim, base.previous)

    def _number(self, project: str, state: State) -> int:
        good = [entry.revision for entry in state.history if entry.outcome == "deployed"]
        # After a deploy that did not finish, the one before it is the current one.
        earlier = [number for number in good if state.unfinished or number != state.current]
        number = max(earlier, default=None) if self.revision is None else self.revision
        if number in good and number is not None:
            return number
        what = "no earlier revision" if number is None else f"no good revision {number}"
        offer = f" Its good revisions: {listed(map(str, good))}." if good else ""
        raise ConfigError(f"{project} has {what} to return to.{offer} See `readyup history`.")


@dataclass(frozen=True)
class Scale:
    counts: Mapping[str, int]
    timeout: float | None = None
    command = "scale"
    supersedes = take_over = False

    @property
    def description(self) -> str:
        return " ".join(["scale", *(f"{name}={number}" for name, number in self.counts.items())])

    def aim(self, session: Session, base: Baseline) -> Aim:
        spec = _running(session, base, self.counts)
        session.context.provider.check_revision(spec)
        if STORE in self.counts:
            raise ConfigError(f"{STORE} always has one replica.")
        spec = _timed(scaled(spec, self.counts), self.timeout)
        aim = Aim(spec, _with_store(spec, self.counts), base.state.password, partial=True)
        return _arranged(session, aim, base.previous)


@dataclass(frozen=True)
class Move:
    """The current revision again, on the hosts that there are now."""

    description: str
    timeout: float | None = None
    command = "move"
    supersedes, take_over = True, False

    def aim(self, session: Session, base: Baseline) -> Aim:
        if (spec := base.previous) is None:
            raise ConfigError(f"{session.context.project} has no revision on record.")
        base.require_up_to_date()
        session.context.provider.check_revision(spec)
        aim = Aim(_timed(spec, self.timeout), frozenset(spec.services), base.state.password)
        return _arranged(session, aim, spec)


@dataclass(frozen=True)
class Restart:
    services: Collection[str]
    timeout: float | None = None
    command = description = "restart"
    supersedes = take_over = False

    def aim(self, session: Session, base: Baseline) -> Aim:
        spec = _timed(_running(session, base, self.services), self.timeout)
        named = frozenset(self.services) | with_restarts(spec, self.services)
        scope = _with_store(spec, named)
        return Aim(spec, scope, base.state.password, partial=True, restart=named)


def _timed(spec: Spec, timeout: float | None) -> Spec:
    return spec if timeout is None else replace(spec, timeout=timeout)


def _with_store(spec: Spec, names: Iterable[str]) -> frozenset[str]:
    scope = frozenset(names)
    needed = STORE in spec.services and any(spec.services[name].uses_store for name in scope)
    return scope | {STORE} if needed else scope


def _running(session: Session, base: Baseline, names: Collection[str]) -> Spec:
    project, spec = session.context.project, base.previous
    if isinstance(base.state.intent, KeptIntent):
        raise ConfigError(f"{project} holds a failed deploy; `deploy` or `rollback` comes first.")
    if spec is None:
        raise ConfigError(f"{project} has no revision on record; run `readyup deploy` first.")
    base.require_up_to_date()
    for name in (name for name in names if name in spec.spared):
        raise ConfigError(f"The current revision leaves {name} out; deploy that service first.")
    require_services(project, names, spec.services)
    return spec


def require_services(project: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            offer = (
                f"Did you mean {close[0]}?"
                if close
                else f"It has {listed(sorted(known)) or 'none'}."
            )
            raise ConfigError(f"{project} has no service {name!r}. {offer}")


def refuse_rivals(session: Session) -> None:
    """Two databases on one volume corrupt it."""
    provider, project = session.context.provider, session.context.project
    ids = provider.find({"com.docker.compose.project": project}, running=True)
    found = filter(None, map(provider.inspect, ids))
    # An image that Compose built passes its project's label on, but not this one.
    rivals = [r for r in found if "com.docker.compose.oneoff" in r.labels and not r.digest]
    if not rivals:
        return
    text = (
        f"Compose is running this project: {listed(sorted(r.name for r in rivals))}. Nothing was "
        f"touched. Run `docker compose -p {project} down`, which keeps the volumes, and deploy "
        "again."
    )
    anonymous = [f"{it.target} of {r.name}" for r in rivals for it in r.writable if it.is_anonymous]
    if anonymous:
        text += (
            f" Anonymous volumes do not carry over, so first copy what you need from "
            f"{one_line(listed(sorted(anonymous)))} to a named volume."
        )
    raise UnavailableError(text)


def remembered(
    ledger: Ledger, state: State, previous: Spec | None, spec: Spec, seen: Observation
) -> tuple[dict[str, str], frozenset[str]]:
    """Return the runs that have passed the probes that `spec` asks for, and the completed jobs."""
    notes = ledger.daemon_notes()
    proven = {*state.proven.items(), *notes.get("proven", {}).items()}
    old = previous.services if previous else {}
    alike = {
        name for name, s in spec.services.items() if name in old and old[name].probes == s.probes
    }
    runs = {r.id: r.run for r in seen.replicas if r.service in alike and (r.id, r.run) in proven}
    learnt = notes.get("completed", []) if notes.get("revision") == state.current else []
    return runs, frozenset([*state.completed, *learnt])


def goal_for(
    aim: Aim,
    previous: Spec | None,
    seen: Observation,
    completed: frozenset[str],
    unfinished: RolloutIntent | None,
    *,
    outdated: bool = False,
) -> Goal:
    """`outdated` says that the ledger is older than what runs."""
    spec = aim.spec
    protected = frozenset(r.id for r in seen.replicas if aim.leaves_alone(r.service))
    replaced = {
        r.service
        for r in seen.replicas
        if r.service in aim.scope
        and r.slot <= spec.services[r.service].replicas
        and not (spec.wants(r) or r.draining)
        and (r.alive or not any(o.alive for o in seen.at(r.place)) or unfinished)
    }
    leaving = [it.id for it in unfinished.serving if it.leaving] if unfinished else []
    before = previous.services if previous else {}
    sizes = {
        name: starting_size(spec.services[name], before.get(name), present)
        for name, present in present_sizes(spec, seen.replicas).items()
    }
    restart = aim.restart | with_restarts(spec, replaced)
    to_start = (
        r for r in seen.replicas if r.state == "created" or (r.service in restart and not r.alive)
    )
    unusable = frozenset(
        r.id
        for r in to_start
        if not (unfinished and (made_by(unfinished, r) or r.id in leaving))
        if outdated or not (previous and previous.wants(r))
    )
    return Goal(
        spec,
        slots_of(spec, aim.scope, sizes),
        inherited=frozenset(replica.id for replica in seen.replicas),
        revive=frozenset(leaving),
        halted=halted_by(unfinished, seen),
        restart=restart,
        completed=completed,
        protected=protected,
        unusable=unusable,
    )
