"""Sends HTTP requests to the Kubernetes API server, for one namespace."""

from __future__ import annotations

import json
import threading
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

import urllib3

from readyup.providers.kubernetes.client.credentials import Credentials, DeniedError, Identity
from readyup.providers.kubernetes.client.kubeconfig import Access
from readyup.providers.kubernetes.objects.api_versions import CORE_VERSION, api_version
from readyup.supervisor.errors import GoneError, ReadyupError, RefusedError, UnavailableError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.retry import retry
from readyup.supervisor.util.text import one_line

log = get_logger(__name__)

CONNECT_TIMEOUT = 5.0
_READ_TIMEOUT = 30.0
# How long a request is retried after transient errors. There are no retries until the server has
# answered once.
_RETRY_TIMEOUT = 10.0
# How long a request waits in all when the server names a time. An API server names up to 32s.
_THROTTLE_TIMEOUT = 60.0
_TRANSIENT_STATUSES = (429, 500, 502, 503, 504)
_MAX_ERROR_BYTES = 64 * 1024
# The Date header has whole seconds, so a smaller clock skew cannot be measured.
_MIN_CLOCK_SKEW = 2.0
# YAML treats these characters as line breaks, or rejects them, unless they are escaped.
_ESCAPES = {n: f"\\u{n:04x}" for n in (*range(0x7F, 0xA0), 0x2028, 0x2029, 0xFEFF, 0xFFFE, 0xFFFF)}


class ConflictError(RefusedError):
    """HTTP 409: the object already exists, or someone else has changed it."""


class ThrottledError(UnavailableError):
    """HTTP 429, or another transient error with a Retry-After header."""

    # How many seconds the server asks us to wait.
    retry_after = 0.0


class Body:
    """A streamed response body. Any thread may close it."""

    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        self._response = response
        self._closed = False

    @property
    def warnings(self) -> list[str]:
        """The texts of the Warning headers, which look like `299 - "text"`."""
        quoted = (it.partition('"')[2] for it in self._response.headers.getlist("Warning"))
        return [one_line(it.removesuffix('"').replace('\\"', '"'), 1000) for it in quoted]

    def __iter__(self) -> Iterator[bytes]:
        try:
            while data := self._response.read1(65536):
                yield data
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            if not self._closed:
                raise UnavailableError(
                    f"The connection to the cluster was lost during a response: {error}"
                ) from error
        finally:
            self._closed = True
            self._response.close()
            self._response.release_conn()

    def lines(self) -> Iterator[bytes]:
        rest = b""
        for data in self:
            *complete, rest = (rest + data).split(b"\n")
            yield from complete
        yield from filter(None, [rest])

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        with ignoring(OSError, ValueError, RuntimeError):
            self._response.shutdown()


