"""Sends an image from one engine to another, without the layers that the other has."""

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
from urllib.parse import quote

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.resources import has_containerd_store
from readyup.supervisor.errors import GoneError, Interrupted, RefusedError
from readyup.supervisor.model.spec import Json

_SILENCE = 600.0
_CHUNK = 1 << 18
_MOST_COMPARED = 100
_BEHAVIOUR = (
    "Cmd Entrypoint Env ExposedPorts Healthcheck Labels Shell StopSignal User Volumes WorkingDir"
)
# Above this round trip a link is likely slower than the compression.
_NEAR = 0.01
_LOADED = re.compile(r"Loaded image(?: ID)?: (\S+)")


def describe(api: Api, reference: str) -> Json | None:
    try:
        found: Json = api.get(f"/images/{quote(reference, safe='/:@')}/json")
    except GoneError:
        return None
    return found


def fingerprint(image: Json) -> str:
    """An id that every engine agrees on. Their own differ with the store that they use."""
    config = {
        key: value for key in _BEHAVIOUR.split() if (value := (image["Config"] or {}).get(key))
    }
    facts = [image["Architecture"], _layers(image), config]
    return "sha256:" + hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def catalogue(api: Api) -> Iterator[Json]:
    """Describe an engine's images, the newest first."""
    listed = sorted(api.get("/images/json"), key=lambda it: -it["Created"])[:_MOST_COMPARED]
    return filter(None, (describe(api, it["Id"]) for it in listed))


def save(source: Api, image: Json, spool: IO[bytes], cancel: threading.Event) -> None:
    # Of an image for several platforms, an engine may hold only one whole.
    platform = {"os": image["Os"], "architecture": image["Architecture"]}
    query = {"platform": platform} if source.version >= (1, 48) else {}
    path = f"/images/{image['Id']}/get"
    with closing(source.stream("GET", path, query=query, silence=_SILENCE)) as body:
        for chunk in body.chunks():
            _check(cancel)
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
    # The containerd store wants every layer, whatever it holds.
    classic = not has_containerd_store(target)
    held = max((_shared(image, other) for other in catalogue(target)), default=0) if classic else 0
    try:
        return _load(target, path, held, progress, cancel)
    except RefusedError:
        if not held:
            raise
        return _load(target, path, 0, progress, cancel)


def _layers(image: Json) -> list[str]:
    return image["RootFS"].get("Layers") or []


def _shared(image: Json, other: Json) -> int:
    """A layer can be left out only if all below it are the same too."""
    pairs = list(zip(_layers(image), _layers(other), strict=False))
    return next((index for index, (ours, theirs) in enumerate(pairs) if ours != theirs), len(pairs))


def _load(
    target: Api, path: str, held: int, progress: Callable[[int, int], None], cancel: threading.Event
) -> str:
    began = time.monotonic()
    target.get("/_ping")
    far = time.monotonic() - began > _NEAR
    with tarfile.open(path) as archive:
        chunks = _stream(archive, _needed(archive, held), progress, cancel)
        sent = _compressed(chunks) if far else chunks
        body = target.stream("POST", "/images/load", sent, query={"quiet": True}, silence=_SILENCE)
    loaded = ""
    with closing(body):
        for message in body.messages():
            text = (message.get("errorDetail") or {}).get("message") or message.get("stream", "")
            if "errorDetail" in message or "Error unpacking image" in text:
                raise RefusedError(text.strip())
            loaded = next(iter(_LOADED.findall(text)), loaded)
    if not loaded:
        raise RefusedError("the engine did not confirm the image")
    return loaded


def _needed(archive: tarfile.TarFile, held: int) -> list[tarfile.TarInfo]:
    manifest = archive.extractfile("manifest.json")
    layers = json.load(manifest)[0]["Layers"] if manifest else []
    kept = set(layers[held:])
    # A layer that occurs twice is a link to its first occurrence.
    links = (member for member in archive if member.issym() and member.name in kept)
    kept |= {posixpath.normpath(f"{posixpath.dirname(it.name)}/{it.linkname}") for it in links}
    return [member for member in archive if member.name in kept or member.name not in layers]


def _stream(
    archive: tarfile.TarFile,
    members: list[tarfile.TarInfo],
    progress: Callable[[int, int], None],
    cancel: threading.Event,
) -> Iterator[bytes]:
    done, total = 0, sum(member.size for member in members)
    for member in members:
        yield member.tobuf()
        content = archive.extractfile(member) if member.isfile() else None
        while content and (chunk := content.read(_CHUNK)):
            _check(cancel)
            yield chunk
            progress(done := done + len(chunk), total)
        if content and member.size % tarfile.BLOCKSIZE:
            yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _compressed(chunks: Iterator[bytes]) -> Iterator[bytes]:
    gzip = zlib.compressobj(1, wbits=31)
    yield from filter(None, map(gzip.compress, chunks))
    yield gzip.flush()


def _check(cancel: threading.Event) -> None:
    if cancel.is_set():
        raise Interrupted()
