"""Records on an engine, as tags, that a project needs an image or has brought it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.api.image_platforms import inspect_image
from readyup.providers.docker.images.tag import add_tag
from readyup.supervisor.errors import GoneError, RefusedError
from readyup.supervisor.model.image_tags import Holder, ImageTag, is_recorded, key_of, parse_tag
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)


def image_ids(api: Api) -> set[str]:
    return {it["Id"] for it in api.get("/images/json")}


@dataclass(frozen=True)
class ImageRecords:
    """One holder's tags on one engine."""

    api: Api
    holder: Holder
    # Returns an image's id in a revision, given its inspect response. None if that is its own id.
    revision_id: Callable[[Json], str] | None = None

    def key(self, image_id: str) -> str:
        data = inspect_image(self.api, image_id) if self.revision_id else None
        return key_of(self.revision_id(data) if data and self.revision_id else image_id)

    def tags_on(self, image: Json) -> list[ImageTag]:
        tags = filter(None, map(parse_tag, image.get("RepoTags") or ()))
        return [it for it in tags if it.holder == self.holder]

    def has_brought(self, image: Json) -> bool:
        return any(it.name_hash for it in self.tags_on(image))

    def keep(self, image: Json, name: str) -> bool:
        """Tag an image unless it has a tag already. Return False if it has just been removed."""
        key = key_of(self.revision_id(image) if self.revision_id else image["Id"])
        has_tag = any(it.key == key for it in self.tags_on(image))
        return has_tag or self.note_kept(image["Id"], name, key)

    def note_kept(self, image_id: str, name: str, key: str) -> bool:
        return not is_recorded(name) or self._tag(image_id, self.holder.kept_tag(key))

    def note_brought(self, image_id: str, name: str, key: str = "") -> None:
        if is_recorded(name):
            self._tag(image_id, self.holder.brought_tag(key or self.key(image_id), name))

    def hold(self, image_id: str, service: str) -> None:
        """Keep an image that no revision has, until the service gets another or is taken down."""
        self._tag(image_id, self.holder.held_tag(service))

    def _tag(self, image_id: str, tag: str) -> bool:
        """Return False if the image is gone. A deploy continues if the engine refuses the tag."""
        try:
            add_tag(self.api, image_id, tag)
        except RefusedError as error:
            log.debug("cannot add the tag %s: %s", tag, error)
            return not isinstance(error, GoneError)
        return True

    def note_stages(self, image_id: str, name: str, stages: Sequence[tuple[str, bool]]) -> None:
        """Record a classic build's earlier stages, which are kept as long as its result is.

        Each is its id, and whether it came from the cache. A cached one may be someone else's.
        """
        key = self.key(image_id) if stages else ""
        for number, (stage, is_cached) in enumerate(stages):
            data = inspect_image(self.api, stage)
            if data and (not is_cached or self.has_brought(data)):
                self.note_brought(data["Id"], f"{name} stage {number}", key)
