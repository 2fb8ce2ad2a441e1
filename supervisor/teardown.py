"""Finishing, undoing and taking down: the work that an intent in the ledger describes.

Each runs to its end through errors and interrupts, looks again, and says what is left. The intent
stays in the ledger until nothing is, so that the next command or the daemon can go on.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

from readyup.supervisor import clock, store
from readyup.supervisor.durations import format_duration
from readyup.supervisor.errors import ConfigError, LedgerError, ReadyupError, RefusedError
from readyup.supervisor.events import Note, Teardown
from readyup.supervisor.ledger import Intent, NewerLedgerError, State
from readyup.supervisor.outline import outlined
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.rollout import Plan
from readyup.supervisor.planner.undo import lasting_effects, undo_goal
from readyup.supervisor.replica import Resource
from readyup.supervisor.session import Session
from readyup.supervisor.spec import Spec
from readyup.supervisor.tasks.handlers import queue_name
from readyup.supervisor.text import count, listed, one_line

_KINDS = {
    "network": "network",
    "volume": "volume",
    "slot volume": "volume",
    "copy": "copied mount",
    "pin": "image tag",
}


@dataclass
class Remains:
    """What a teardown could not remove, and what it has kept on purpose."""

    session: Session
    left: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)

    @contextmanager
    def despite_errors(self) -> Iterator[None]:
        try:
            yield
        except ReadyupError as error:
            self.note("the state of the project is unknown", error)

    def note(self, what: str, why: object) -> None:
        self.left.append(f"{what} ({one_line(self.session.context.masker.mask(str(why)))})")


@dataclass
class _Tally(Remains):
    resources: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._before = len(self.session.dispatcher.removed)

    def discard(self, doomed: Callable[[Resource], bool], *, quietly: bool = False) -> None:
        context = self.session.context
        errors: dict[Resource, RefusedError] = {}
        tried = list(filter(doomed, context.provider.resources(context.project)))
        for resource in tried:
            try:
                context.provider.discard(resource)
            except RefusedError as error:
                errors[resource] = error
        remaining = context.provider.resources(context.project) if tried else []
        for resource in tried:
            kind = _KINDS[resource.kind]
            if resource not in remaining:
                self.resources[kind] += 1
            elif not quietly:
                where = "" if resource.host == "local" else f" on {resource.host}"
                why = errors.get(resource, "it is still there")
                self.note(f"{kind} {resource.name}{where}", why)
        # A host that fell silent since the sweep is in neither listing.
        for host, reason in () if quietly else context.provider.silent().items():
            if not any(entry.startswith(f"whatever is on {host} ") for entry in self.left):
                self.note(f"whatever is on {host}", reason)

    def result(self, restored: str = "") -> Teardown:
        containers = len(self.session.dispatcher.removed) - self._before
        removed = {"container": containers, "network": 0, "volume": 0, **self.resources}
        return Teardown(not self.left, self.left, removed, self.kept, restored)


def finish(session: Session, state: State, spec: Spec) -> Teardown:
    """After the point of no return: set restart policies and remove what was superseded."""
    intent, tally = state.intent, _Tally(session)
    assert intent is not None
    with tally.despite_errors():
        tally.left += session.sweep(set(intent.keep), intent.policies, patient=True)
        session.executor.restrict(spec)
        _tell_of_draining(session)
        used = {network.get("name") for network in spec.model.get("networks", {}).values()}
        digests = cache(partial(session.context.ledger.digests, state))
        tally.discard(lambda r: _superseded(r, used, digests), quietly=True)
    if not tally.left:
        save(session, replace(state, intent=None))
    return tally.result(f"revision {state.current} is running")


def _tell_of_draining(session: Session) -> None:
    for replica in session.observe().replicas:
        if replica.drains_until and replica.running:
            left = format_duration(max(round(replica.drains_until - clock.monotonic()), 1))
            named = replica.announced and not outlined(replica).takes_tasks
            still = " Until then its service's name still leads to it." * named
            text = f"{replica.name} drains: it has up to {left} to finish its work.{still}"
            session.context.emit(Note(text))


def _superseded(resource: Resource, networks: set[str], digests: Callable[[], set[str]]) -> bool:
    if resource.kind == "pin":
        return resource.name.rpartition(".")[2] not in digests()
    # A network that a spared service still uses cannot be removed, and should not be.
    return resource.kind == "network" and resource.name not in networks


def undo(session: Session, state: State, previous: Spec | None) -> Teardown:
    """Bring back the containers that served before a deploy, and remove all that it made."""
    intent, tally = state.intent, _Tally(session)
    assert intent is not None
    with tally.despite_errors():
        goal, outcome = _bring_back(session, state, intent, previous)
        _report_losses(tally, state, goal, outcome)
        # A replica that did not come back is for the daemon or the next deploy to replace.
        unrecoverable = len(tally.left)
        restored = [(p, p.replica) for p in outcome.positions if p.replica]
        by_slot = {(it.service, it.slot): it.policy for it in intent.serving}
        policies = {it.id: it.policy for it in intent.serving}
        policies |= {replica.id: by_slot[replica.place] for _, replica in restored}
        tally.left += session.sweep({*intent.containers, *policies}, policies, goal.hurried)
        if previous:
            session.executor.restrict(previous)
        tally.discard(lambda resource: resource.name not in intent.resources)
        # One that was not waited for has proved nothing.
        proven = {r.id: r.run for p, r in restored if p.condition.good and p.condition.evidence}
        if len(tally.left) == unrecoverable:
            state = replace(state, intent=None, proven=state.proven | proven)
        save(session, state)
    if not intent.containers:
        return tally.result("nothing else was touched" if intent.resources else "")
    return tally.result(
        f"revision {state.current} is back" if previous else "the rest is as it was"
    )


def _bring_back(
    session: Session, state: State, intent: Intent, previous: Spec | None
) -> tuple[Goal, Plan]:
    context = session.context
    session.dispatcher.settle()
    session.dispatcher.forgive()
    seen = session.look(fresh=True)
    for warning in lasting_effects(intent, seen):
        context.warn(warning)
    goal = undo_goal(context.project, intent, previous, seen, restarted=set(seen.starts))
    session.dispatcher.starts.clear()
    if goal.slots and previous:
        context.emit(Note(f"Bringing back revision {state.current}."))
    session.observer.proven = state.proven
    return goal, session.converge(goal)


def _report_losses(tally: _Tally, state: State, goal: Goal, outcome: Plan) -> None:
    context = tally.session.context
    failures = tally.session.inquest.all(goal.spec, outcome.failures)
    for failure in failures:
        context.emit(failure)
        tally.note(f"{failure.replica} is not ready again", failure.cause)
    if failures:
        context.save_report("deploy", state.current, "the undo failed", failures)


def down(session: Session, *, volumes: bool) -> Teardown:
    context, tally = session.context, _Tally(session)
    spec = mark_gone(session, volumes)
    with tally.despite_errors():
        tally.left += session.sweep()
        tally.discard(lambda resource: volumes or resource.kind != "volume")
        named = [r for r in context.provider.resources(context.project) if r.kind == "volume"]
        if named and not volumes:
            tally.kept.append(f"{count(len(named), 'named volume')} (--volumes removes those too)")
        if spec and volumes and not tally.left and (others := _adopted_volumes(session, spec)):
            tally.kept.append(f"{listed(others)}, which readyup did not make (`docker volume rm`)")
        if spec and volumes:
            empty_queues(session, spec)
        if not tally.left:
            context.ledger.clear()
    return tally.result()


def empty_queues(session: Session, spec: Spec) -> None:
    """Our own store's tasks go with its volume. An outside one has none to remove."""
    url = store.outside_url(spec)
    if url and any(service.takes_tasks for service in spec.services.values()):
        prefix = queue_name(spec.name, "")
        try:
            session.observer.store.purge(prefix, url)
        except ReadyupError as error:
            session.context.warn(f"The keys {prefix}* stay in the outside store: {error}")


