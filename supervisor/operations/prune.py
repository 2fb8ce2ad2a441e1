"""Removes the images and copies that no kept revision needs: on `prune`, and after a change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.pruner import PruneOptions, PruneResult
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.events import Note
from readyup.supervisor.model.image_tags import key_of
from readyup.supervisor.model.records import LedgerState, images_of
from readyup.supervisor.operations.checks.preflight import load_baseline
from readyup.supervisor.operations.deploy.verdicts import masked_message
from readyup.supervisor.planner.cleanup.pruning import Retention, kept_entries
from readyup.supervisor.state.lock import locked
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.text import count, listed

log = get_logger(__name__)


def prune(backend: Backend, context: Context, *, dry_run: bool, lock_wait: float) -> PruneResult:
    """Run the `prune` command. It recovers nothing, and keeps what unfinished work may need."""
    if backend.pruner is None:
        raise ConfigError("This target's provider does not support `prune`.")
    storage, project = context.ledger.storage, context.project
    lock = locked(storage, project, "prune", lock_wait, context.emit, context.cancel)
    with nullcontext() if dry_run else lock, closing(backend.rollout(context, None)) as rollout:
        inventory = rollout.inventory()
        base = load_baseline(backend, context, rollout, inventory, "prune", take_over=False)
        base.require_up_to_date()
        options = PruneOptions(dry_run, finds_untagged=True, includes_builder=True)
        result = backend.pruner.prune(project, _retention_of(context, base.state), options)
    return replace(result, problems=[context.masker.mask(it) for it in result.problems])


def after_deploy(backend: Backend, context: Context, state: LedgerState, *, ok: bool) -> None:
    """Clean up after a deploy. If it failed, its images stay for the next attempt."""
    # Only an earlier release records no images, and it did not tag them.
    options = PruneOptions(finds_untagged=any(not it.images for it in kept_entries(state)))
    _prune_or_warn(
        backend,
        context,
        lambda: replace(_retention_of(context, state), keeps_named=not ok),
        options,
    )


def after_down(backend: Backend, context: Context, *, volumes: bool) -> None:
    retention = Retention(keeps_named=True, is_down=True, leaves_no_tags=volumes)
    _prune_or_warn(backend, context, lambda: retention, PruneOptions(includes_builder=True))


def describe(result: PruneResult) -> str:
    """Return what was removed, as in `2 images and 1 copied mount`."""
    kinds = Counter("image" if it.kind == "image" else "copied mount" for it in result.removed)
    return " and ".join(count(number, kind) for kind, number in sorted(kinds.items(), reverse=True))


def _retention_of(context: Context, state: LedgerState) -> Retention:
    """Raise `LedgerError` if a kept revision's images cannot be known."""
    entries = kept_entries(state)
    images = (it.images or images_of(context.ledger.revision(it.revision)) for it in entries)
    return Retention(
        frozenset(it.revision for it in entries),
        frozenset(key_of(it.id) for by_service in images for it in by_service.values() if it.id),
    )


def _prune_or_warn(
    backend: Backend, context: Context, retention: Callable[[], Retention], options: PruneOptions
) -> None:
    """Prune. No error is raised, since the command's own work is complete."""
    if backend.pruner is None:
        return
    try:
        result = backend.pruner.prune(context.project, retention(), options)
    except Exception as error:
        log.debug("pruning raised", exc_info=True)
        result = PruneResult(problems=[masked_message(context, error)])
    if result.removed:
        context.emit(Note(f"Removed {describe(result)} that no kept revision needs."))
    if result.problems:
        why = listed(it.rstrip(".") for it in result.problems)
        context.warn(
            f"Some old images or copied mounts may not have been removed: {why}. Run `readyup "
            "prune` to try again."
        )
