"""A project's ledger, with a Secret for each file."""

from __future__ import annotations

import base64
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from readyup.providers.kubernetes.client.api import Api, ConflictError
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.state.lock import LeaseLatch
from readyup.supervisor.errors import (
    GoneError,
    LedgerError,
    NotWrittenError,
    ReadyupError,
    RefusedError,
    UnavailableError,
)
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.model.spec import Json
from readyup.supervisor.state import lock
from readyup.supervisor.state.ledger import STATE_FILE

_ROLE = "ledger"
_LARGEST = 1 << 20


class NoNamespaceError(UnavailableError):
    """The namespace does not exist, so nothing of the project does."""


class SecretShelf:
    def __init__(self, api: Api, project: str) -> None:
        self._api, self._project = api, project
        # No other name of ours has a dot, so two projects' files cannot meet.
        self._prefix = f"readyup.{names.dns_label(project)}."
        self._locks: list[LeaseLatch] = []
        # Whether a missing namespace is made.
        self.founding = False

    def where(self, name: str) -> str:
        return f"secret/{self._prefix}{name} in {self._api.namespace}"

    def is_lagging(self) -> bool:
        return False

    def names(self) -> list[str]:
        with self._guarded("list", ""):
            chosen = f"{names.selector(self._project)},{names.ROLE_LABEL}={_ROLE}"
            found = self._api.list("Secret", chosen)
        return [it["metadata"]["name"].removeprefix(self._prefix) for it in found]

    def read(self, name: str) -> bytes | None:
        try:
            found = self._api.get("Secret", self._prefix + name)
        except RefusedError as error:
            raise LedgerError(f"Cannot read {self.where(name)}: {error}") from error
        if found is None:
            return None
        packed = base64.b64decode((found.get("data") or {}).get("gzip", ""))
        try:
            return gzip.decompress(packed)
        except (OSError, EOFError, zlib.error):
            # The ledger knows what to say of a damaged file.
            return packed

    def write(self, name: str, data: bytes) -> None:
        packed = gzip.compress(data, 6, mtime=0)
        if len(packed) > _LARGEST:
            size = f"{len(packed) >> 10} KiB even when compressed"
            raise NotWrittenError(
                f"Cannot write {self.where(name)}: it is {size}; a Secret holds 1 MiB."
            )
        if name == STATE_FILE:
            for latch in self._locks:
                latch.check()
        secret = names.manifest("Secret", self._prefix + name, self._project, _ROLE)
        secret |= {"type": "readyup/ledger", "data": {"gzip": base64.b64encode(packed).decode()}}
        with self._guarded("write", name):
            self._api.apply(secret, names.manager(self._project), force=True)

    def delete(self, name: str) -> None:
        with self._guarded("delete", name):
            self._api.delete("Secret", self._prefix + name)

    def latch(self, name: str) -> LeaseLatch:
        lease = names.manifest("Lease", self._prefix + name, self._project, "lock")
        latch = LeaseLatch(self._api, lease, self._make_namespace)
        if name == lock.LOCK:
            self._locks = [*(it for it in self._locks if it.held), latch]
        return latch

    def _make_namespace(self) -> None:
        """The lock is the first thing that a deploy writes, so it finds the namespace missing."""
        name = self._api.namespace
        if not self.founding:
            raise NoNamespaceError(f"The namespace {name} does not exist; a deploy makes it.")
        metadata = {"name": name, "labels": names.labels(self._project)}
        try:
            with suppress(ConflictError):
                self._api.call("POST", "/api/v1/namespaces", {"metadata": metadata})
        except ReadyupError as error:
            raise LedgerError(
                f"The namespace {name} does not exist, and could not be made; run "
                f"`kubectl create namespace {name}`. {error}"
            ) from error

    def drop_namespace(self) -> None:
        """Delete the namespace, if readyup made it for this project."""
        path = f"/api/v1/namespaces/{self._api.namespace}"
        with suppress(GoneError):
            found: Json = self._api.call("GET", path)
            if names.label_of(found, PROJECT_LABEL) == names.label_value(self._project):
                self._api.call("DELETE", path)

    @contextmanager
    def _guarded(self, doing: str, name: str) -> Iterator[None]:
        try:
            yield
        except ReadyupError as error:
            raise LedgerError(f"Cannot {doing} {self.where(name)}: {error}") from error
