"""Stores a project's ledger in the cluster."""

from __future__ import annotations

import base64
import gzip
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from readyup.providers.kubernetes.client.api import Api, ConflictError
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.state.lock import LeaseLock
from readyup.providers.kubernetes.state.migration import migrated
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
from readyup.supervisor.util.log import get_logger, ignoring

log = get_logger(__name__)

_ROLE = "ledger"
_MAX_SECRET_BYTES = 1 << 20


class NoNamespaceError(UnavailableError):
    """The namespace does not exist, so the project has no objects."""


class SecretStorage:
    """A `StateStorage` that keeps each file, compressed, in a Secret of its own."""

    def __init__(self, api: Api, project: str) -> None:
        self._api, self._project = api, project
        # A DNS label has no dot, so one project's prefix never matches another project's Secrets.
        self._prefix = f"readyup.{names.dns_label(project)}."
        # Every handle of the project's lock that is still in use. Any of them may be the one held.
        self._locks: list[weakref.ref[LeaseLock]] = []
        # Whether taking a lock creates the namespace if it is missing.
        self.may_create_namespace = False

    def where(self, name: str) -> str:
        return f"secret/{self._prefix}{name} in {self._api.namespace}"

    def has_stale_copy(self) -> bool:
        return False

    def names(self) -> list[str]:
        with self._as_ledger_error("list", ""):
            selector = f"{names.selector(self._project)},{names.ROLE_LABEL}={_ROLE}"
            found = self._api.list("Secret", selector)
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
            data = gzip.decompress(packed)
        except (OSError, EOFError, zlib.error) as error:
            log.debug("cannot decompress %s: %s", self.where(name), type(error).__name__)
            # Return it unchanged, so that the ledger reports the file as damaged.
            return packed
        return migrated(data) if name == STATE_FILE else data

    def write(self, name: str, data: bytes) -> None:
        packed = gzip.compress(data, 6, mtime=0)
        if len(packed) > _MAX_SECRET_BYTES:
            size = f"{len(packed) >> 10} KiB even when compressed"
            raise NotWrittenError(
                f"Cannot write {self.where(name)}: it is {size}; a Secret holds at most 1 MiB."
            )
        if name == STATE_FILE:
            for lease_lock in filter(None, (it() for it in self._locks)):
                lease_lock.check()
        secret = names.manifest("Secret", self._prefix + name, self._project, _ROLE)
        secret |= {"type": "readyup/ledger", "data": {"gzip": base64.b64encode(packed).decode()}}
        with self._as_ledger_error("write", name):
            self._api.apply(secret, names.field_manager(self._project), force=True)

    def delete(self, name: str) -> None:
        with self._as_ledger_error("delete", name):
            self._api.delete("Secret", self._prefix + name)

    def lock(self, name: str) -> LeaseLock:
        lease = names.manifest("Lease", self._prefix + name, self._project, "lock")
        lease_lock = LeaseLock(self._api, lease, self._create_namespace)
        if name == lock.LOCK:
            self._locks = [*(it for it in self._locks if it()), weakref.ref(lease_lock)]
        return lease_lock

    def _create_namespace(self) -> None:
        """Create the namespace, if that is allowed.

        The lock calls this, because its Lease is the first object that a deploy writes.
        """
        name = self._api.namespace
        if not self.may_create_namespace:
            raise NoNamespaceError(
                f"The namespace {name} does not exist; `readyup deploy` creates it."
            )
        metadata = {"name": name, "labels": names.labels(self._project)}
        try:
            with ignoring(ConflictError):
                self._api.call("POST", "/api/v1/namespaces", {"metadata": metadata})
        except ReadyupError as error:
            raise LedgerError(
                f"The namespace {name} does not exist, and could not be created; run `kubectl "
                f"create namespace {name}`. {error}"
            ) from error

    def delete_namespace(self) -> None:
        """Delete the namespace, if readyup created it for this project."""
        path = f"/api/v1/namespaces/{self._api.namespace}"
        with ignoring(GoneError):
            found: Json = self._api.call("GET", path)
            if names.label_of(found, PROJECT_LABEL) == names.label_value(self._project):
                self._api.call("DELETE", path)

    @contextmanager
    def _as_ledger_error(self, action: str, name: str) -> Iterator[None]:
        try:
            yield
        except ReadyupError as error:
            raise LedgerError(f"Cannot {action} {self.where(name)}: {error}") from error
