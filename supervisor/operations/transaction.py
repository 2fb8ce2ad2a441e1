"""The one sequence of steps by which every command changes a project, on every backend.

    lock -> validate -> recover -> write the intent -> apply -> commit or undo -> finish

The backend's `Rollout` does the work of each step. This module sets their order, and makes every
write to the ledger's state. An intent stays in the ledger until its work is complete, so that the
next command or the daemon can continue after a SIGKILL.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.rollout import NotReady, PreparedRollout, Rollout, StoppingRollout
from readyup.supervisor.errors import (
    CommitUnknownError,
    ConfigError,
    ImageError,
    IncompleteError,
    Interrupted,
    LedgerError,
    NotWrittenError,
    ReadyupError,
    UnavailableError,
)
from readyup.supervisor.events import Note, Teardown, Verdict, timestamp
from readyup.supervisor.model.intent import (
    DownIntent,
    FinishIntent,
    KeptIntent,
    RolloutIntent,
    StopIntent,
)
from readyup.supervisor.model.owner import origin_labels
from readyup.supervisor.model.records import HistoryEntry, LedgerState, images_of
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.operations import prune, schedules
from readyup.supervisor.operations.checks.compose_project import (
    left_to_compose,
    refuse_compose_project,
    with_adopted_mounts,
)
from readyup.supervisor.operations.checks.ownership import require_owner
from readyup.supervisor.operations.checks.preflight import (
    load_baseline,
    load_ledger_or_empty,
    require_every_host,
    require_outside_store,
)
from readyup.supervisor.operations.deploy import verdicts
from readyup.supervisor.operations.deploy.requests import FromFile, Request
from readyup.supervisor.operations.installed_daemon import DaemonUpkeep, remove_after_down
from readyup.supervisor.operations.stopped_services import leave_stopped_out, stop_scheduled_runs
from readyup.supervisor.planner.cleanup import resource_cleanup
from readyup.supervisor.planner.cleanup.resource_cleanup import TeardownScope
from readyup.supervisor.planner.data.ledger_view import LedgerView
from readyup.supervisor.planner.deploy.commit import (
    Commit,
    changed_services,
    committed_state,
    inherited_commit,
    state_with_intent,
)
from readyup.supervisor.planner.deploy.job_runs import pending_jobs
from readyup.supervisor.state.commit import commit
from readyup.supervisor.state.lock import locked, user_at_host
from readyup.supervisor.util import clock
from readyup.supervisor.util.git import GitReader
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)

_NOTHING_TO_RESTORE = "nothing was touched"
# git has had the whole deploy to answer, and gets only this much more.
_GIT_TIMEOUT = 0.1


@dataclass(frozen=True)
class Options:
    """The options that all deploying commands share."""

    keep_failed: bool = False
    lock_wait: float = 0.0
    # Proceed even if the project belongs to another target or folder.
    replace: bool = False
    # The revisions of a watch's earlier deploys, which leave the history once they are unused.
    superseded: frozenset[int] = frozenset()
    # Whether an interrupt came from a watch's newer edit. It then counts as a failure.
    is_overtaken: Callable[[], bool] = bool
    # Whether even the undo of a first deploy keeps its volumes. Ctrl-C is how a watch ends.
    keeps_volumes: bool = False


def deploy(backend: Backend, context: Context, request: Request, options: Options) -> Verdict:
    """Deploy the request, and return the verdict.

    Once the intent is written, a failure is part of the verdict, except for `CommitUnknownError`.
    An error that is raised earlier has changed nothing, unless it says that a recovery came first.
    """
    began = clock.monotonic()
    with (
        closing(
            GitReader(context.caller.source()[0] if isinstance(request, FromFile) else "")
        ) as git,
        begin(backend, context, request.command, options.lock_wait) as transaction,
    ):
        return _Deploy(transaction, request, options, began, git).run()


def down(backend: Backend, context: Context, *, volumes: bool, lock_wait: float) -> Teardown:
    """Remove everything that has the project's label, even if the ledger does not know it."""
    with begin(backend, context, "down", lock_wait) as transaction:
        return transaction.take_down(volumes=volumes)


def record_synced(context: Context, containers: Collection[str]) -> None:
    """Record that these containers are about to get synced files. The caller holds the lock."""
    state = context.ledger.load()
    if (state.current or state.intent) and not {*containers} <= {*state.synced}:
        present = context.containers.find({PROJECT_LABEL: context.project})
        is_partial = bool(context.containers.unreachable_hosts())
        kept = (it for it in state.synced if is_partial or it in present)
        context.ledger.save(replace(state, synced=sorted({*kept, *containers})))


