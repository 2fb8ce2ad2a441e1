"""Runs a watch's deploys and restarts through the transaction, and keeps each failure as it is."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields, replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError, LedgerError
from readyup.supervisor.events import Event, Failure, Teardown, Verdict
from readyup.supervisor.model.intent import DownIntent
from readyup.supervisor.model.records import WATCH, LedgerState
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.model.stopped import Stopped
from readyup.supervisor.operations import commands
from readyup.supervisor.operations.deploy.ledger_requests import Restart
from readyup.supervisor.operations.deploy.requests import FromFile, Request
from readyup.supervisor.operations.transaction import Options
from readyup.supervisor.operations.watching.newer_edits import NewerEdits
from readyup.supervisor.planner.data.baseline import Baseline
from readyup.supervisor.planner.goal import dependents_to_restart
from readyup.supervisor.planner.watching.watch import Update
from readyup.supervisor.state.ledger import Ledger
from readyup.supervisor.state.reports import Source
from readyup.supervisor.util.log import ignoring

# An edit waits this long for another command to finish.
LOCK_WAIT = 600.0


def is_protected(state: LedgerState) -> bool:
    return bool((state.current or state.unfinished) and state.owner and state.owner.is_protected)


def is_deployed(state: LedgerState) -> bool:
    return bool(state.current or state.unfinished) and not isinstance(state.intent, DownIntent)


def require_unprotected(project: str, has_protection: bool) -> None:
    if has_protection:
        raise ConfigError(
            f"{project} is protected here, and `watch` would deploy every edit immediately. "
            f"{NOTHING_TOUCHED} Use `readyup deploy`, or another target."
        )


@dataclass(frozen=True)
class _Deploy(FromFile):
    """A deploy that also restarts some services, and runs no canary."""

    restart: Collection[str] = ()
    # The first is an ordinary deploy. Later ones keep synced files and stopped services.
    is_first: bool = False
    was_deployed: bool = False
    description = WATCH

    def resolve(self, backend: Backend, context: Context, base: Baseline) -> ResolvedRequest:
        require_unprotected(context.project, is_protected(base.state))
        # A `down` may have run while this waited for the lock.
        if self.was_deployed and not is_deployed(base.state):
            raise ConfigError(
                f"{context.project} was taken down; run `readyup deploy` to start it again."
            )
        if self.is_first:
            resolved = super().resolve(backend, context, base)
        else:
            state = replace(base.state, synced=[], stopped=Stopped(base.stopped.services))
            resolved = super().resolve(backend, context, replace(base, state=state))
            resolved = replace(resolved, resumed=frozenset())
        return replace(resolved, restart=resolved.scope & {*self.restart}, is_from_watch=True)


@dataclass(frozen=True)
class _Restart(Restart):
    """A restart that may follow one which has failed."""

    absorbs_unfinished_deploy = True

    def resolve(self, backend: Backend, context: Context, base: Baseline) -> ResolvedRequest:
        require_unprotected(context.project, is_protected(base.state))
        unfinished = base.state.unfinished
        if unfinished and unfinished.revision == base.state.current:
            base = replace(base, state=replace(base.state, intent=None))
        elif unfinished:
            raise ConfigError(
                f"Another command left a deploy of {context.project} unfinished; run `readyup "
                "deploy`."
            )
        # A service may have been stopped while this waited for the lock.
        resolved = super().resolve(backend, context, base)
        return replace(resolved, resumed=frozenset(), is_from_watch=True)


class _Ledger(Ledger):
    """A ledger that holds an update's failure report back, since an edit is likely to follow."""

    held: tuple[Source, int | None, str, list[Failure]] | None = None

    def save_report(
        self, source: Source, revision: int | None, summary: str, failures: list[Failure]
    ) -> None:
        # A replica that was found dead is about to be removed, and its log with it.
        if revision is None and any(it.status for it in failures):
            super().save_report(source, revision, summary, failures)
        else:
            self.held = source, revision, summary, failures


class Updater:
    """Makes one watch's updates. Each replaces the history entry of the one before."""

    def __init__(
        self,
        backend: Backend,
        context: Context,
        from_file: Callable[[Spec, bool], FromFile],
        edits: NewerEdits,
    ) -> None:
        """`from_file` makes a deploy's request for a spec, which is partial or not."""
        self._backend, self._from_file, self._emit = backend, from_file, context.emit
        self._ledger = _Ledger(context.ledger.storage)
        self._context = replace(
            context, ledger=self._ledger, emit=self._forward, explains_slow_starts=True
        )
        self._edits = edits
        self._own_revisions: set[int] = set()
        # Whether the project has been deployed during this watch. If it then is not, that is due to
        # a `down`, which no edit may undo.
        self.was_deployed = False

    def run(
        self, spec: Spec, update: Update, *, partial: bool, is_first: bool, yields: bool
    ) -> Verdict:
        """`partial` says that the spec has only some of the file's services.

        If the update `yields`, a newer edit ends its wait for anything but a job.
        """
        options = Options(
            keep_failed=True,
            keeps_volumes=True,
            lock_wait=LOCK_WAIT,
            superseded=frozenset(self._own_revisions),
            is_overtaken=self._edits.has_cancelled,
        )
        state = self._ledger.load()
        known = {it.revision for it in state.history}
        request = self._request(spec, update, partial, is_first)
        self.was_deployed |= bool(state.current) and is_deployed(state)
        services = [name for name, it in spec.services.items() if yields and not it.is_job]
        with self._edits.during_update(services) as cancel:
            context = replace(self._context, cancel=cancel)
            verdict = commands.deploy(self._backend, context, request, options)
        is_failure_kept = bool(verdict.teardown.kept) and not verdict.teardown.kept_volumes
        self.was_deployed |= verdict.ok or is_failure_kept
        self._own_revisions &= known
        if verdict.revision is not None and verdict.revision not in known:
            self._own_revisions.add(verdict.revision)
        return verdict

    def save_last_report(self) -> None:
        """Save the report of the last failure, for `readyup why`."""
        with ignoring(LedgerError):
            if self._ledger.held:
                Ledger(self._ledger.storage).save_report(*self._ledger.held)

    def _request(self, spec: Spec, update: Update, partial: bool, is_first: bool) -> Request:
        if not update.is_deploy:
            return _Restart(update.restart, spec.timeout)
        dependents = dependents_to_restart(spec, update.services)
        if not update.is_whole:
            # Unlike `deploy SERVICE`, this leaves the dependencies and their synced files alone.
            names = update.services | dependents
            services = {name: it for name, it in spec.services.items() if name in names}
            spared = sorted({*spec.spared, *spec.services} - names)
            spec, partial = replace(spec, services=services, spared=spared), True
        request = replace(self._from_file(spec, partial), recreate=update.rebuild)
        request = request if is_first else replace(request, named=())
        values = {it.name: getattr(request, it.name) for it in fields(request)}
        return _Deploy(
            **values, restart=update.restart, is_first=is_first, was_deployed=self.was_deployed
        )

    def _forward(self, event: Event) -> None:
        self._edits.note(event)
        # What an update has removed or kept is of interest only if something went wrong.
        if not (isinstance(event, Teardown) and event.complete):
            self._emit(event)
