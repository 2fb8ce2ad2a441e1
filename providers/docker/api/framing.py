"""Decodes the engine's streams, however their bytes were split up in transit."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter

from readyup.supervisor.errors import RefusedError

# A stream number (1 for stdout, 2 for stderr) and bytes from that stream.
Frame = tuple[int, bytes]

_HEADER = struct.Struct(">BxxxI")
_ENGINE_ERROR_STREAM = 3
_MAX_SIZE_LINE_BYTES = 1024


def unchunked(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Decode HTTP's chunked encoding, yielding at most once for each piece of input."""
    # How many bytes of the current chunk are still to come, including its closing line break.
    remaining, buffer = 0, b""
    for piece in pieces:
        buffer, start, parts, size = buffer + piece, 0, [], None
        while start < len(buffer) and size != 0:
            if not remaining:
                if (end := buffer.find(b"\r\n", start)) < 0:
                    break
                size = _parse_chunk_size(buffer[start:end])
                start, remaining = end + 2, size + 2
            parts.append(buffer[start : start + max(remaining - 2, 0)])
            taken = min(remaining, len(buffer) - start)
            start, remaining = start + taken, remaining - taken
        if data := b"".join(parts):
            yield data
        if size == 0:
            return
        if len(buffer := buffer[start:]) > _MAX_SIZE_LINE_BYTES:
            raise ConnectionError("its response is not HTTP")
    raise ConnectionError("its response was cut off")


def _parse_chunk_size(line: bytes) -> int:
    try:
        if (size := int(line.partition(b";")[0], 16)) >= 0:
            return size
    except ValueError:
        pass
    raise ConnectionError("its response is not HTTP") from None


def batches(chunks: Iterable[bytes]) -> Iterator[list[Frame]]:
    """Yield the frames that each chunk completes, for a container that has no TTY."""
    buffer = b""
    for data in chunks:
        buffer += data
        start = 0
        batch: list[Frame] = []
        while len(buffer) - start >= _HEADER.size:
            stream, size = _HEADER.unpack_from(buffer, start)
            end = start + _HEADER.size + size
            if end > len(buffer):
                break
            if stream == _ENGINE_ERROR_STREAM:
                yield batch
                raise RefusedError(buffer[start + _HEADER.size : end].decode(errors="replace"))
            batch.append((stream, buffer[start + _HEADER.size : end]))
            start = end
        yield batch
        buffer = buffer[start:]


def frames(chunks: Iterable[bytes]) -> Iterator[Frame]:
    return chain.from_iterable(batches(chunks))


def joined(batch: Iterable[Frame]) -> Iterator[Frame]:
    """Merge consecutive frames of the same stream, so that a reader handles many lines at once."""
    for stream, run in groupby(batch, itemgetter(0)):
        yield stream, b"".join(map(itemgetter(1), run))


def joined_lines(batch: Iterable[Frame]) -> Iterator[Frame]:
    """Merge frames like `joined`, but only at line breaks, since each begins with a timestamp."""
    for stream, run in groupby(batch, itemgetter(0)):
        parts = []
        for _, data in run:
            parts.append(data)
            if not data.endswith(b"\n"):
                yield stream, b"".join(parts)
                parts = []
        if parts:
            yield stream, b"".join(parts)