@contextmanager
def begin(backend: Backend, context: Context, command: str, wait: float) -> Iterator[Transaction]:
    storage = context.ledger.storage
    with (
        locked(storage, context.project, command, wait, context.emit, context.cancel) as lock,
        closing(backend.rollout(context, lock)) as rollout,
    ):
        log.debug("%s holds the lock of %s", command, context.project)
        yield Transaction(backend, context, rollout)


@dataclass(frozen=True)
class Transaction:
    """The steps that complete an intent. The caller holds the project's lock."""

    backend: Backend
    context: Context
    rollout: Rollout

    def recover(
        self, state: LedgerState, current: Revision | None, *, undoes_edit: bool = False
    ) -> Teardown | None:
        """Complete an earlier command's intent, which must not be stale. No volume is deleted.

        With `undoes_edit`, a failed update that `watch` has left is undone too.
        """
        context, intent = self.context, state.intent
        if isinstance(intent, DownIntent):
            context.emit(Note("Finishing an interrupted teardown."))
            ledger = LedgerView(state, None, context.ledger.digests)
            result = self._remove(state, None, resource_cleanup.scope_of_recovered_down(ledger))
        elif isinstance(intent, FinishIntent) and current:
            context.emit(Note(f"Finishing the interrupted deploy of revision {intent.revision}."))
            result = self.finish(state, intent, current)
        elif isinstance(intent, RolloutIntent):
            context.emit(Note(f"Undoing the interrupted deploy of revision {intent.revision}."))
            result = self.undo(state, intent, current, first=False)
        elif isinstance(intent, KeptIntent) and undoes_edit and state.has_failed_edit:
            context.emit(Note("Undoing the failed update from `readyup watch`."))
            state = context.ledger.save(replace(state, intent=intent.rollout))
            result = self.undo(state, intent.rollout, current, first=False)
        elif isinstance(intent, StopIntent) and current:
            context.emit(Note("Finishing an interrupted stop."))
            result = self.finish_stop(state, intent, current)
        else:
            return None
        context.emit(Note(result.summary, "info" if result.complete else "warning"))
        return result

    def finish(self, state: LedgerState, intent: FinishIntent, spec: Revision) -> Teardown:
        log.debug("finishing revision %d", intent.revision)
        result = self.rollout.finish(state, intent, spec)
        if result.complete:
            self._save(replace(state, intent=None))
        return replace(result, restored=f"revision {state.current} is running")

    def undo(
        self, state: LedgerState, intent: RolloutIntent, previous: Revision | None, *, first: bool
    ) -> Teardown:
        log.debug("undoing revision %d; its volumes may be deleted: %s", intent.revision, first)
        result = self.rollout.undo(state, intent, previous, first=first)
        if result.not_given_back:
            state = with_adopted_mounts(self.context, state, result.not_given_back)
        if result.is_finished:
            if previous and state.current and intent.revision != state.current:
                from readyup.supervisor.operations.deploy.undone_secrets import keep_undone_secrets

                keep_undone_secrets(self.context, state.current, previous, intent.revision)
            self._save(replace(state, intent=None, proven={**state.proven, **result.proven}))
        elif not result.is_aborted:
            self._save(state)
        return replace(
            result.teardown, restored=verdicts.describe_restored(state, intent, previous)
        )

    def write_stop_intent(self, state: LedgerState) -> LedgerState:
        try:
            return self.context.ledger.save(state)
        except NotWrittenError:
            raise
        except UnavailableError as error:
            raise IncompleteError(
                f"{str(error).rstrip('.')}. Nothing was stopped yet, but the ledger may have "
                "recorded the stop. If so, the daemon or the next command completes it."
            ) from error

    def finish_stop(self, state: LedgerState, intent: StopIntent, spec: Revision) -> Teardown:
        result = self.stop(intent, spec)
        if result.complete:
            self._save(replace(state, intent=None))
        return replace(result, restored="the services are stopped")

    def stop(self, intent: StopIntent, spec: Revision) -> Teardown:
        """Stop services that the ledger has on record as stopped."""
        assert isinstance(self.rollout, StoppingRollout)
        try:
            stop_scheduled_runs(self.backend, self.context, spec, intent.services, intent.grace)
        except ReadyupError as error:
            why = verdicts.masked_message(self.context, error)
            return Teardown(False, [f"a scheduled run was not stopped ({why})"])
        return self.rollout.stop(spec, intent)

    def take_down(self, *, volumes: bool) -> Teardown:
        backend, context = self.backend, self.context
        # This comes first, so that the ledger stays unchanged if no engine is reachable.
        replicas = self.rollout.inventory()
        unchecked = dict(context.containers.unreachable_hosts())
        ledger = load_ledger_or_empty(context, self.rollout)
        require_owner(backend, context, "down", ledger, replicas)
        if ledger.state.adopting:
            ledger = self._recover_adoption(ledger)
        unchecked |= context.containers.unreachable_hosts()
        spec = ledger.current
        mounts = backend.resources.data_mounts(spec) if spec else []
        state = resource_cleanup.state_for_down(
            ledger, replicas, mounts, context.caller.external_volumes()
        )
        # Without the intent, a daemon would bring the project back.
        state = self._write_down_intent(state)
        scope = resource_cleanup.scope_of_down(state.external, unchecked, volumes=volumes)
        result = self._remove(state, spec, scope)
        if volumes:
            from readyup.supervisor.state import kept_logs

            kept_logs.delete_all(context.ledger.storage, context.warn)
        if result.complete:
            prune.after_down(backend, context, volumes=volumes)
        abandoned = backend.hosts.abandoned() if backend.hosts else []
        kept = [f"everything on {it}, a forgotten host that does not respond" for it in abandoned]
        return replace(result, kept=[*result.kept, *kept, *left_to_compose(context)])

    def _recover_adoption(self, ledger: LedgerView) -> LedgerView:
        """Recover an interrupted `deploy --adopt`, before its record is overwritten."""
        self.recover(ledger.state, ledger.current)
        if (ledger := load_ledger_or_empty(self.context, self.rollout)).state.adopting:
            raise IncompleteError(
                "The interrupted `deploy --adopt` could not be recovered. Run `readyup down` again."
            )
        return ledger

    def _write_down_intent(self, state: LedgerState) -> LedgerState:
        context = self.context
        try:
            try:
                return context.ledger.save(state)
            except LedgerError as error:
                # A user may take a project down to free a full disk, so that must work without a
                # write.
                context.warn(f"{error} Continuing without recording the teardown.")
                context.ledger.clear()
                return state
        except UnavailableError as error:
            raise IncompleteError(
                f"{str(error).rstrip('.')}. Nothing was removed yet, but the ledger may have "
                "recorded the teardown. If so, the daemon or the next command completes it. Run "
                "`readyup down` again."
            ) from error

    def _remove(self, state: LedgerState, spec: Revision | None, scope: TeardownScope) -> Teardown:
        log.debug("taking the project down; its volumes are deleted: %s", scope.volumes)
        result = self.rollout.down(spec, scope)
        if not result.teardown.complete:
            return result.teardown
        ledger = self.context.ledger
        try:
            remove_after_down(self.backend, self.context)
            try:
                ledger.clear(
                    remaining=resource_cleanup.state_after_down(
                        state, scope, has_volumes=result.has_volumes
                    )
                )
            except NotWrittenError as error:
                log.debug("clearing the whole ledger: %s", error)
                ledger.clear()
        except ReadyupError as error:
            why = verdicts.masked_message(self.context, error)
            left = f"the state of the project is unknown ({why})"
            return replace(result.teardown, complete=False, left=[left])
        return result.teardown

    def _save(self, state: LedgerState) -> None:
        try:
            self.context.ledger.prune(self.context.ledger.save(state))
        except ReadyupError as error:
            # The containers are as they should be, and repeating the intent changes nothing.
            self.context.warn(str(error))


