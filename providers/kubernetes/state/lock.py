"""A lock that is a Lease. Its holder renews it, so it ends soon after its holder does."""

from __future__ import annotations

import os
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from readyup.providers.kubernetes.client.api import Api, ConflictError
from readyup.providers.kubernetes.objects.names import fingerprint
from readyup.supervisor.errors import GoneError, LedgerError, ReadyupError, RefusedError
from readyup.supervisor.model.spec import Json

DURATION = 20
_RENEW_EVERY = 5.0
# Whoever waits for a lock asks again at once, which is no way to treat an API server.
_PAUSE = 0.25
_HOLDER, _PROCESS = "readyup.holder", "readyup.process"


class LeaseLatch:
    def __init__(self, api: Api, manifest: Json, make_namespace: Callable[[], None]) -> None:
        self._api, self._manifest, self._make_namespace = api, manifest, make_namespace
        self._name: str = manifest["metadata"]["name"]
        self._token = ""
        self._lease: Json | None = None
        # By the wall clock, which also counts the time that a laptop slept.
        self._renewed = 0.0
        self._released = threading.Event()
        self._lock = threading.Lock()

    @property
    def held(self) -> bool:
        return bool(self._token)

    def take(self, holder: str) -> bool:
        found = self._api.get("Lease", self._name)
        if found is None or self._free(found):
            token, began = secrets.token_hex(8), time.time()
            if lease := self._claim(found, token, holder):
                self._token, self._lease, self._renewed = token, lease, began
                self._released = released = threading.Event()
                threading.Thread(target=self._keep, args=[released], daemon=True).start()
                return True
        time.sleep(_PAUSE)
        return False

    def _claim(self, found: Json | None, token: str, holder: str) -> Json | None:
        notes = {_HOLDER: holder, _PROCESS: f"{_machine()}:{os.getpid()}"}
        metadata = self._manifest["metadata"] | {"annotations": notes}
        spec = {"holderIdentity": token, "leaseDurationSeconds": DURATION, "renewTime": self._now()}
        lease = self._manifest | {"metadata": metadata, "spec": spec}
        try:
            if found is None:
                return self._api.call("POST", self._api.path("Lease"), lease)
            metadata["resourceVersion"] = found["metadata"]["resourceVersion"]
            return self._api.call("PUT", self._api.path("Lease", self._name), lease)
        except ConflictError:
            # Our own request may have got through, and only its answer been lost.
            latest = self._api.get("Lease", self._name)
            return latest if latest and latest["spec"].get("holderIdentity") == token else None
        except GoneError:
            if found is None:
                self._make_namespace()
            return None
        except RefusedError as error:
            raise LedgerError(f"Cannot take the lock lease/{self._name}: {error}") from error

    def release(self) -> None:
        self._released.set()
        with self._lock:
            lease, self._lease, self._token = self._lease, None, ""
        if lease:
            # If this fails, it runs out by itself.
            with suppress(ReadyupError):
                ours = {"resourceVersion": lease["metadata"]["resourceVersion"]}
                path = self._api.path("Lease", self._name)
                self._api.call("DELETE", path, {"preconditions": ours}, patient=False)

    def holder(self) -> str | None:
        found = self._api.get("Lease", self._name)
        if found is None or self._free(found):
            return None
        return str((found["metadata"].get("annotations") or {}).get(_HOLDER, ""))

    def check(self) -> None:
        if self._token and abs(time.time() - self._renewed) > DURATION / 2:
            self._renew(patient=True)
        if self._token and self._lease is None:
            raise LedgerError(f"The lock lease/{self._name} was lost: it ran out, or was deleted.")

    def _keep(self, released: threading.Event) -> None:
        while not released.wait(_RENEW_EVERY):
            with suppress(ReadyupError):
                self._renew(patient=False)

    def _renew(self, *, patient: bool) -> None:
        with self._lock:
            if self._lease is None:
                return
            began, path = time.time(), self._api.path("Lease", self._name)
            # The test makes it fail unless the lease is still ours, however long we were away.
            steps = [
                {"op": "test", "path": "/spec/holderIdentity", "value": self._token},
                {"op": "replace", "path": "/spec/renewTime", "value": self._now()},
            ]
            try:
                self._lease = self._api.call(
                    "PATCH", path, steps, form="json-patch+json", patient=patient
                )
                self._renewed = began
            except RefusedError:
                self._lease = None

    def _free(self, lease: Json) -> bool:
        spec = lease.get("spec") or {}
        if not (spec.get("holderIdentity") and spec.get("renewTime")):
            return True
        age = self._api.now() - datetime.fromisoformat(spec["renewTime"]).timestamp()
        process = (lease["metadata"].get("annotations") or {}).get(_PROCESS, "")
        return age > spec.get("leaseDurationSeconds", DURATION) or _died_here(process)

    def _now(self) -> str:
        return datetime.fromtimestamp(self._api.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _machine() -> str:
    """Names the space in which our process ids mean something; empty if that cannot be told."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return fingerprint([boot, os.readlink("/proc/self/ns/pid")], 16)
    except OSError:
        return ""


def _died_here(process: str) -> bool:
    """A holder that was killed on this machine need not be waited out."""
    machine, _, pid = process.partition(":")
    if machine and machine == _machine() and pid.isdecimal() and len(pid) < 10:
        try:
            os.kill(int(pid), 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False
