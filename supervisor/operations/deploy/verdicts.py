"""Describes and reports the outcome of a deploy."""

from __future__ import annotations

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.rollout import NotReady
from readyup.supervisor.errors import (
    NOTHING_TOUCHED,
    ImageError,
    Interrupted,
    ReadyupError,
    RefusedError,
    describe_error,
)
from readyup.supervisor.events import Failure, Note, RolloutBegan
from readyup.supervisor.failures.collect import FailureCollector
from readyup.supervisor.failures.excerpt import log_excerpt
from readyup.supervisor.model.intent import RolloutIntent
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.system import is_system, system_dependencies, without_system
from readyup.supervisor.planner.cleanup.resource_cleanup import unused_volumes
from readyup.supervisor.planner.deploy.commit import Commit, with_failed_jobs_skipped
from readyup.supervisor.reconcile.cleanup_result import NEW_VOLUME
from readyup.supervisor.state.lock import DAEMON
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import listed, one_line


def rollout_began(spec: Revision) -> RolloutBegan:
    waits_for = {
        name: [*(it.service for it in spec.needs(service)), *system_dependencies(spec, service)]
        for name, service in spec.services.items()
    }
    return RolloutBegan(
        waits_for, [name for name, it in spec.services.items() if it.settings.verify]
    )


def describe_success(
    context: Context, request: ResolvedRequest, revision: int, commit: Commit, seconds: float
) -> str:
    slots = [it for it in commit.slots if not is_system(it.slot.service)] or commit.slots
    # The ledger records these, so `status` counts the same.
    recorded = with_failed_jobs_skipped(request, slots)
    good = sum(it.condition.good for it in recorded)
    subject = context.project
    if request.partial:
        names = (without_system(request.scope) or request.scope) | request.unchecked
        subject += f" ({', '.join(sorted(names))})"
    text = f"{subject} is {good}/{len(slots) + _slots_left_out(request)} ready: revision {revision}"
    has_changed = commit.has_changed or commit.with_old_files
    text += f", in {format_duration(seconds)}." if has_changed else ", with nothing to change."
    if stopped := sorted(without_system(request.stopped)):
        text += f" Stopped, and left alone until `readyup start`: {listed(stopped)}."
    if request.unchecked:
        unchecked = listed(sorted(request.unchecked))
        text += f" Services that depend on a stopped one, and were not waited for: {unchecked}."
    if skipped := sorted(
        {it.slot.service for it, own in zip(slots, recorded, strict=True) if it is not own}
    ):
        text += f" Jobs that failed, and count as skipped: {listed(skipped)}."
    if commit.with_old_files:
        text += f" Mounted files have changed for: {listed(commit.with_old_files)}."
    if commit.pending_jobs:
        text += f" Jobs that the next full deploy runs again: {listed(commit.pending_jobs)}."
    ready = [it.service for it in slots if it.condition.state == "ready"]
    if unverified := sorted({service.name for service in ready if service.unverified}):
        text += f" Unverified, with no probe but `running`: {listed(unverified)}."
    if scheduled := [it.name for it in request.services if it.settings.schedule and it.replicas]:
        text += f" On a schedule: {listed(scheduled)}."
    need_daemon = [it.name for it in request.services if it.scaling or it.tasks.ephemeral]
    with ignoring(ReadyupError):
        if need_daemon and context.ledger.storage.lock(DAEMON).holder() is None:
            text += (
                f" No daemon is watching, so no more replicas of {listed(need_daemon)} will be "
                "started."
            )
    return text


def _slots_left_out(request: ResolvedRequest) -> int:
    """Count the slots of the stopped and unchecked services. Each service has at least one."""
    names = request.unchecked | without_system(() if request.partial else request.stopped)
    services = (request.spec.services[name] for name in names)
    return sum(max(it.scaling.min if it.scaling else it.replicas, 1) for it in services)


def describe_restored(state: LedgerState, intent: RolloutIntent, previous: Revision | None) -> str:
    """Describe what is running after an undo."""
    if intent.compose:
        return "Compose's containers are restored"
    if state.stopped:
        return f"revision {state.current} is back, with {listed(state.stopped_names)} stopped"
    if not (intent.snapshot.workloads if intent.snapshot else intent.containers):
        return "nothing else was touched" if intent.resources else ""
    return f"revision {state.current} is back" if previous else "everything else is unchanged"


def masked_message(context: Context, error: Exception) -> str:
    """Return an error as one masked line."""
    return one_line(context.masker.mask(describe_error(error)), 1000)


def not_ready_after(context: Context, request: ResolvedRequest, error: Exception) -> NotReady:
    """Describe a rollout that ended with an exception.

    If the engine refused a request, such as creating a network, the cause is diagnosed.
    """
    summary = masked_message(context, error)
    if not isinstance(error, RefusedError):
        return NotReady([], summary)
    collector = FailureCollector(
        context.containers, StoreClient(context.containers), context.masker
    )
    return NotReady([collector.refused(request.spec, request.services[0], summary)], summary)


def report_image_failure(context: Context, error: ImageError) -> tuple[Failure, str]:
    """Emit and save the failure. Return it with its summary."""
    from readyup.supervisor.failures.rules.container import IMAGE_FAILED

    mask = context.masker.mask
    cause, log = one_line(mask(str(error)), 600), log_excerpt(map(mask, error.log))
    name = f"{context.project}-{error.service}"
    failure = Failure(
        error.service, name, "launch", None, cause, error.hint, log, code=IMAGE_FAILED.code
    )
    summary = f"{error.service} has no image: {failure.cause}"
    context.emit(failure)
    context.save_report("deploy", None, summary, [failure])
    return failure, summary


def report_failures(context: Context, revision: int, failures: list[Failure], summary: str) -> None:
    """Emit and save a rollout's failures. An empty `summary` means an interrupt."""
    for failure in failures:
        context.emit(failure)
    if failures:
        context.save_report("deploy", revision, summary, failures)
    if not summary:
        context.emit(Note("Interrupted; undoing the changes.", "warning"))


def after_recovery(error: ReadyupError) -> ReadyupError:
    """Convert an error that was raised after a recovery has changed the project.

    The original's exit code would wrongly mean "nothing was touched".
    """
    kind = Interrupted if isinstance(error, Interrupted) else ReadyupError
    text = str(error).replace(NOTHING_TOUCHED, "Nothing else was touched.")
    return kind(f"After the recovery of an interrupted command: {text}")


def unused_volume_notes(
    backend: Backend, context: Context, state: LedgerState, spec: Revision
) -> list[Note]:
    """Return a note for each volume of an unfinished deploy that the new one does not use."""
    if state.unfinished is None:
        return []
    present = backend.resources.resources(context.project)
    unused = unused_volumes(state.unfinished, present, backend.resources.data_mounts(spec))
    return [
        Note(f"Kept the volume {title} of the unfinished deploy, {NEW_VOLUME}.")
        for title in sorted(one_line(it.title) for it in unused)
    ]