class _Deploy:
    """One deploy, rollback, scale, restart or move, from its validation to its verdict."""

    def __init__(
        self,
        transaction: Transaction,
        request: Request,
        options: Options,
        began: float,
        git: GitReader,
    ) -> None:
        self.transaction, self.request, self.options = transaction, request, options
        self.backend, self.context = transaction.backend, transaction.context
        self.rollout, self.ledger = transaction.rollout, transaction.context.ledger
        self.began, self.git = began, git
        inventory = self.rollout.inventory()
        require_every_host(self.context)
        self.base = load_baseline(
            self.backend,
            self.context,
            self.rollout,
            inventory,
            request.command,
            take_over=request.take_over,
        )
        # Decided before any recovery, since the volumes of an earlier attempt may hold data.
        self.is_first = self.base.is_first_deploy
        # The state as it was last read or written.
        self.state = self.base.state
        # The deploy's line in the history. None until its intent is written.
        self.entry: HistoryEntry | None = None

    def run(self) -> Verdict:
        had_intent = self.state.intent is not None
        try:
            verdict = self._run()
        except (ConfigError, Interrupted):
            if self.is_first and self.entry is None:
                self._prune(ok=False)
            raise
        if verdict.teardown.complete and (self.entry or had_intent or not verdict.ok):
            self._prune(ok=verdict.ok)
        return verdict

    def _prune(self, *, ok: bool) -> None:
        if not self.base.outdated:
            prune.after_deploy(self.backend, self.context, self.state, ok=ok)
        elif ok:
            self.context.emit(
                Note("Old images were not removed, because the ledger was out of date.")
            )

    def _run(self) -> Verdict:
        backend, context = self.backend, self.context
        try:
            resolved = self.request.resolve(backend, context, self.base)
            resolved = leave_stopped_out(
                backend, context, self.rollout, resolved, self.base, self.request.command
            )
            backend.images.distribute_images(
                resolved.spec, resolved.services, context.emit_masked, context.cancel
            )
        except ImageError as error:
            return self._fail_without_image(error)
        self.rollout.add_revision(resolved.spec)
        require_outside_store(context, resolved)
        schedules.require_support(backend, resolved.spec)
        undoing = not self.request.absorbs_unfinished_deploy
        must_recover = self.state.needs_recovery(undoing=undoing) or (
            undoing and self.state.has_failed_edit
        )
        # The deploy that this one takes over may have started what this one leaves stopped.
        if not (must_recover or (self.state.unfinished and resolved.stopped)):
            return self._roll_out(resolved)
        self.rollout.validate(resolved, self.base)
        try:
            if must_recover:
                self.transaction.recover(self.state, self.base.previous, undoes_edit=undoing)
            else:
                self._stop_again(resolved)
            self.state = self.ledger.load()
            if self.base.state.adopting and not resolved.adopted:
                refuse_compose_project(context, resolved.spec, self.state)
            self.base = replace(self.base, state=self.state)
            return self._roll_out(resolved)
        except (ConfigError, UnavailableError, Interrupted) as error:
            raise verdicts.after_recovery(error) from error

    def _stop_again(self, resolved: ResolvedRequest) -> None:
        result = self.transaction.stop(StopIntent(sorted(resolved.stopped)), resolved.spec)
        if not result.complete:
            raise IncompleteError(
                f"Services that should be stopped may still be running: {'; '.join(result.left)}."
            )

    def _roll_out(self, resolved: ResolvedRequest) -> Verdict:
        context = self.context
        unused = verdicts.unused_volume_notes(self.backend, context, self.state, resolved.spec)
        prepared = self.rollout.prepare(resolved, self.base, secrets.token_hex(8))
        # If a host has become unreachable meanwhile, the intent lacks its containers, and an undo
        # would not restore them.
        require_every_host(context)
        if context.cancel.is_set():
            raise Interrupted()
        for texts in prepared.warnings.values():
            for text in texts:
                context.warn(text)
        if self.backend.hosts:
            self.backend.hosts.save()
        schedules.hand_over(context, self.base.previous, resolved.spec)
        daemon = DaemonUpkeep(self.backend, context)
        self.state = replace(self.state, daemon=daemon.before_intent(self.state))
        self.base = replace(self.base, state=replace(self.base.state, daemon=self.state.daemon))
        result = self._apply_and_commit(prepared)
        if isinstance(result, NotReady):
            return self._undo(prepared, result)
        teardown = self._finish(prepared.request.spec, result)
        seconds = clock.monotonic() - self.began
        summary = verdicts.describe_success(
            context, prepared.request, prepared.intent.revision, result, seconds
        )
        for note in unused:
            context.emit(note)
        if self.state.daemon is None:
            schedules.warn_if_no_daemon(context, resolved.spec)
        if prepared.request.is_from_file:
            daemon.advise()
        if teardown.complete:
            self._release_hosts()
        stopped = self.state.stopped_names
        return Verdict(True, prepared.intent.revision, [], teardown, summary, stopped=stopped)

    def _apply_and_commit(self, prepared: PreparedRollout) -> Commit | NotReady:
        request, intent = prepared.request, prepared.intent
        owner = request.owner or self.state.owner
        labels = origin_labels(intent.deploys[-1], intent.revision, owner)
        try:
            result = prepared.apply(labels, lambda: self._write_intent(request, intent))
            self._add_git_state()
            if isinstance(result, Commit):
                pending = pending_jobs(request, self.base.previous, self.state)
                result = replace(result, pending_jobs=pending)
                self._commit(request, intent, result)
        except Exception as error:
            if self.entry is None or isinstance(error, CommitUnknownError):
                raise
            log.debug("the rollout raised", exc_info=True)
            return verdicts.not_ready_after(self.context, request, error)
        return result

    def _write_intent(self, request: ResolvedRequest, intent: RolloutIntent) -> None:
        """Record what is about to be done. A deploy that changes nothing never calls this."""
        if self.entry:
            return
        log.debug("writing the intent for revision %d", intent.revision)
        changed = changed_services(self.base.previous, request.spec)
        command = self.request.description
        entry = HistoryEntry(
            intent.revision, timestamp(), command, "interrupted", user_at_host(), changed
        )
        git = self.git.state() if request.is_from_file else inherited_commit(self.state, request)
        entry = replace(entry, commit=git[0], dirty=git[1], images=images_of(request.spec))
        if intent.revision != self.state.current:
            self.ledger.save_revision(intent.revision, request.spec)
        state = state_with_intent(self.base, request, intent, entry)
        self.state = self.ledger.save(state.without_entries(self.options.superseded))
        self.entry = entry
        if self.context.tail:
            self.context.emit(verdicts.rollout_began(request.spec))

    def _add_git_state(self) -> None:
        """Complete the history entry, in case git had not answered when the intent was written."""
        if self.entry and (git := self.git.state(_GIT_TIMEOUT)).commit:
            self.entry = replace(self.entry, commit=git.commit, dirty=git.dirty)

    def _commit(self, request: ResolvedRequest, intent: RolloutIntent, result: Commit) -> None:
        if result.amends_revision:
            self.ledger.amend_revision(intent.revision, request.spec)
        state = committed_state(self.state, request, intent, self.entry, result)
        state = state.without_entries(self.options.superseded)
        if state != self.state or self.ledger.storage.has_stale_copy():
            log.debug("committing revision %d", intent.revision)
            self.state = commit(self.ledger, state)

    def _finish(self, spec: Revision, result: Commit) -> Teardown:
        """Clean up after the commit, which is final.

        After an error, the next command does the rest of the cleanup.
        """
        teardown, intent = Teardown(), self.state.intent
        try:
            if isinstance(intent, FinishIntent):
                teardown = self.transaction.finish(self.state, intent, spec)
        except Exception as error:
            log.debug("the cleanup raised", exc_info=True)
            why = verdicts.masked_message(self.context, error)
            teardown = Teardown(False, [f"the cleanup failed ({why})"])
        for warning in result.warnings:
            self.context.warn(warning)
        if any(teardown.removed.values()) or teardown.left:
            self.context.emit(teardown)
        return teardown

    def _release_hosts(self) -> None:
        try:
            if self.backend.hosts:
                self.backend.hosts.release_unused(self.context.emit_masked)
        except ReadyupError as error:
            self.context.warn(f"A host that is no longer listed was not released: {error}")

    def _undo(self, prepared: PreparedRollout, result: NotReady) -> Verdict:
        revision = prepared.intent.revision
        context, failures, summary = self.context, result.failures, result.summary
        if not summary and self.options.is_overtaken():
            summary = "its files were edited again"
        verdicts.report_failures(context, revision, failures, summary)
        teardown = self._undo_or_keep(prepared.request, summary)
        context.emit(teardown)
        how = f"failed: {summary}" if summary else "was interrupted"
        text = f"{self.request.command} {how}"
        stopped = self.state.stopped_names
        return Verdict(False, revision, failures, teardown, text, not summary, stopped)

    def _undo_or_keep(self, request: ResolvedRequest, cause: str) -> Teardown:
        """Undo the deploy, or keep it with --keep-failed. An empty `cause` means an interrupt."""
        state, intent = self.state, self.state.intent
        if self.entry is None or not isinstance(intent, RolloutIntent):
            return Teardown(restored=_NOTHING_TO_RESTORE)
        if intent.revision != state.current and cause:
            state = state.with_entry(replace(self.entry, outcome="failed", cause=cause))
        if intent.compose or not (self.options.keep_failed and cause):
            first = self.is_first and not self.options.keeps_volumes
            teardown = self.transaction.undo(state, intent, self.base.previous, first=first)
            if teardown.complete:
                self.state = replace(state, intent=None)
            return teardown
        try:
            self.ledger.save(replace(state, intent=KeptIntent(intent, request.is_from_watch)))
        except ReadyupError as error:
            self.context.warn(str(error))
        return Teardown(kept=["the failed deploy for inspection, until `readyup deploy` or `down`"])

    def _fail_without_image(self, error: ImageError) -> Verdict:
        if self.context.cancel.is_set():
            raise Interrupted()
        failure, summary = verdicts.report_image_failure(self.context, error)
        teardown = self.transaction.recover(self.state, self.base.previous) or Teardown(
            restored=_NOTHING_TO_RESTORE
        )
        return Verdict(
            False, None, [failure], teardown, f"{self.request.command} failed: {summary}"
        )
