"""Runs `deploy`, `plan`, `down` and `forget` on a backend.

These functions update this machine's record of the target, and let the backend's infrastructure
create or delete machines around the command. The transaction makes the changes to the project.
"""

from __future__ import annotations

from contextlib import closing

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.errors import ConfigError, IncompleteError, UnavailableError
from readyup.supervisor.events import Note, Teardown, Verdict
from readyup.supervisor.operations import transaction
from readyup.supervisor.operations.checks.preflight import load_baseline
from readyup.supervisor.operations.deploy.requests import FromFile, Request
from readyup.supervisor.operations.schedules import with_scheduled_jobs
from readyup.supervisor.operations.stopped_services import leave_stopped_out
from readyup.supervisor.operations.transaction import Options
from readyup.supervisor.planner.deploy.changes import Change
from readyup.supervisor.planner.deploy.resuming import with_stopped_changes
from readyup.supervisor.state.lock import locked
from readyup.supervisor.state.targets import recorded
from readyup.supervisor.util import clock


def deploy(backend: Backend, context: Context, request: Request, options: Options) -> Verdict:
    target, infrastructure = context.target, backend.infrastructure
    spec = request.wanted if isinstance(request, FromFile) else None

    def run() -> Verdict:
        return infrastructure.deploy(
            context, spec, lambda: transaction.deploy(backend, context, request, options)
        )

    if target is None:
        return run()
    is_first = not target.since
    if spec:
        _warn_if_target_moved(context)
    earlier = recorded(target.project, target.name)
    # Recorded before anything is done, so that even a killed deploy can be found again.
    target.update(context.warn, since=target.since or clock.now())
    try:
        verdict = run()
    except Exception as error:
        if is_first and not (isinstance(error, IncompleteError) or infrastructure.has_resources):
            target.update(context.warn, since=0.0)
        elif earlier and not target.named and isinstance(error, UnavailableError):
            # The key of `--identity` may be the cause, so it must not replace one that worked.
            earlier.update(context.warn)
        raise
    left_nothing = verdict.teardown.complete and not verdict.teardown.kept
    if verdict.ok:
        target.update(context.warn, revision=verdict.revision, place=target.present_place)
    elif is_first and left_nothing and not infrastructure.has_resources:
        target.update(context.warn, since=0.0)
    return verdict


def plan(backend: Backend, context: Context, request: FromFile) -> list[Change]:
    """Return what the request would change. It takes no lock and changes nothing."""

    def run() -> list[Change]:
        with closing(backend.rollout(context, None)) as rollout:
            base = load_baseline(
                backend,
                context,
                rollout,
                rollout.inventory(),
                request.command,
                take_over=request.take_over,
            )
            resolved = request.resolve(backend, context, base)
            resolved = leave_stopped_out(backend, context, rollout, resolved, base, request.command)
            changes = rollout.diff(resolved, base)
            changes = with_scheduled_jobs(changes, resolved, base.previous, context.masker)
            return with_stopped_changes(changes, resolved, base.stopped)

    _warn_if_target_moved(context)
    return backend.infrastructure.plan(context, request.wanted, run)


def down(backend: Backend, context: Context, *, volumes: bool, lock_wait: float) -> Teardown:
    result = backend.infrastructure.down(
        context,
        volumes,
        lambda: transaction.down(backend, context, volumes=volumes, lock_wait=lock_wait),
    )
    if result.complete and context.target and context.target.since:
        context.target.update(context.warn, since=0.0, revision=None, instances=[])
    return result


def forget(
    backend: Backend, context: Context, host: str, timeout: float | None, options: Options
) -> Verdict | None:
    """Declare a host dead and move its replicas. Return None if nothing is deployed."""
    from readyup.supervisor.operations.deploy.ledger_requests import Move

    if backend.hosts is None:
        raise ConfigError("`forget` is for a target with hosts; pass --target or --host.")
    name = backend.hosts.forget(host)
    if context.ledger.load().current:
        return deploy(backend, context, Move(f"forget {name}", timeout), options)
    storage, wait = context.ledger.storage, options.lock_wait
    with locked(storage, context.project, "forget", wait, context.emit, context.cancel):
        backend.hosts.save()
    context.emit(
        Note(f"Forgot the host {name}. Nothing is deployed, so there are no replicas to move.")
    )
    return None


def _warn_if_target_moved(context: Context) -> None:
    """Warn if the target now names other hosts, which have no ledger of the project."""
    target = context.target
    if target is None or not (target.revision and target.present_place):
        return
    if target.place not in ("", target.present_place) and not context.ledger.load().current:
        context.warn(
            f"The last deploy to {target.name} went to {target.place}, and {target.present_place} "
            "has no record of it. Services start here with empty volumes. Their data and any "
            f"running containers stay on {target.place}."
        )
