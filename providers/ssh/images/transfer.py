"""Copies an image from one engine to another, leaving out layers that the target already has."""

from __future__ import annotations

import hashlib
import json
import posixpath
import re
import tarfile
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import IO

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.api.engine_kind import has_classic_store
from readyup.providers.docker.api.image_platforms import inspect_image
from readyup.supervisor.errors import Interrupted, RefusedError
from readyup.supervisor.model.daemon import DAEMON_SERVICE
from readyup.supervisor.model.image_tags import is_covered, key_of, parse_tag
from readyup.supervisor.model.spec import Image, Json
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)

_IDLE_TIMEOUT = 600.0
_CHUNK_SIZE = 1 << 18
_MAX_IMAGES_COMPARED = 100
# The settings of an image that are part of its fingerprint.
_FINGERPRINT_SETTINGS = (
    "Cmd Entrypoint Env ExposedPorts Healthcheck Labels Shell StopSignal User Volumes WorkingDir"
)
# Above this round-trip time, the network is probably slower than compression, so gzip is used.
_COMPRESS_ABOVE_LATENCY = 0.01
# How the names begin of the images that readyup makes from this machine's files.
_PACKED_HERE = ("readyup/packed-store:", f"{DAEMON_SERVICE}:")
_LOADED = re.compile(r"Loaded image(?: ID)?: (\S+)")


def fingerprint(image: Json) -> str:
    """Return an id that is the same on every engine. Image ids depend on the image store."""
    config = {
        key: value
        for key in _FINGERPRINT_SETTINGS.split()
        if (value := (image["Config"] or {}).get(key))
    }
    facts = [image["Architecture"], _layers(image), config]
    return "sha256:" + hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def recent_images(api: Api, key: str = "", platform: str = "") -> Iterator[Json]:
    """Return the inspect responses of an engine's newest images, newest first.

    `key` is that of a fingerprint that is looked for. An image that is tagged with it comes first,
    however old it is, and one that is tagged with another is left out.
    """

    def tagged_keys(image: Json) -> set[str]:
        tags = filter(None, map(parse_tag, image["RepoTags"] or ()))
        # A local deploy's tag has the image's id, which says nothing about its fingerprint.
        return {it.key for it in tags if key} - {key_of(image["Id"])}

    found = [(tagged_keys(it), it) for it in api.get("/images/json")]
    found.sort(key=lambda it: (key not in it[0], -it[1]["Created"]))
    listed = [it for keys, it in found if key in keys or not keys][:_MAX_IMAGES_COMPARED]
    return filter(None, (inspect_image(api, it["Id"], platform) for it in listed))


def find_image(api: Api, image: Image, *, scan: bool = True) -> Json | None:
    """Find an image by its fingerprint: under its name, or with `scan` among other images."""
    if not image.id:
        return None
    named = inspect_image(api, image.name, image.platform)
    if named and fingerprint(named) == image.id:
        return named
    others = recent_images(api, key_of(image.id), image.platform) if scan else ()
    return next((it for it in others if fingerprint(it) == image.id), None)


def registry_digest(source: Api, image: Json, name: str, *, is_built: bool) -> str:
    """Return the reference by which a registry may have the image, or an empty string."""
    digests: list[str] = image.get("RepoDigests") or []
    if has_classic_store(source):
        return next(iter(digests), "")
    # Other stores list a digest for each of an image's names, whether or not it was ever pushed.
    if is_built or name.startswith(_PACKED_HERE):
        return ""
    return next((it for it in digests if is_covered(it, name)), "")


def save(source: Api, image: Json, spool: IO[bytes], cancel: threading.Event) -> None:
    # An engine may have all the layers of only one platform of a multi-platform image.
    platform = {"os": image["Os"], "architecture": image["Architecture"]}
    query = {"platform": platform} if source.version >= (1, 48) else {}
    path = f"/images/{image['Id']}/get"
    with closing(source.stream("GET", path, query=query, idle_timeout=_IDLE_TIMEOUT)) as body:
        for chunk in body.chunks():
            _raise_if_cancelled(cancel)
            spool.write(chunk)
    spool.flush()


