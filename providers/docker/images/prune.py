"""Carries out the cleanup of one engine's images. It never uses force."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from urllib.parse import quote

from readyup.providers.docker.api.client import ConflictError
from readyup.providers.docker.api.image_platforms import inspect_image
from readyup.providers.docker.images.records import ImageRecords
from readyup.providers.docker.images.tag import add_tag
from readyup.supervisor.backend.pruner import THIS_MACHINE, Pruned, PruneOptions, PruneResult
from readyup.supervisor.errors import GoneError, ReadyupError, RefusedError, UnavailableError
from readyup.supervisor.model.image_tags import is_readyups, key_of
from readyup.supervisor.model.spec import Json
from readyup.supervisor.planner.cleanup.pruning import (
    AddTag,
    ImageAction,
    RemoveImage,
    RemoveTags,
    Retention,
    StoredImage,
    is_unchanged,
    plan_images,
)
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger, ignoring

log = get_logger(__name__)

_MAX_PARALLEL = 4
_MAX_IMAGES_SEARCHED = 100


class EngineCleanup:
    """One cleanup of one engine. `before_change` raises if the project's lock has been lost."""

    def __init__(
        self,
        records: ImageRecords,
        host: str,
        options: PruneOptions,
        before_change: Callable[[], None] = lambda: None,
    ) -> None:
        self._records, self._api, self._host = records, records.api, host
        self._options, self._before_change = options, before_change
        self._is_unavailable = False

    @cached_property
    def containers(self) -> list[Json]:
        """Every container on the engine, whoever made it."""
        return list(self._api.get("/containers/json", all=True))

    def run(self, retention: Retention, *, tags_kept_images: bool = True) -> PruneResult:
        listed = sorted(self._api.get("/images/json"), key=lambda it: -it["Created"])
        images, holder = [*map(_stored, listed)], self._records.holder
        if tags_kept_images:
            images = self._with_keys(images, retention)
        actions = plan_images(images, (), holder, retention)
        # The containers are listed only if they can make a difference.
        if any(isinstance(it, RemoveImage) or _removes_a_name(it) for it in actions):
            actions = plan_images(
                images, {it["ImageID"] for it in self.containers}, holder, retention
            )
        if self._options.dry_run:
            return PruneResult([self._pruned(it) for it in actions if isinstance(it, RemoveImage)])
        if actions:
            self._before_change()
        return PruneResult.of(clock.parallel("prune", self._attempt, actions, _MAX_PARALLEL))

    def _with_keys(self, images: list[StoredImage], retention: Retention) -> list[StoredImage]:
        """Add the keys by which a kept revision's image is found if it has no tag."""
        records = self._records
        if records.revision_id is None:
            return [replace(it, key=key_of(it.id)) for it in images]
        own = {it.id: {t.key for t in it.tags if t.holder == records.holder} for it in images}
        missing = retention.images.difference(*own.values())
        if not (missing and self._options.finds_untagged):
            return images
        ids = [it.id for it in images if not own[it.id] & retention.images][:_MAX_IMAGES_SEARCHED]
        keys = dict(zip(ids, clock.parallel("prune", records.key, ids, _MAX_PARALLEL), strict=True))
        return [replace(it, key=keys[it.id]) if keys.get(it.id) in missing else it for it in images]

    def _attempt(self, action: ImageAction) -> PruneResult:
        if self._is_unavailable:
            return PruneResult()
        log.debug("on %s: %s", self._host, action)
        try:
            return PruneResult([self._pruned(action)] if self._carry_out(action) else [])
        except (ConflictError, GoneError) as error:
            log.debug("someone else has just used or removed the image: %s", error)
            return PruneResult()
        except ReadyupError as error:
            self._is_unavailable |= isinstance(error, UnavailableError)
            where = "" if self._host == THIS_MACHINE else f" on {self._host}"
            return PruneResult(problems=[f"image {key_of(action.image.id)[:12]}{where}: {error}"])

    def _carry_out(self, action: ImageAction) -> bool:
        """Return whether the image was deleted."""
        if isinstance(action, AddTag):
            add_tag(self._api, action.image.id, action.tag)
            return False
        if _removes_a_name(action):
            # Unlike readyup's tags, a name can have moved to another image since the listing.
            now = inspect_image(self._api, action.image.id)
            if now is None or not is_unchanged(action.image, _stored(now)):
                return False
        changes: list[Json] = []
        for reference in action.references:
            if isinstance(action, RemoveTags) and action.via:
                add_tag(self._api, action.via, reference)
            # A digest goes with the last tag of its repository.
            with ignoring(GoneError):
                changes += self._api.call("DELETE", f"/images/{quote(reference, safe='/:@')}") or ()
        return any("Deleted" in it for it in changes)

    def _pruned(self, action: ImageAction) -> Pruned:
        names = [name for name in action.image.names if "@" not in name]
        return Pruned("image", self._host, action.image.id, names)


def prune_builder(
    open_records: Callable[[], ImageRecords], retention: Retention, options: PruneOptions
) -> PruneResult:
    """Clean up the engine that builds for a remote target, if this machine has one."""
    try:
        cleanup = EngineCleanup(open_records(), THIS_MACHINE, options)
        return cleanup.run(retention, tags_kept_images=False)
    except RefusedError as error:
        return PruneResult(problems=[f"this machine's engine: {error}"])
    except ReadyupError as error:
        log.debug("this machine has no engine to clean up: %s", error)
        return PruneResult()


def _removes_a_name(action: ImageAction) -> bool:
    return not isinstance(action, AddTag) and not all(map(is_readyups, action.references))


def _stored(image: Json) -> StoredImage:
    references: Sequence[str] = [*(image.get("RepoTags") or ()), *(image.get("RepoDigests") or ())]
    real = {it for it in references if not it.startswith("<none>")}
    return StoredImage(image["Id"], tuple(sorted(real)))
