"""Keeps a copy from beginning while a command or the daemon removes its container."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.files import Files, PathInfo
from readyup.supervisor.errors import RefusedError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.state.lock import COPY, locked

_LOCK_WAIT = 600.0


class GuardedFiles:
    """Makes requests of `Files` for a caller that does not hold the project's lock.

    Only a container that `can_lose_data` is guarded. One that runs has to be stopped before it can
    be removed, which takes longer than a request needs to reach a nearby engine. For one that does
    not run, the lock is taken. Once a request has begun, the engine makes a removal wait.
    """

    def __init__(
        self, files: Files, context: Context, can_lose_data: Callable[[Replica], bool]
    ) -> None:
        self._files, self._context, self._can_lose_data = files, context, can_lose_data

    def stat(self, replica: Replica, path: str) -> PathInfo | None:
        with self._guarding(replica):
            return self._files.stat(replica, path)

    def read(self, replica: Replica, path: str) -> Generator[bytes, None, None]:
        with closing(self._files.read(replica, path)) as chunks:
            with self._guarding(replica):
                first = next(chunks, b"")
            yield first
            yield from chunks

    def write(
        self, replica: Replica, folder: str, archive: Iterable[bytes], *, as_user: bool
    ) -> None:
        with self._guarding(replica):
            self._files.write(replica, folder, archive, as_user=as_user)

    @contextmanager
    def _guarding(self, replica: Replica) -> Iterator[None]:
        if not self._can_lose_data(replica) or self._inspect(replica).running:
            yield
            return
        context = self._context
        storage, project = context.ledger.storage, context.project
        with locked(storage, project, COPY, _LOCK_WAIT, context.emit, context.cancel):
            self._inspect(replica)
            yield

    def _inspect(self, replica: Replica) -> Replica:
        if (found := self._context.containers.inspect(replica.id)) is None:
            raise RefusedError(f"{replica.name} was removed before the copy began. Try again.")
        return found
