"""The tags by which readyup records, on an engine, who needs an image and who brought it.

    readyup-kept:PROJECT.HOLDER.KEY           the project needs an image that was there before
    readyup-brought:PROJECT.HOLDER.KEY.NAME   the project built, pulled or sent it under that name

`KEY` is the start of the image's id in a revision, and `NAME` is a hash. Unlike a ledger, the tags
are seen by every project on the engine, and `docker image prune` spares an image that has one.
"""

from __future__ import annotations

import hashlib
import re
from typing import NamedTuple

from readyup.supervisor.model.daemon import DAEMON_SERVICE

KEPT, BROUGHT = "readyup-kept", "readyup-brought"
# Earlier releases kept images with tags in this repository.
PINNED = "readyup-pinned"
# Podman lists a name with its registry.
_REGISTRY = r"(?:docker\.io/library/|localhost/)?"
_TAG = re.compile(
    rf"{_REGISTRY}"
    rf"(?:{KEPT}|{BROUGHT}):([\w-]+)\.([lt][0-9a-f]{{7}})\.([0-9a-f]{{16}})(?:\.([0-9a-f]{{16}}))?"
)
# A tag has at most 128 characters.
_MAX_PROJECT_LENGTH = 64


class Holder(NamedTuple):
    """Whose tags they are: one ledger's, or a remote target's on the engine that builds for it."""

    project: str
    id: str

    @classmethod
    def of_ledger(cls, project: str, folder: str) -> Holder:
        return cls(_tag_safe(project), f"l{_hash(folder.rstrip('/'))[:7]}")

    @classmethod
    def of_target(cls, project: str, target: str) -> Holder:
        return cls(_tag_safe(project), f"t{_hash(target)[:7]}")

    def shares_containers_with(self, other: Holder) -> bool:
        """Whether both are ledgers of the same project."""
        return self.project == other.project and self.id[0] == other.id[0] == "l"

    def kept_tag(self, key: str) -> str:
        return f"{KEPT}:{self.project}.{self.id}.{key}"

    @property
    def ahead_of_deploys(self) -> Holder:
        """The holder of what `build`, `pull` and `run` get. Only `down` removes its tags."""
        return Holder(self.project, f"{self.id[0]}{_hash(f'{self.id} ahead')[:7]}")

    def held_tag(self, service: str) -> str:
        """Return the tag that moves to whichever image those commands last got for a service."""
        return self.ahead_of_deploys.kept_tag(_hash(service) * 2)

    def brought_tag(self, key: str, name: str) -> str:
        return f"{BROUGHT}:{self.project}.{self.id}.{key}.{_name_hash(name)}"


class ImageTag(NamedTuple):
    """One of readyup's tags. `name_hash` is empty unless the holder brought the image."""

    text: str
    holder: Holder
    key: str
    name_hash: str

    def is_for(self, reference: str) -> bool:
        """Whether the image was brought under exactly this name."""
        return self.name_hash == _name_hash(reference)

    def covers(self, reference: str) -> bool:
        return _covers(self.name_hash, reference)


def is_covered(reference: str, name: str) -> bool:
    """Whether an image that is brought under `name` also gets `reference`."""
    return _covers(_name_hash(name), reference)


def _covers(name_hash: str, reference: str) -> bool:
    # A pull adds a digest in the name's repository.
    length = 8 if "@" in reference else 16
    return name_hash[:length] == _name_hash(reference)[:length]


def parse_tag(reference: str) -> ImageTag | None:
    match = _TAG.fullmatch(reference)
    return match and ImageTag(reference, Holder(match[1], match[2]), match[3], match[4] or "")


def is_readyups(reference: str) -> bool:
    """Whether it is one of these tags, or the digest that the containerd store lists for one."""
    return bool(re.match(rf"{_REGISTRY}({KEPT}|{BROUGHT}|{PINNED})([:@]|$)", reference))


def is_recorded(name: str) -> bool:
    """Whether an image of this name gets these tags. The daemon's installer manages its own."""
    return not name.startswith(f"{DAEMON_SERVICE}:")


def key_of(image_id: str) -> str:
    return image_id.removeprefix("sha256:")[:16]


def _name_hash(reference: str) -> str:
    """Hash the repository and the tag separately, in the short form that an engine lists."""
    name, at, _ = reference.partition("@")
    repository, colon, tag = name.rpartition(":")
    if not colon or "/" in tag:
        repository, tag = name, "latest"
    repository = re.sub(r"^((index\.)?docker\.io/)?(library/)?", "", repository)
    return _hash(repository) + _hash("@" if at else tag)


def _tag_safe(project: str) -> str:
    safe = re.sub(r"[^a-zA-Z0-9_-]", "_", project)[:_MAX_PROJECT_LENGTH].lstrip("-")
    return project if safe == project else f"{safe}_{_hash(project)}"


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:8]


def split_image_name(name: str) -> tuple[str, str | None]:
    """Split an image's name into its repository and its digest or tag, for the Engine API."""
    repository, separator, version = name.rpartition("@" if "@" in name else ":")
    return (repository, version) if separator and "/" not in version else (name, None)
