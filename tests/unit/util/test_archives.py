"""Archives stop at their end marker, where Podman stops reading, and can be read ahead."""

import errno
import gzip
import io
import tarfile
import tempfile

import pytest

from readyup.supervisor.util.archives import Archive, read_ahead

# The header, one block of data and the end marker.
LENGTH = 4 * tarfile.BLOCKSIZE
# It must not be taken for padding.
DATA = b"text" + bytes(500)


def add_file(writer):
    entry = tarfile.TarInfo("file")
    entry.size = len(DATA)
    writer.addfile(entry, io.BytesIO(DATA))


@pytest.fixture
def padded():
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as writer:
        add_file(writer)
    assert output.tell() > LENGTH
    return output.getvalue()


def filled_with(data):
    with Archive() as archive:
        archive.fill([data])
        return b"".join(archive.chunks())


def test_a_written_archive_has_no_padding(padded):
    with Archive() as archive:
        with archive.writer() as writer:
            add_file(writer)

        assert b"".join(archive.chunks()) == padded[:LENGTH]


def test_a_given_archive_loses_only_its_padding(padded):
    compressed = gzip.compress(padded, compresslevel=0)
    with_no_marker = padded[: 2 * tarfile.BLOCKSIZE]

    assert filled_with(padded) == padded[:LENGTH]
    assert filled_with(compressed) == compressed
    assert filled_with(with_no_marker) == with_no_marker


class SmallDisk(io.BytesIO):
    """A file that has room for this many bytes."""

    def __init__(self, room):
        super().__init__()
        self._room = room

    def write(self, data):
        if self.tell() == self._room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data[: self._room - self.tell()])


@pytest.mark.parametrize(
    ("limit", "room", "unread"), [(99, 99, 0), (4, 99, 3), (99, 3, 3), (99, 4, 2), (99, 0, 4)]
)
def test_reading_ahead_stops_at_the_limit_or_a_full_disk(monkeypatch, limit, room, unread):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda buffering: SmallDisk(room))
    source = iter([b"ab", b"cd", b"ef", b"gh", b"ij"])

    chunks = read_ahead(source, limit)
    first = next(chunks)

    assert source.__length_hint__() == unread
    assert first + b"".join(chunks) == b"abcdefghij"


def test_nothing_is_read_ahead_without_a_temporary_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))

    assert list(read_ahead([b"ab", b"cd"], 99)) == [b"ab", b"cd"]
