"""A lock that is stored as a Kubernetes Lease."""

from __future__ import annotations

import os
import secrets
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from readyup.providers.kubernetes.client.api import Api, ConflictError
from readyup.providers.kubernetes.objects.names import fingerprint
from readyup.supervisor.errors import GoneError, LedgerError, ReadyupError, RefusedError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.workers import Workers

log = get_logger(__name__)

_LEASE_SECONDS = 20
_RENEW_INTERVAL = 5.0
# A caller that waits for the lock retries at once. This delay limits the load on the API server.
_RETRY_DELAY = 0.25
_JOIN_TIMEOUT = 0.1
_HOLDER, _PROCESS = "readyup.holder", "readyup.process"


class LeaseLock:
    """A Lease that a background thread renews, so that it expires soon after its holder dies."""

    def __init__(self, api: Api, manifest: Json, create_namespace: Callable[[], None]) -> None:
        self._api, self._manifest, self._create_namespace = api, manifest, create_namespace
        self._name: str = manifest["metadata"]["name"]
        self._token = ""
        self._lease: Json | None = None
        # Wall-clock time, because the monotonic clock stops while a laptop sleeps.
        self._renewed_at = 0.0
        self._released = threading.Event()
        self._lock = threading.Lock()
        self._workers = Workers("lease")

    def take(self, holder: str) -> bool:
        found = self._api.get("Lease", self._name)
        if found is None or self._is_free(found):
            token, began = secrets.token_hex(8), time.time()
            if lease := self._acquire(found, token, holder):
                self._token, self._lease, self._renewed_at = token, lease, began
                self._released = released = threading.Event()
                self._workers.spawn("renewal", self._renew_until_released, released)
                return True
        time.sleep(_RETRY_DELAY)
        return False

    def _acquire(self, found: Json | None, token: str, holder: str) -> Json | None:
        annotations = {_HOLDER: holder, _PROCESS: f"{_pid_namespace_id()}:{os.getpid()}"}
        metadata = self._manifest["metadata"] | {"annotations": annotations}
        spec = {
            "holderIdentity": token,
            "leaseDurationSeconds": _LEASE_SECONDS,
            "renewTime": self._now(),
        }
        lease = self._manifest | {"metadata": metadata, "spec": spec}
        try:
            if found is None:
                return self._api.call("POST", self._api.path("Lease"), lease)
            metadata["resourceVersion"] = found["metadata"]["resourceVersion"]
            return self._api.call("PUT", self._api.path("Lease", self._name), lease)
        except ConflictError:
            # An earlier attempt of ours may have succeeded, with only its response lost.
            latest = self._api.get("Lease", self._name)
            return latest if latest and latest["spec"].get("holderIdentity") == token else None
        except GoneError:
            if found is None:
                self._create_namespace()
            return None
        except RefusedError as error:
            raise LedgerError(f"Cannot take the lock lease/{self._name}: {error}") from error

    def release(self) -> None:
        self._released.set()
        with self._lock:
            lease, self._lease, self._token = self._lease, None, ""
        if lease:
            # If the deletion fails, the Lease expires by itself.
            with ignoring(ReadyupError):
                preconditions = {"resourceVersion": lease["metadata"]["resourceVersion"]}
                path = self._api.path("Lease", self._name)
                self._api.call("DELETE", path, {"preconditions": preconditions}, with_retries=False)
        self._workers.join(_JOIN_TIMEOUT)

    def holder(self) -> str | None:
        found = self._api.get("Lease", self._name)
        if found is None or self._is_free(found):
            return None
        return str((found["metadata"].get("annotations") or {}).get(_HOLDER, ""))

    def check(self) -> None:
        if self._token and abs(time.time() - self._renewed_at) > _LEASE_SECONDS / 2:
            self._renew(with_retries=True)
        if self._token and self._lease is None:
            raise LedgerError(f"The lock lease/{self._name} was lost: it expired, or was deleted.")

    def _renew_until_released(self, released: threading.Event) -> None:
        while not released.wait(_RENEW_INTERVAL):
            with ignoring(ReadyupError):
                self._renew(with_retries=False)

    def _renew(self, *, with_retries: bool) -> None:
        with self._lock:
            if self._lease is None:
                return
            began, path = time.time(), self._api.path("Lease", self._name)
            # The `test` step fails the patch if someone else has taken the Lease since the last
            # renewal.
            steps = [
                {"op": "test", "path": "/spec/holderIdentity", "value": self._token},
                {"op": "replace", "path": "/spec/renewTime", "value": self._now()},
            ]
            try:
                self._lease = self._api.call(
                    "PATCH", path, steps, form="json-patch+json", with_retries=with_retries
                )
                self._renewed_at = began
            except RefusedError as error:
                log.debug("the lease %s was lost: %s", self._name, error)
                self._lease = None

    def _is_free(self, lease: Json) -> bool:
        spec = lease.get("spec") or {}
        if not (spec.get("holderIdentity") and spec.get("renewTime")):
            return True
        age = self._api.now() - datetime.fromisoformat(spec["renewTime"]).timestamp()
        process = (lease["metadata"].get("annotations") or {}).get(_PROCESS, "")
        return age > spec.get("leaseDurationSeconds", _LEASE_SECONDS) or _is_dead_local_process(
            process
        )

    def _now(self) -> str:
        return datetime.fromtimestamp(self._api.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _pid_namespace_id() -> str:
    """Return an id for this boot and PID namespace, or an empty string if they are unknown."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return fingerprint([boot, os.readlink("/proc/self/ns/pid")], 16)
    except OSError as error:
        log.debug("cannot identify this machine's PID namespace: %s", error)
        return ""


def _is_dead_local_process(process: str) -> bool:
    """Return whether the holder was a process on this machine that no longer exists.

    Its Lease can then be taken without waiting for it to expire.
    """
    machine, _, pid = process.partition(":")
    if machine and machine == _pid_namespace_id() and pid.isdecimal() and len(pid) < 10:
        try:
            os.kill(int(pid), 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False