def load(
    target: Api,
    image: Json,
    path: str,
    progress: Callable[[int, int], None],
    cancel: threading.Event,
) -> str:
    """Load the saved archive at `path`, and return the image's id on the target."""
    # Other stores need every layer in the archive, even those that they already have.
    classic = has_classic_store(target)
    skipped_layers = (
        max((_count_shared_layers(image, other) for other in recent_images(target)), default=0)
        if classic
        else 0
    )
    try:
        return _load(target, path, skipped_layers, progress, cancel)
    except RefusedError as error:
        if not skipped_layers:
            raise
        log.debug("sending all layers, because a partial load failed: %s", error)
        return _load(target, path, 0, progress, cancel)


def _layers(image: Json) -> list[str]:
    return image["RootFS"].get("Layers") or []


def _count_shared_layers(image: Json, other: Json) -> int:
    """Count the layers that two images share. A layer counts only if all below it match too."""
    pairs = list(zip(_layers(image), _layers(other), strict=False))
    return next((index for index, (ours, theirs) in enumerate(pairs) if ours != theirs), len(pairs))


def _load(
    target: Api,
    path: str,
    skipped_layers: int,
    progress: Callable[[int, int], None],
    cancel: threading.Event,
) -> str:
    began = time.monotonic()
    target.get("/_ping")
    compress = time.monotonic() - began > _COMPRESS_ABOVE_LATENCY
    with tarfile.open(path) as archive:
        chunks = _tar_chunks(archive, _members_to_send(archive, skipped_layers), progress, cancel)
        sent = _compressed(chunks) if compress else chunks
        body = target.stream(
            "POST", "/images/load", sent, query={"quiet": True}, idle_timeout=_IDLE_TIMEOUT
        )
    loaded = ""
    with closing(body):
        for message in body.messages():
            text = (message.get("errorDetail") or {}).get("message") or message.get("stream", "")
            if "errorDetail" in message or "Error unpacking image" in text:
                raise RefusedError(text.strip())
            loaded = next(iter(_LOADED.findall(text)), loaded)
    if not loaded:
        raise RefusedError("the engine did not confirm that it loaded the image")
    return loaded


def _members_to_send(archive: tarfile.TarFile, skipped_layers: int) -> list[tarfile.TarInfo]:
    """Return the archive's members, without the lowest `skipped_layers` layers."""
    manifest = archive.extractfile("manifest.json")
    layers = json.load(manifest)[0]["Layers"] if manifest else []
    kept = set(layers[skipped_layers:])
    # A layer that occurs twice is a link to its first occurrence.
    links = (member for member in archive if member.issym() and member.name in kept)
    kept |= {posixpath.normpath(f"{posixpath.dirname(it.name)}/{it.linkname}") for it in links}
    return [member for member in archive if member.name in kept or member.name not in layers]


def _tar_chunks(
    archive: tarfile.TarFile,
    members: list[tarfile.TarInfo],
    progress: Callable[[int, int], None],
    cancel: threading.Event,
) -> Iterator[bytes]:
    done, total = 0, sum(member.size for member in members)
    for member in members:
        yield member.tobuf()
        content = archive.extractfile(member) if member.isfile() else None
        while content and (chunk := content.read(_CHUNK_SIZE)):
            _raise_if_cancelled(cancel)
            yield chunk
            progress(done := done + len(chunk), total)
        if content and member.size % tarfile.BLOCKSIZE:
            yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _compressed(chunks: Iterator[bytes]) -> Iterator[bytes]:
    gzip = zlib.compressobj(1, wbits=31)
    yield from filter(None, map(gzip.compress, chunks))
    yield gzip.flush()


def _raise_if_cancelled(cancel: threading.Event) -> None:
    if cancel.is_set():
        raise Interrupted()
