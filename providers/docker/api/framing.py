"""Takes the engine's streams apart, wherever the bytes were cut on their way."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter

from readyup.supervisor.errors import RefusedError

# The number of a container's stream, and bytes of it.
Frame = tuple[int, bytes]

_HEADER = struct.Struct(">BxxxI")
_ENGINE_ERROR = 3
_LONGEST_SIZE_LINE = 1024


def unchunked(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Undo HTTP's chunked coding, with at most one result for each piece."""
    # The bytes that the current chunk still lacks, its closing line break included.
    lacking, buffer = 0, b""
    for piece in pieces:
        buffer, start, parts, size = buffer + piece, 0, [], None
        while start < len(buffer) and size != 0:
            if not lacking:
                if (end := buffer.find(b"\r\n", start)) < 0:
                    break
                size = _size(buffer[start:end])
                start, lacking = end + 2, size + 2
            parts.append(buffer[start : start + max(lacking - 2, 0)])
            taken = min(lacking, len(buffer) - start)
            start, lacking = start + taken, lacking - taken
        if data := b"".join(parts):
            yield data
        if size == 0:
            return
        if len(buffer := buffer[start:]) > _LONGEST_SIZE_LINE:
            raise ConnectionError("its answer is not HTTP")
    raise ConnectionError("its answer broke off")


def _size(line: bytes) -> int:
    try:
        if (size := int(line.partition(b";")[0], 16)) >= 0:
            return size
    except ValueError:
        pass
    raise ConnectionError("its answer is not HTTP") from None


def batches(chunks: Iterable[bytes]) -> Iterator[list[Frame]]:
    """Split the output of a container without a terminal into the messages of each chunk."""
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
            if stream == _ENGINE_ERROR:
                yield batch
                raise RefusedError(buffer[start + _HEADER.size : end].decode(errors="replace"))
            batch.append((stream, buffer[start + _HEADER.size : end]))
            start = end
        yield batch
        buffer = buffer[start:]


def frames(chunks: Iterable[bytes]) -> Iterator[Frame]:
    return chain.from_iterable(batches(chunks))


def joined(batch: Iterable[Frame]) -> Iterator[Frame]:
    """Join neighbours of one stream, so that whoever reads them works once for many lines."""
    for stream, run in groupby(batch, itemgetter(0)):
        yield stream, b"".join(map(itemgetter(1), run))