class Api:
    """A thread-safe client for one namespace. Creating it sends no request."""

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
        """Return the time by the server's clock, in seconds since the epoch."""
        return time.time() + self._skew

    @property
    def proxy(self) -> str | None:
        server = urlsplit(self.access.server)
        inherited = urllib.request.getproxies().get(server.scheme)
        if inherited and urllib.request.proxy_bypass(server.hostname or ""):
            inherited = None
        return self.access.cluster.get("proxy-url") or inherited

    def path(self, kind: str, name: str = "", subresource: str = "") -> str:
        base = _collection_path(kind, f"namespaces/{quote(self.namespace, safe='')}/")
        return "/".join(filter(None, [base, quote(name, safe=""), subresource]))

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

    def list_in_all_namespaces(self, kind: str) -> Sequence[Json]:
        found = self.call("GET", _collection_path(kind, ""))
        return [{**item, "kind": kind} for item in found["items"] or ()]

    def apply(self, manifest: Json, field_manager: str, *, force: bool, dry: bool = False) -> Json:
        """Create or update an object with server-side apply."""
        path = self.path(manifest["kind"], manifest["metadata"]["name"])
        query = {
            "fieldManager": field_manager,
            "force": str(force).lower(),
            "dryRun": "All" if dry else None,
        }
        return self.call("PATCH", path, manifest, query=query, form="apply-patch+yaml")

    def warnings_about(self, manifest: Json) -> Sequence[str]:
        """Return the warnings that the server would give if the object were created."""
        path, query = self.path(manifest["kind"]), {"dryRun": "All"}
        with closing(self._open("POST", path, query, manifest, "json", _READ_TIMEOUT)) as response:
            b"".join(response)
            return response.warnings

    def patch(self, kind: str, name: str, changes: Json) -> Json:
        return self.call("PATCH", self.path(kind, name), changes, form="merge-patch+json")

    def delete(
        self, kind: str, name: str = "", *, selector: str | None = None, **extra_options: Any
    ) -> None:
        """Delete one object, or all that match `selector`. A missing object is not an error."""
        assert name or selector
        # Without this policy, the pods of a deleted Job would remain.
        options = {"propagationPolicy": "Background", **extra_options}
        with ignoring(GoneError):
            self.call("DELETE", self.path(kind, name), options, query={"labelSelector": selector})

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, Any] | None = None,
        form: str = "json",
        with_retries: bool = True,
    ) -> Json:
        """Send a request, and return the JSON response.

        Every change that readyup makes is idempotent, so a request is retried after a transient
        error. Without `with_retries`, it is sent once and has a short timeout.
        """
        began = time.monotonic()
        timeout = _READ_TIMEOUT if with_retries else CONNECT_TIMEOUT

        def send() -> Json:
            with closing(self._open(method, path, query, body, form, timeout)) as response:
                answer: Json = json.loads(b"".join(response))
            return answer

        def may_retry(error: Exception) -> bool:
            # The time counts from the start of the call, so a read timeout is not repeated.
            waited = time.monotonic() - began
            if isinstance(error, ThrottledError) and with_retries:
                return waited + error.retry_after <= _THROTTLE_TIMEOUT
            if isinstance(error, DeniedError) or not (with_retries and self._answered):
                return False
            return waited <= _RETRY_TIMEOUT

        try:
            return retry(
                send,
                on=UnavailableError,
                when=may_retry,
                timeout=_THROTTLE_TIMEOUT,
                pause=0.2,
                max_pause=2,
                min_pause=retry_after,
            )
        except ValueError:
            raise UnavailableError(
                f"{self.access.server} did not answer like a Kubernetes API server. Check "
                "`server` in the kubeconfig."
            ) from None

    def stream(self, path: str, query: Mapping[str, Any], read_timeout: float | None) -> Body:
        return self._open("GET", path, query, None, "json", read_timeout)

    def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None,
        body: object,
        form: str,
        read_timeout: float | None,
    ) -> Body:
        """Send a request. After a 401, renew the credentials and send it once more."""
        data = None if body is None else _encode_body(body)
        identity, began = None, time.monotonic()
        try:
            for _ in range(2):
                identity = self.credentials.current(rejected=identity)
                headers = {"Content-Type": f"application/{form}", "User-Agent": "readyup"}
                began = time.monotonic()
                response = self._pool(identity).urlopen(
                    method,
                    self.url(path, query),
                    body=data,
                    headers=headers | identity.headers,
                    timeout=urllib3.Timeout(connect=CONNECT_TIMEOUT, read=read_timeout),
                    retries=False,
                    redirect=False,
                    preload_content=False,
                )
                log_request(method, path, response.status, began)
                if response.status < 300:
                    self._record_response(response.headers.get("Date"))
                    return Body(response)
                with closing(response):
                    text = response.read(_MAX_ERROR_BYTES)
                if response.status != 401:
                    break
        except (urllib3.exceptions.HTTPError, OSError) as error:
            log_request(method, path, type(error).__name__, began)
            raise self.unreachable_error(error) from error
        refusal = self.error_for_status(response.status, text)
        wait = response.headers.get("Retry-After", "")
        is_throttled = response.status == 429 or wait.isdecimal()
        if is_throttled and type(refusal) is UnavailableError:
            refusal = ThrottledError(str(refusal))
            refusal.retry_after = float(wait[:9]) if wait.isdecimal() else 1.0
        raise refusal

    def unreachable_error(self, error: BaseException) -> UnavailableError:
        why = one_line(str(error.__cause__ or error))
        where = f"The cluster at {self.access.server} (context {self.access.context})"
        return UnavailableError(f"{where} does not respond: {why}")

    def error_for_status(self, status: int, text: bytes) -> ReadyupError:
        """Return the exception for an error response."""
        message = text.decode(errors="replace")
        with ignoring(ValueError, LookupError, TypeError):
            message = str(json.loads(text)["message"])
        message = one_line(message, 1000) or f"status {status}"
        if status == 401:
            whose = f"the credentials of the context {self.access.context}"
            return DeniedError(f"The cluster does not accept {whose}. Log in again.")
        if status == 403 and " cannot " in message and "User " in message:
            return DeniedError(f"{message}. `readyup doctor` lists the missing permissions.")
        if status in _TRANSIENT_STATUSES and "denied the request" not in message:
            return UnavailableError(f"The cluster could not answer: {message}")
        return {404: GoneError, 409: ConflictError}.get(status, RefusedError)(message)

    def _record_response(self, date: str | None) -> None:
        """Note that the server has answered, and measure the clock skew from its Date header."""
        self._answered = True
        with ignoring(ValueError, TypeError):
            skew = parsedate_to_datetime(date or "").timestamp() + 0.5 - time.time()
            self._skew = skew if abs(skew) > _MIN_CLOCK_SKEW else 0.0

    def _pool(self, identity: Identity) -> urllib3.PoolManager:
        with self._lock:
            if self._pools is None or self._pools[0] is not identity:
                self._pools = identity, self._create_pool(identity)
            return self._pools[1]

    def _create_pool(self, identity: Identity) -> urllib3.PoolManager:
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


def retry_after(error: Exception) -> float:
    """Return how many seconds the server has asked us to wait before the next attempt."""
    return min(error.retry_after, _THROTTLE_TIMEOUT) if isinstance(error, ThrottledError) else 0.0


def _collection_path(kind: str, scope: str) -> str:
    version = api_version(kind)
    group = f"/api/{version}" if version == CORE_VERSION else f"/apis/{version}"
    return f"{group}/{scope}{kind.lower()}{'es' if kind.endswith('s') else 's'}"


def log_request(method: str, path: str, outcome: int | str, began: float) -> None:
    """Log a request without its query, which can hold the arguments of a command."""
    log.debug("%s %s: %s in %.3fs", method, path, outcome, time.monotonic() - began)


def _encode_body(body: object) -> bytes:
    # The server parses a patch as YAML, where JSON's escaped surrogate pairs are errors.
    text = json.dumps(body, ensure_ascii=False)
    return text.translate(_ESCAPES).encode(errors="replace")
