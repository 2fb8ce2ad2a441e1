"""Requests to the API server, within one namespace."""

from __future__ import annotations

import json
import threading
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

import urllib3

from readyup.providers.kubernetes.client.credentials import Credentials, DeniedError, Identity
from readyup.providers.kubernetes.client.kubeconfig import Access
from readyup.supervisor.errors import GoneError, ReadyupError, RefusedError, UnavailableError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util.text import one_line

VERSIONS = {
    "Deployment": "apps/v1",
    "ReplicaSet": "apps/v1",
    "Job": "batch/v1",
    "Lease": "coordination.k8s.io/v1",
}
CONNECT_TIMEOUT = 5.0
_ANSWER_TIMEOUT = 30.0
# Once the server has answered, a silence or an overload is borne for this long.
_PATIENCE = 10.0
_PASSING = (429, 500, 502, 503, 504)
_LARGEST_ERROR = 64 * 1024
# The Date header has whole seconds, so a smaller difference between the clocks cannot be told.
_SAME_CLOCK = 2.0


class ConflictError(RefusedError):
    """The object exists already, or someone else has changed it."""


class Body:
    """An answer that is still arriving. Any thread may close it."""

    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        self._response = response
        self._closed = False

    def __iter__(self) -> Iterator[bytes]:
        try:
            while data := self._response.read1(65536):
                yield data
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            if not self._closed:
                raise UnavailableError(f"The cluster broke off its answer: {error}") from error
        finally:
            self._response.close()
            self._response.release_conn()

    def lines(self) -> Iterator[bytes]:
        rest = b""
        for data in self:
            *whole, rest = (rest + data).split(b"\n")
            yield from whole
        yield from filter(None, [rest])

    def close(self) -> None:
        self._closed = True
        with suppress(OSError, ValueError, RuntimeError):
            self._response.shutdown()


