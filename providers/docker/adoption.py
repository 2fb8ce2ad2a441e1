"""Stops Compose's containers for `deploy --adopt`, and then gives them back or removes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from readyup.providers.docker.api.client import ConflictError
from readyup.providers.docker.domains.engines import engines_of, for_each
from readyup.providers.docker.images.tag import add_tag
from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import NOTHING_TOUCHED, RefusedError, UnavailableError
from readyup.supervisor.events import Note
from readyup.supervisor.model.intent import ComposeContainer, RolloutIntent
from readyup.supervisor.model.listing import ListedContainer
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import ANY_ADDRESS, NO_RESTART, Replica, RestartPolicy
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service
from readyup.supervisor.operations.checks.compose_project import (
    compose_containers,
    containers_to_adopt,
)
from readyup.supervisor.planner.adoption.containers import (
    blockers,
    in_start_order,
    records_of,
    without_replaced,
)
from readyup.supervisor.planner.data.compose_conflicts import ADOPT_HINT
from readyup.supervisor.planner.deploy.undo_containers import made_by
from readyup.supervisor.reconcile.cleanup_result import CleanupResult
from readyup.supervisor.reconcile.reconciler import Reconciler
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.retry import UNAVAILABLE_TIMEOUT, retry
from readyup.supervisor.util.text import listed

T = TypeVar("T")

# How long an undo waits for a container that was healthy, before it starts the dependents anyway.
_HEALTH_TIMEOUT = 120.0
_HEALTH_INTERVAL = 0.25
# How long it repeats a start that the engine refuses.
_START_TIMEOUT = 3.0


def records_for(
    context: Context, request: ResolvedRequest, state: LedgerState
) -> list[ComposeContainer]:
    """Inspect the containers again, since a build or a recovery has come in between."""
    if not request.adopted:
        return []
    if state.adopting:
        raise UnavailableError(
            "An earlier `deploy --adopt` was interrupted, and could not be recovered. "
            f"{NOTHING_TOUCHED} Try again."
        )
    present = {it.id: it for it in containers_to_adopt(context, request.spec, state)}
    if present.keys() != {it.id for it in request.adopted}:
        raise UnavailableError(
            f"Compose's containers have just changed. {NOTHING_TOUCHED} Try again."
        )
    latest = [replace(present[it.id], service=it.service) for it in request.adopted]
    return records_of(request.spec, latest)


def without_replaced_replicas(
    context: Context, intent: RolloutIntent, replicas: Sequence[Replica]
) -> RolloutIntent:
    """Return the intent without the replicas that Compose has replaced, which no undo restores."""
    if {it.id for it in intent.serving} <= {it.id for it in replicas}:
        return intent
    theirs = {it.compose_service for it in _list(context) if it.is_compose_replica}
    remaining = without_replaced(intent, replicas, theirs)
    if names := sorted({it.service for it in intent.serving if it not in remaining.serving}):
        context.warn(
            f"Compose has replaced {listed(names)}, so readyup leaves Compose's containers in "
            f"place. {ADOPT_HINT}"
        )
    return remaining


class Adoption:
    """Acts on the containers that an intent has recorded. Each step can be repeated."""

    def __init__(self, reconciler: Reconciler, records: Sequence[ComposeContainer]) -> None:
        self._reconciler, self._records = reconciler, records
        self._runtime, self._session = reconciler.runtime, reconciler.session
        self._context = reconciler.session.context
        # The services of which `give_back` has found a container removed.
        self.gone: frozenset[str] = frozenset()

    def stop(self) -> bool:
        """Stop the containers, dependents first. Return False if the command was interrupted."""
        names = listed(sorted(it.name for it in self._records))
        self._context.emit_masked(Note(f"Taking over from Compose: {names}."))
        for group in reversed(in_start_order(self._records)):
            if self._context.cancel.is_set():
                return False
            self._for_each(group, self._stop)
        return not self._context.cancel.is_set()

    def _stop(self, record: ComposeContainer, container: Replica) -> None:
        # The new name frees a `container_name`, and tells an undo that a stop may have begun.
        if container.container_name == record.name:
            self._runtime.rename(container, f"{record.id[:12]}_{record.name}")
        if container.policy != NO_RESTART:
            self._runtime.set_policy(container, NO_RESTART)
        if container.alive:
            self._runtime.stop(container, container.grace)
        if container.writable:
            self._runtime.set_held(container, True)

    def remove(self, result: CleanupResult) -> None:
        """Remove the containers, after the commit. Their volumes stay."""
        removed = []

        def remove(record: ComposeContainer, container: Replica) -> None:
            try:
                if container.alive:
                    self._runtime.stop(container, container.grace)
                self._runtime.remove(container)
                removed.append(record)
            except RefusedError as error:
                result.note(f"Compose's container {record.name}", error)

        self._find()
        self._for_each(self._records, remove)
        result.removed["container"] += len(removed)
        result.note_unreachable(self._runtime.unreachable_hosts())

    def give_back(self, intent: RolloutIntent, result: CleanupResult) -> int:
        """Restore the containers' names, states and restart policies, dependencies first.

        Return how many of the problems in `result` would not go away if this were repeated.
        """
        self._context.emit(Note("Restoring Compose's containers."))
        replicas = self._reconciler.observe_with_retry(fresh=True).replicas
        present = self._find()
        unreachable = self._runtime.unreachable_hosts()
        gone = [it for it in self._records if it.id not in present and it.host not in unreachable]
        self.gone = frozenset(it.service for it in gone)
        if names := sorted(it.name for it in gone):
            self._context.warn(
                f"Something other than readyup has removed Compose's {listed(names)}."
            )
        failed = []

        def restore(record: ComposeContainer, container: Replica) -> None:
            others = blockers(intent, container, replicas)
            if new := [it.name for it in others if made_by(intent, it)]:
                raise RefusedError(f"{listed(new)} is still running on the data of {record.name}")
            # A restart policy would start it beside the others at the next boot.
            self._restore(record, container, NO_RESTART if others else record.policy)
            try:
                self._start(record, others)
            except RefusedError as error:
                failed.append(record)
                result.note(f"Compose's container {record.name}", error)

        for group in in_start_order(self._records):
            self._for_each(group, restore)
        result.note_unreachable(self._runtime.unreachable_hosts())
        return len(failed)

    def _restore(self, record: ComposeContainer, container: Replica, policy: RestartPolicy) -> None:
        is_renamed = container.container_name != record.name
        if container.alive and is_renamed:
            # The engine continues a stop that a killed command has asked for.
            self._runtime.stop(container, container.grace)
        if container.is_held:
            self._runtime.set_held(container, False)
        if container.policy != policy:
            self._runtime.set_policy(container, policy)
        if record.is_built:
            self._restore_image_name(record)
        if is_renamed:
            try:
                self._runtime.rename(container, record.name)
            except ConflictError as error:
                self._context.warn(
                    f"Compose's {record.name} could not be given its original name: {error}"
                )

    def _restore_image_name(self, record: ComposeContainer) -> None:
        """Otherwise the next `docker compose up` would run the build that has just failed."""
        if engine := engines_of(self._runtime).get(record.host):
            with ignoring(RefusedError):
                data = engine.api.get(f"/containers/{record.id}/json")
                if not data["Image"].endswith(name := data["Config"]["Image"]):
                    add_tag(engine.api, data["Image"], name)

    def _start(self, record: ComposeContainer, others: Sequence[Replica]) -> None:
        container = self._runtime.inspect(record.id)
        if not (record.was_running and container) or container.alive:
            return
        if others:
            names = listed([it.name for it in others])
            self._context.warn(
                f"Compose's {record.name} stays stopped, because its data is in use by {names}."
            )
            return
        spec, service = Revision(self._context.project), Service(record.service)
        start = partial(
            self._runtime.start, spec, service, container, announced=True, addresses=ANY_ADDRESS
        )
        # No daemon will try again later.
        retry(start, on=RefusedError, timeout=_START_TIMEOUT, pause=0.5)
        if record.was_healthy:
            self._wait_until_healthy(record)

    def _wait_until_healthy(self, record: ComposeContainer) -> None:
        """Wait as Compose would, since a dependent may exit if it starts too early."""
        deadline = clock.monotonic() + _HEALTH_TIMEOUT
        while (it := self._runtime.inspect(record.id)) and it.alive:
            with ignoring(RefusedError):
                if self._runtime.exec(it, it.healthcheck, timeout=it.health_timeout).exit_code == 0:
                    return
            if clock.monotonic() > deadline:
                raise RefusedError("it started, but did not become healthy")
            clock.sleep(_HEALTH_INTERVAL)
        raise RefusedError("it started, but then exited")

    def _find(self) -> set[str]:
        """Return the ids of the containers that exist. With several hosts, this locates them."""
        return {it.id for it in _list(self._context)}

    def _for_each(
        self, records: Sequence[ComposeContainer], work: Callable[[ComposeContainer, Replica], None]
    ) -> None:
        def run(record: ComposeContainer) -> None:
            if container := self._runtime.inspect(record.id):
                work(record, container)

        self._session.check_lock()
        for_each(lambda it: _with_retry(partial(run, it)), records)


def _list(context: Context) -> list[ListedContainer]:
    return _with_retry(partial(compose_containers, context))


def _with_retry(work: Callable[[], T]) -> T:
    return retry(work, on=UnavailableError, timeout=UNAVAILABLE_TIMEOUT, pause=0.1, max_pause=2)
