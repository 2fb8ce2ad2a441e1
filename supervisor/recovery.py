"""Takes a project down, and completes the work that an earlier command has left in the ledger."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from readyup.supervisor.errors import (
    IncompleteError,
    LedgerError,
    NotWrittenError,
    ReadyupError,
    UnavailableError,
)
from readyup.supervisor.events import Note, Teardown
from readyup.supervisor.model.handlers import queue_name
from readyup.supervisor.model.intent import DownIntent, FinishIntent, RolloutIntent
from readyup.supervisor.model.owner import origin_labels
from readyup.supervisor.model.records import State
from readyup.supervisor.model.replica import Replica, Resource
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.operations.ownership import require_owner
from readyup.supervisor.planner.data_warnings import Use
from readyup.supervisor.planner.ledger_view import Account, with_adopted
from readyup.supervisor.reconcile.session import Context, Session
from readyup.supervisor.state.ledger import DamagedLedgerError, NewerLedgerError
from readyup.supervisor.store import config as store


@dataclass(frozen=True)
class Extent:
    """What a teardown removes."""

    containers: Callable[[Replica], bool]
    volumes: bool = False
    # The names of the volumes that stay in any case.
    external: Collection[str] = ()
    # The hosts that did not answer when it was checked whose the project is, with the reasons.
    unchecked: Mapping[str, str] = field(default_factory=dict)


class Ways(NamedTuple):
    """How a provider lists what runs, and carries out each kind of intent."""

    inventory: Callable[[Session], Sequence[Replica]]
    # Returns what a revision's services write to.
    mounts: Callable[[Spec], list[Use]]
    finish: Callable[[Session, State, FinishIntent, Spec], Teardown]
    # The last argument says that this process runs a first deploy, and so may delete its volumes.
    undo: Callable[[Session, State, RolloutIntent, Spec | None, bool], Teardown]
    down: Callable[[Session, State, Spec | None, Extent], Teardown]


def take_down(session: Session, ways: Ways, *, volumes: bool) -> Teardown:
    """Remove all that has the project's label, whatever the ledger knows of it."""
    context = session.context
    # With no engine to ask, nothing may be touched, not even the ledger.
    replicas = ways.inventory(session)
    unchecked = dict(context.provider.silent())
    state, spec = _read_leniently(session)
    require_owner(context, "down", Account(state, spec, context.ledger.digests), replicas)
    unchecked |= context.provider.silent()
    external = {*state.external, *context.caller.external_volumes()}
    external.update(spec.external_volumes if spec else ())
    mounts = ways.mounts(spec) if spec else []
    mounts += [it for it in state.mounts if not (spec and it.slot.service in spec.services)]
    # The record comes first, or a daemon would bring the project back.
    state = State(
        state.counter,
        intent=DownIntent(),
        owner=state.owner,
        mounts=mounts,
        external=sorted(external),
        deploys=state.deploys,
        stored=state.stored,
    )
    try:
        state = _record_teardown(context, with_adopted(state, replicas, ()))
    except UnavailableError as error:
        raise IncompleteError(
            f"{str(error).rstrip('.')}. Nothing was removed yet, but the ledger may have recorded "
            "the teardown, and then the daemon or the next command carries it out. Run "
            "`readyup down` again."
        ) from error
    extent = Extent(lambda replica: replica.host not in unchecked, volumes, external, unchecked)
    return ways.down(session, state, spec, extent)


def _record_teardown(context: Context, state: State) -> State:
    try:
        return context.ledger.save(state)
    except LedgerError as error:
        # Taking a project down is how a full disk gets freed.
        context.warn(f"{error} Going on without a record.")
        context.ledger.clear()
        return state


def _read_leniently(session: Session) -> tuple[State, Spec | None]:
    context, state = session.context, State()
    try:
        state = context.ledger.load()
        if spec := context.ledger.current(state):
            session.learn(spec)
    except NewerLedgerError:
        raise
    except LedgerError as error:
        problem = error.problem if isinstance(error, DamagedLedgerError) else error
        context.warn(f"{problem} Going by the containers' labels.")
        return state, None
    return state, spec


def needs_recovery(state: State, *, undoing: bool) -> bool:
    """Without `undoing`, a rollout is left for the caller to take over."""
    intent = state.intent
    return (
        undoing
        if isinstance(intent, RolloutIntent)
        else isinstance(intent, FinishIntent | DownIntent)
    )


def recover(session: Session, state: State, previous: Spec | None, ways: Ways) -> Teardown | None:
    """Complete what an earlier command left, which must not be stale. No volume is deleted."""
    context, intent = session.context, state.intent
    if isinstance(intent, DownIntent):
        context.emit(Note("Finishing an interrupted teardown."))
        account = Account(state, None, context.ledger.digests)
        result = ways.down(session, state, None, Extent(account.knows, external=state.external))
    elif isinstance(intent, FinishIntent) and previous:
        context.emit(Note(f"Finishing the interrupted deploy of revision {intent.revision}."))
        session.executor.origin = origin_of(state)
        result = ways.finish(session, state, intent, previous)
    elif isinstance(intent, RolloutIntent):
        context.emit(Note(f"Undoing the interrupted deploy of revision {intent.revision}."))
        result = roll_back(session, state, intent, previous, ways, first=False)
    else:
        return None
    context.emit(Note(result.summary, "info" if result.complete else "warning"))
    session.dispatcher.forgive()
    session.dispatcher.starts.clear()
    return result


def roll_back(
    session: Session,
    state: State,
    intent: RolloutIntent,
    previous: Spec | None,
    ways: Ways,
    *,
    first: bool,
) -> Teardown:
    session.dispatcher.settle()
    # What an undo makes is of the old revision. It bears the failed deploy's id, so that an undo
    # which is cut short and repeated does not make a second one beside it.
    session.executor.origin = origin_labels(intent.deploys[-1], state.current, state.owner)
    return ways.undo(session, state, intent, previous, first)


def origin_of(state: State) -> dict[str, str]:
    """Return the labels for what is made of the current revision, outside a deploy."""
    return origin_labels(state.deploy, state.current, state.owner)


def save(session: Session, state: State) -> None:
    try:
        session.context.ledger.prune(session.context.ledger.save(state))
    except ReadyupError as error:
        # The containers are as they should be, and repeating the intent changes nothing.
        session.context.warn(str(error))


def forget_project(
    session: Session, state: State, extent: Extent, kept: Sequence[Resource]
) -> None:
    """End the ledger of a project that is down, but for whose its data is and where that lies."""
    ledger, mounts = session.context.ledger, [] if extent.volumes else state.mounts
    rest = replace(state, intent=None, mounts=mounts)
    try:
        ledger.clear(but=rest if kept or mounts else None)
    except NotWrittenError:
        ledger.clear()


def empty_queues(session: Session, spec: Spec) -> None:
    """Our own store's tasks go with its volume. An outside one has none to remove."""
    url = store.outside_url(spec)
    if url and any(service.takes_tasks for service in spec.services.values()):
        prefix = queue_name(spec.name, "")
        try:
            session.observer.store.purge(prefix, url)
        except ReadyupError as error:
            session.context.warn(f"The keys {prefix}* stay in the outside store: {error}")
