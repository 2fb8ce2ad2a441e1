"""Copies files with the engine's archive API, which needs no program in the container."""

from __future__ import annotations

import base64
import json
import tarfile
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing

from readyup.providers.docker.api.client import READ_TIMEOUT, WRITE_TIMEOUT, Api
from readyup.providers.docker.api.engine_kind import can_lose_data_in_copy
from readyup.providers.docker.domains.engines import engines_of
from readyup.supervisor.backend.files import PathInfo
from readyup.supervisor.backend.runtime import Runtime
from readyup.supervisor.errors import GoneError, RefusedError, UnavailableError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.util.archives import ChunkReader
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import one_line

# The bits of Go's file mode that give the type.
_FOLDER, _LINK, _ANY_TYPE = 1 << 31, 1 << 27, 0x8F280000
_MAX_USER_FILE_BYTES = 1 << 20


class DockerFiles:
    """Implements `Files` on the engine of each replica's host."""

    outlast_run = True

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def can_lose_data(self, replica: Replica) -> bool:
        return bool(replica.writable) and can_lose_data_in_copy(self._api(replica))

    def stat(self, replica: Replica, path: str) -> PathInfo | None:
        api, query = self._api(replica), {"path": path}
        try:
            body = api.stream("HEAD", _endpoint(replica), query=query, idle_timeout=READ_TIMEOUT)
        except GoneError:
            return None
        except RefusedError as error:
            # The response to a HEAD request has no message.
            raise RefusedError(
                f"{path} cannot be reached in {replica.name} ({error}). Check that no parent "
                "folder in the path is a file."
            ) from error
        with closing(body):
            found = json.loads(base64.b64decode(body.header("X-Docker-Container-Path-Stat")))
        if found["mode"] & _LINK:
            return PathInfo("link", found["linkTarget"])
        if found["mode"] & _FOLDER:
            return PathInfo("folder")
        return PathInfo("other" if found["mode"] & _ANY_TYPE else "file")

    def read(self, replica: Replica, path: str) -> Generator[bytes, None, None]:
        body = self._api(replica).stream(
            "GET",
            _endpoint(replica),
            query={"path": path},
            idle_timeout=WRITE_TIMEOUT,
            # The engine would otherwise compress it.
            headers={"Accept-Encoding": "identity"},
        )
        with closing(body):
            yield from body.chunks()

    def write(
        self, replica: Replica, folder: str, archive: Iterable[bytes], *, as_user: bool = False
    ) -> None:
        query = {"path": folder, "noOverwriteDirNonDir": True, "copyUIDGID": as_user}
        self._api(replica).stream(
            "PUT", _endpoint(replica), iter(archive), query=query, idle_timeout=WRITE_TIMEOUT
        ).close()

    def remove(self, replica: Replica, paths: Sequence[str]) -> None:
        command = ["rm", "-rf", "--", *paths]
        done = self._runtime.exec(replica, command, timeout=WRITE_TIMEOUT, user="0")
        if done.exit_code != 0:
            why = one_line(done.output) or "it failed with no output"
            raise RefusedError(f"`rm` could not delete files in {replica.name}: {why}")

    def user_of(self, replica: Replica) -> tuple[int, int]:
        # The engine's own `copyUIDGID` fails for a numeric user, and for one that has a group.
        config = self._api(replica).get(f"/containers/{replica.id}/json")["Config"]
        user, _, group = (config.get("User") or "0:0").partition(":")
        if user.isdecimal() and group.isdecimal():
            return int(user), int(group)
        uid, gid = int(user) if user.isdecimal() else 0, 0
        for row in self._rows(replica, "/etc/passwd"):
            if user in (row[0], row[2]) and row[3].isdecimal():
                uid, gid = int(row[2]), int(row[3])
                break
        if group and not group.isdecimal():
            rows = self._rows(replica, "/etc/group")
            return uid, next((int(row[2]) for row in rows if row[0] == group), gid)
        return uid, int(group) if group else gid

    def _rows(self, replica: Replica, path: str) -> list[list[str]]:
        """Return the valid rows of the container's list of users or groups, if it has one."""
        data = b""
        with (
            ignoring(GoneError, tarfile.TarError),
            closing(self.read(replica, path)) as chunks,
            ChunkReader(chunks).open() as archive,
        ):
            member = archive.next()
            if member and member.isfile() and (file := archive.extractfile(member)):
                data = file.read(_MAX_USER_FILE_BYTES)
        rows = (line.split(":") for line in data.decode(errors="replace").splitlines())
        return [row for row in rows if len(row) > 3 and row[2].isdecimal()]

    def _api(self, replica: Replica) -> Api:
        if engine := engines_of(self._runtime).get(replica.host):
            return engine.api
        raise UnavailableError(f"{replica.host}, the host of {replica.name}, does not respond.")


def _endpoint(replica: Replica) -> str:
    return f"/containers/{replica.id}/archive"