def _adopted_volumes(session: Session, spec: Spec) -> list[str]:
    """Once ours are removed, the revision's volumes that still exist are Compose's or another's."""
    services = [service for service in spec.services.values() if service.replicas]
    keys = {mount.get("source") for s in services for mount in s.config.get("volumes", [])}
    defined = spec.model.get("volumes", {}).items()
    names = {it["name"] for key, it in defined if key in keys and not it.get("external")}
    with suppress(ConfigError):
        gone = session.context.provider.missing(spec, services, lambda _: None) if names else []
        return sorted(names - set(gone))
    return []


def mark_gone(session: Session, volumes: bool) -> Spec | None:
    """Record first that the project is gone, or a daemon would bring it back."""
    context, spec = session.context, None
    try:
        state = context.ledger.load()
        if spec := context.ledger.current(state):
            session.learn(spec)
    except NewerLedgerError:
        raise
    except LedgerError as error:
        context.warn(f"{str(error).partition('. Restore')[0]}. Going by the containers' labels.")
        state = State()
    try:
        context.ledger.save(State(state.counter, intent=Intent("down", volumes=volumes)))
    except LedgerError as error:
        # Taking a project down is how a full disk gets freed.
        context.warn(f"{error} Going on without a record.")
        context.ledger.clear()
    return spec


class Ways(NamedTuple):
    """How each kind of intent is carried out."""

    finish: Callable[[Session, State, Spec], Teardown]
    undo: Callable[[Session, State, Spec | None], Teardown]
    down: Callable[[Session, bool], Teardown]


ON_ENGINES = Ways(finish, undo, lambda session, volumes: down(session, volumes=volumes))


def recover(session: Session, state: State, ways: Ways, *, undoing: bool) -> Teardown | None:
    """Complete what an earlier command left. Without `undoing`, a rollout is left to the caller."""
    context, intent = session.context, state.intent
    if intent is None or intent.phase == "kept" or (intent.phase == "rollout" and not undoing):
        return None
    previous = context.ledger.current(state)
    if previous:
        session.learn(previous)
    if intent.phase == "down":
        context.emit(Note("Finishing an interrupted teardown."))
        result = ways.down(session, intent.volumes)
    elif intent.phase == "finish" and previous:
        context.emit(Note(f"Finishing the interrupted deploy of revision {intent.revision}."))
        result = ways.finish(session, state, previous)
    else:
        context.emit(Note(f"Undoing the interrupted deploy of revision {intent.revision}."))
        result = ways.undo(session, state, previous)
    context.emit(Note(result.summary, "info" if result.complete else "warning"))
    session.dispatcher.forgive()
    session.dispatcher.starts.clear()
    return result


def save(session: Session, state: State) -> None:
    try:
        session.context.ledger.prune(session.context.ledger.save(state))
    except LedgerError as error:
        # The containers are as they should be, and repeating the intent changes nothing.
        session.context.warn(str(error))
