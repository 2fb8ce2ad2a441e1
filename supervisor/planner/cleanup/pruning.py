"""Plans which images and read-only copies are removed, and which images are tagged.

An image is removed only if it has this holder's `readyup-brought` tag, and nobody else has a tag on
it or a container of it. It is removed tag by tag, so a tag that is added meanwhile still keeps it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from readyup.supervisor.model.image_tags import PINNED, Holder, ImageTag, is_readyups, parse_tag
from readyup.supervisor.model.mount_paths import FILES
from readyup.supervisor.model.records import HistoryEntry, LedgerState


@dataclass(frozen=True)
class Retention:
    """What a cleanup must keep."""

    # The numbers of the kept revisions, and the keys of their images.
    revisions: frozenset[int] = frozenset()
    images: frozenset[str] = frozenset()
    # Keep an image that still has its name, since the next deploy is likely to use it.
    keeps_named: bool = False
    # The project is taken down, so the tags of its other ledgers go too.
    is_down: bool = False
    # Leave no tag. An image that stays then counts as the user's.
    leaves_no_tags: bool = False


@dataclass(frozen=True)
class StoredImage:
    """An image on an engine."""

    id: str
    # Its tags and its digests.
    references: tuple[str, ...]
    # Its key in a revision. Empty if that was not looked up.
    key: str = ""

    @property
    def tags(self) -> list[ImageTag]:
        return list(filter(None, map(parse_tag, self.references)))

    @property
    def names(self) -> list[str]:
        """The references that are not readyup's tags."""
        return [it for it in self.references if not is_readyups(it)]


@dataclass(frozen=True)
class AddTag:
    """Tag an image that a kept revision needs."""

    image: StoredImage
    tag: str


@dataclass(frozen=True)
class RemoveTags:
    """Take references off an image that stays.

    An engine deletes an image with its last tag. With `via`, each tag is therefore first moved to
    that other image, and removed there.
    """

    image: StoredImage
    references: Sequence[str]
    via: str = ""


@dataclass(frozen=True)
class RemoveImage:
    """Delete an image by removing its references in order. The record of its origin is last."""

    image: StoredImage
    references: Sequence[str]


ImageAction = AddTag | RemoveTags | RemoveImage


def kept_entries(state: LedgerState) -> list[HistoryEntry]:
    """Return the revisions that a rollback can return to, and an unfinished or kept deploy's."""
    unfinished = state.unfinished.revision if state.unfinished else None
    return [it for it in state.history if it.outcome == "deployed" or it.revision == unfinished]


def plan_images(
    images: Sequence[StoredImage], in_use: Collection[str], holder: Holder, retention: Retention
) -> list[ImageAction]:
    """Plan the cleanup of one engine. `in_use` has the image id of each of its containers."""
    via = next((it.id for it in images if _outlasts_cleanup(it, holder, retention)), "")
    return [
        action
        for image in images
        for action in _plan_image(image, holder, retention, via, is_in_use=image.id in in_use)
    ]


def _own_tags(image: StoredImage, holder: Holder, retention: Retention) -> list[ImageTag]:
    return [
        it
        for it in image.tags
        if it.holder == holder
        or (retention.is_down and holder.shares_containers_with(it.holder))
        or (retention.is_down and it.holder == holder.ahead_of_deploys)
    ]


def _outlasts_cleanup(image: StoredImage, holder: Holder, retention: Retention) -> bool:
    """Whether the image has a tag that this cleanup does not remove."""
    own = _own_tags(image, holder, retention)
    names = (name for name in image.names if "@" not in name)
    return any(it.key in retention.images for it in own) or any(
        retention.keeps_named or not any(it.covers(name) for it in own) for name in names
    )


def _plan_image(
    image: StoredImage, holder: Holder, retention: Retention, via: str, *, is_in_use: bool
) -> Iterator[ImageAction]:
    own = _own_tags(image, holder, retention)
    if needed := [it for it in own if it.key in retention.images]:
        recorded = {"", *(it.name_hash for it in needed)}
        if surplus := [it.text for it in own if it not in needed and it.name_hash in recorded]:
            yield RemoveTags(image, surplus)
    elif image.key in retention.images:
        yield AddTag(image, holder.kept_tag(image.key))
    elif any(it.name_hash for it in own):
        action = _plan_brought(image, own, retention, is_in_use=is_in_use)
        if action.references:
            yield action
    elif own and any("@" not in name for name in image.names):
        yield RemoveTags(image, [it.text for it in own])
    elif own and via:
        yield RemoveTags(image, [it.text for it in own], via)


def _plan_brought(
    image: StoredImage, own: list[ImageTag], retention: Retention, *, is_in_use: bool
) -> RemoveTags | RemoveImage:
    """Plan for an image that the holder brought and no longer needs."""
    others = [it for it in image.tags if it not in own]
    kept = [it.text for it in own if not it.name_hash]
    every_tag = [*kept, *(it.text for it in own if it.name_hash)]
    if not all(any(it.covers(name) for it in image.tags) for name in image.names):
        # The user has given it a name of their own.
        return RemoveTags(image, every_tag)
    is_held = (
        is_in_use
        or any(not it.name_hash for it in others)
        or any(it.startswith(PINNED) for it in image.references)
        or (retention.keeps_named and any(it.is_for(n) for it in own for n in image.names))
    )
    if is_held:
        return RemoveTags(image, every_tag if retention.leaves_no_tags else kept)
    names = [name for name in image.names if not any(it.covers(name) for it in others)]
    references = [*sorted(names, key=lambda name: "@" in name), *every_tag]
    # If another holder has brought it too, the last of them removes it.
    return RemoveTags(image, references) if others else RemoveImage(image, references)


def is_unchanged(listed: StoredImage, inspected: StoredImage) -> bool:
    """Whether nobody has tagged, untagged or pulled the image since it was listed.

    With the containerd store, a listing can lack the digests that belong to the image's tags.
    """
    differing = {*listed.references} ^ {*inspected.references}
    return all(
        "@" in name and (is_readyups(name) or any(it.covers(name) for it in listed.tags))
        for name in differing
    )


def unused_copies(
    present: Collection[str],
    by_revision: Mapping[int, Collection[str]],
    mounted: Collection[str],
    retention: Retention,
) -> list[str]:
    """Return the read-only copies on a host that no kept revision and no container needs.

    `by_revision` has the copies of each revision that the host stores. If it lacks a kept one,
    nothing is known to be unused.
    """
    if not retention.revisions <= by_revision.keys():
        return []
    needed = {*mounted, *(name for number in retention.revisions for name in by_revision[number])}
    return sorted(name for name in present if name.startswith(f"{FILES}/") and name not in needed)