class Api:
    """Any thread may use it. Making it contacts nothing."""

    def __init__(self, access: Access, namespace: str) -> None:
        self.access, self.namespace = access, namespace
        self.credentials = Credentials(access)
        self._pools: tuple[Identity, urllib3.PoolManager] | None = None
        self._lock = threading.Lock()
        self._skew = 0.0
        self._answered = False

    def close(self) -> None:
        if self._pools:
            self._pools[1].clear()

    def now(self) -> float:
        """The server's clock."""
        return time.time() + self._skew

    @property
    def proxy(self) -> str | None:
        server = urlsplit(self.access.server)
        inherited = urllib.request.getproxies().get(server.scheme)
        if inherited and urllib.request.proxy_bypass(server.hostname or ""):
            inherited = None
        return self.access.cluster.get("proxy-url") or inherited

    def path(self, kind: str, name: str = "", part: str = "") -> str:
        group = f"/apis/{VERSIONS[kind]}" if kind in VERSIONS else "/api/v1"
        base = f"{group}/namespaces/{quote(self.namespace, safe='')}/{kind.lower()}s"
        return "/".join(filter(None, [base, quote(name, safe=""), part]))

    def url(self, path: str, query: Mapping[str, Any] | None = None) -> str:
        given = {key: value for key, value in (query or {}).items() if value is not None}
        return f"{self.access.server}{path}?{urlencode(given, doseq=True)}".removesuffix("?")

    def get(self, kind: str, name: str) -> Json | None:
        try:
            return self.call("GET", self.path(kind, name))
        except GoneError:
            return None

    def list(self, kind: str, selector: str) -> list[Json]:
        found = self.call("GET", self.path(kind), query={"labelSelector": selector})
        return [{**item, "kind": kind} for item in found["items"] or ()]

    def apply(self, manifest: Json, manager: str, *, force: bool, dry: bool = False) -> Json:
        path = self.path(manifest["kind"], manifest["metadata"]["name"])
        query = {
            "fieldManager": manager,
            "force": str(force).lower(),
            "dryRun": "All" * dry or None,
        }
        return self.call("PATCH", path, manifest, query=query, form="apply-patch+yaml")

    def patch(self, kind: str, name: str, changes: Json) -> Json:
        return self.call("PATCH", self.path(kind, name), changes, form="merge-patch+json")

    def delete(self, kind: str, name: str = "", *, selector: str | None = None, **how: Any) -> None:
        """Delete one object, or all that `selector` picks. What is gone counts as deleted."""
        assert name or selector
        # A Job's pods would otherwise stay.
        options = {"propagationPolicy": "Background", **how}
        with suppress(GoneError):
            self.call("DELETE", self.path(kind, name), options, query={"labelSelector": selector})

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, Any] | None = None,
        form: str = "json",
        patient: bool = True,
    ) -> Json:
        """Every change that readyup makes is safe to repeat, so a lost answer is asked again."""
        deadline, pause = time.monotonic() + _PATIENCE, 0.1
        timeout = _ANSWER_TIMEOUT if patient else CONNECT_TIMEOUT
        while True:
            try:
                with closing(self._open(method, self.url(path, query), body, form, timeout)) as it:
                    answer: Json = json.loads(b"".join(it))
                return answer
            except ValueError:
                raise UnavailableError(f"{self.access.server} is no Kubernetes API.") from None
            except UnavailableError as error:
                hopeless = isinstance(error, DeniedError) or not (patient and self._answered)
                if hopeless or time.monotonic() > deadline:
                    raise
            time.sleep(pause := min(pause * 2, 2))

    def stream(self, path: str, query: Mapping[str, Any], silence: float | None) -> Body:
        return self._open("GET", self.url(path, query), None, "json", silence)

    def _open(self, method: str, url: str, body: object, form: str, silence: float | None) -> Body:
        # The server reads a patch as YAML, in which JSON's escaped surrogate pairs are errors.
        data = None if body is None else _encoded(body)
        identity = None
        try:
            for _ in range(2):
                identity = self.credentials.current(rejected=identity)
                headers = {"Content-Type": f"application/{form}", "User-Agent": "readyup"}
                response = self._pool(identity).urlopen(
                    method,
                    url,
                    body=data,
                    headers=headers | identity.headers,
                    timeout=urllib3.Timeout(connect=CONNECT_TIMEOUT, read=silence),
                    retries=False,
                    redirect=False,
                    preload_content=False,
                )
                if response.status < 300:
                    self._heard(response.headers.get("Date"))
                    return Body(response)
                with closing(response):
                    text = response.read(_LARGEST_ERROR)
                if response.status != 401:
                    break
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self.silence(error) from error
        raise self.refusal(response.status, text)

    def silence(self, error: BaseException) -> UnavailableError:
        why = one_line(str(error.__cause__ or error))
        where = f"The cluster at {self.access.server} (context {self.access.context})"
        return UnavailableError(f"{where} does not answer: {why}")

    def refusal(self, status: int, text: bytes) -> ReadyupError:
        message = text.decode(errors="replace")
        with suppress(ValueError, LookupError, TypeError):
            message = str(json.loads(text)["message"])
        message = one_line(message, 1000) or f"status {status}"
        if status == 401:
            whose = f"the credentials of the context {self.access.context}"
            return DeniedError(f"The cluster does not accept {whose}. Log in again.")
        if status == 403 and " cannot " in message and "User " in message:
            return DeniedError(f"{message}. `readyup doctor` lists the rights that are missing.")
        if status in _PASSING and "denied the request" not in message:
            return UnavailableError(f"The cluster could not answer: {message}")
        return {404: GoneError, 409: ConflictError}.get(status, RefusedError)(message)

    def _heard(self, date: str | None) -> None:
        self._answered = True
        with suppress(ValueError, TypeError):
            skew = parsedate_to_datetime(date or "").timestamp() + 0.5 - time.time()
            self._skew = skew if abs(skew) > _SAME_CLOCK else 0.0

    def _pool(self, identity: Identity) -> urllib3.PoolManager:
        with self._lock:
            if self._pools is None or self._pools[0] is not identity:
                self._pools = identity, self._connect(identity)
            return self._pools[1]

    def _connect(self, identity: Identity) -> urllib3.PoolManager:
        options: Json = {"maxsize": 8}
        if self.access.server.startswith("https:"):
            options |= {"ssl_context": identity.tls, "cert_reqs": identity.tls.verify_mode}
            if name := self.access.cluster.get("tls-server-name"):
                options["server_hostname"] = name
        if not (proxy := self.proxy):
            return urllib3.PoolManager(**options)
        login = unquote(urlsplit(proxy).netloc.rpartition("@")[0])
        headers = urllib3.make_headers(proxy_basic_auth=login or None)
        return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)


def _encoded(body: object) -> bytes:
    text = json.dumps(body, ensure_ascii=False)
    # YAML takes these for line breaks, or refuses them, unless they are escaped.
    return text.translate(_ESCAPES).encode(errors="replace")


_ESCAPES = {n: f"\\u{n:04x}" for n in (*range(0x7F, 0xA0), 0x2028, 0x2029, 0xFEFF, 0xFFFE, 0xFFFF)}
