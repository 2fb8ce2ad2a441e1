"""The supervisor's connection to the store."""

from __future__ import annotations

import re
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from readyup.supervisor.backend.containers import Containers, DialsFromHosts, SharesStore
from readyup.supervisor.errors import RefusedError, UnavailableError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.system import STATUS_KEY_VARIABLE, STORE, STORE_PORT
from readyup.supervisor.store.config import (
    PASSWORD_VARIABLE,
    rights_from_environment,
    user_rules,
    uses_project_store,
)
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.text import start_of

if TYPE_CHECKING:
    from redis import Redis

log = get_logger(__name__)

_TIMEOUT = 2.0
_BATCH_SIZE = 500
_MAX_FIELD_LENGTH = 4096

# Opens a connection to a host and a port.
_Dial = Callable[[str, int], socket.socket]


@dataclass(frozen=True)
class StatusReport:
    """One status that an agent has written to the store."""

    id: str
    status: str
    reason: str
    # Seconds since the store received it.
    age: float


class StoreClient:
    """A thread-safe client for the project's own store, or for an external one given by URL.

    `locate` tells it which container currently runs the project's own store.
    """

    def __init__(self, containers: Containers) -> None:
        self._containers = containers
        self._shared = containers if isinstance(containers, SharesStore) else None
        self._dial = containers.dial if isinstance(containers, DialsFromHosts) else None
        self._store_replica: Replica | None = None
        self._replicas: tuple[Replica, ...] = ()
        self._clients: dict[str, Redis] = {}
        self._lock = threading.Lock()

    def locate(self, replicas: Iterable[Replica]) -> None:
        self._replicas = tuple(replicas)
        running = [r for r in self._replicas if r.service == STORE and r.running and r.digest]
        self._store_replica = max(running, key=lambda replica: replica.started, default=None)
        if self._store_replica is None and self._shared:
            self._store_replica = self._shared.store_elsewhere()

    def ping(self, own: Replica | None = None, url: str | None = None) -> None:
        with self._redis("PING", own, url) as redis:
            redis.ping()

    def update_user(
        self, project: str, service: str, rights: Iterable[str] = (), *, save: bool = True
    ) -> None:
        """Create or update a service's user in the project's own store.

        Besides `rights`, the user keeps the rights that the service's existing replicas were
        created with, so that a draining replica can finish its work.
        """
        own = self._store_replica
        password = own.environment.get(PASSWORD_VARIABLE, "") if own else ""
        needed = set(rights)
        for it in self._replicas:
            if it.service == service and (it.alive or not it.draining):
                needed |= rights_from_environment(project, service, it.environment)
        rules = user_rules(project, service, password, needed)
        with self._redis("ACL SETUSER", own) as redis:
            # A replica on another host may need rights that are not known here.
            is_shared = self._shared and self._shared.unreachable_hosts()
            if is_shared and _has_rights(redis.acl_list(), rules[0], needed):
                return
            redis.execute_command("ACL", "SETUSER", *rules)
            if save:
                redis.execute_command("ACL", "SAVE")

    def forget(self, replica: Replica) -> None:
        """Delete a replica's status reports."""
        self._replicas = tuple(it for it in self._replicas if it.id != replica.id)
        with self._redis("DEL", url=external_store_url(replica)) as redis:
            key = replica.environment[STATUS_KEY_VARIABLE]
            redis.delete(key, f"{key}:clock")

    def purge(self, prefix: str, url: str | None, keep: Iterable[str] = ()) -> None:
        """Delete the keys that begin with `prefix`, in the store at `url` or the project's own."""
        kept = {key.encode() for key in keep}
        with self._redis("SCAN and DEL", url=url) as redis:
            keys = redis.scan_iter(f"{_escape_glob(prefix)}*", count=1000)
            to_delete = (key for key in keys if key.removesuffix(b":clock") not in kept)
            while batch := list(islice(to_delete, _BATCH_SIZE)):
                redis.delete(*batch)

    def scan_names(self, prefix: str, suffix: str, url: str | None) -> set[str]:
        """Return the part between `prefix` and `suffix` of each key that has both."""
        with self._redis("SCAN", url=url) as redis:
            keys = redis.scan_iter(f"{_escape_glob(prefix)}*{_escape_glob(suffix)}", count=10_000)
            texts = (key.decode(errors="replace") for key in keys)
            return {text.removeprefix(prefix).removesuffix(suffix) for text in texts}

    def time(self, url: str | None) -> float:
        """Return the time on the store's clock, in seconds since the epoch."""
        with self._redis("TIME", url=url) as redis:
            seconds, micros = redis.time()
        return float(seconds + micros / 1e6)

    def reports(
        self, replica: Replica, after: str = "", *, are_own: bool = False
    ) -> list[StatusReport]:
        """Return the reports of the replica's current run that follow the id `after`.

        With `are_own`, the caller knows that none of them is from an earlier run.
        """
        key, url = replica.environment.get(STATUS_KEY_VARIABLE, ""), external_store_url(replica)
        with self._redis("XRANGE", url=url) as redis:
            pipeline = redis.pipeline(transaction=False)
            pipeline.xrange(key, f"({after}" if after else "-", "+", count=_BATCH_SIZE)
            entries, (seconds, micros) = pipeline.time().execute()
        now = seconds + micros / 1e6
        # A store on the replica's engine has the same clock. Otherwise, correct for the offset.
        has_other_clock = url or (self._store_replica and self._store_replica.host != replica.host)
        since = 0.0 if are_own else replica.since
        if since and has_other_clock:
            since += now - self._containers.now(replica)
        return [_parse_report(id_.decode(), fields, now, since) for id_, fields in entries]

    def script(self, url: str | None, calls: Sequence[Sequence[str | int]]) -> list[Any]:
        """Run a task script for each list of a queue, an operation and arguments, in one trip."""
        from redis.exceptions import NoScriptError

        from readyup_agent.protocol import decoded, script

        scripts = [script(str(arguments[1])) for arguments in calls]

        def run(redis: Any) -> list[Any]:
            pipeline = redis.pipeline(transaction=False)
            for (_, name), arguments in zip(scripts, calls, strict=True):
                pipeline.execute_command("EVALSHA", name, 0, *arguments)
            replies = pipeline.execute(raise_on_error=False)
            # Raised here, because the Redis client's own message would quote the payload.
            for error in (reply for reply in replies if isinstance(reply, Exception)):
                raise error
            return list(decoded(replies))

        with self._redis("EVALSHA", url=url) as redis:
            try:
                return run(redis)
            except NoScriptError:
                for source, _ in set(scripts):
                    redis.script_load(source)
                return run(redis)

    def wait_for_list(self, url: str | None, key: str, seconds: float) -> None:
        """Wait until the list exists, for at most `seconds`.

        `seconds` must be less than the connection's timeout.
        """
        with self._redis("BLMOVE", url=url) as redis:
            redis.execute_command("BLMOVE", key, key, "LEFT", "LEFT", f"{seconds:.3f}")

    def receive(self, url: str | None, queue: str, caller: str, mailbox: str) -> list[str]:
        """Wait briefly for the ids of watched tasks that have changed."""
        from readyup_agent.protocol import decoded, receive_command
        from readyup_agent.waiting import BLOCK_SECONDS

        with self._redis("BLMPOP", url=url) as redis:
            reply = redis.execute_command(*receive_command(queue, caller, mailbox, BLOCK_SECONDS))
        return list(decoded(reply)[1]) if reply else []

    def close(self) -> None:
        with self._lock:
            while self._clients:
                self._clients.popitem()[1].close()

    @contextmanager
    def _redis(
        self, operation: str, own: Replica | None = None, url: str | None = None
    ) -> Iterator[Any]:
        """Yield a Redis client, log the operation, and translate its errors."""
        import redis

        started, outcome = time.monotonic(), "failed"
        try:
            own = own or self._store_replica
            yield self._client(url, self._dial) if url else self._own_client(own)
            outcome = "ok"
        # An invalid response comes from another container that now has the store's old address.
        except (redis.ConnectionError, redis.TimeoutError, redis.InvalidResponse, OSError) as error:
            outcome = type(error).__name__
            raise UnavailableError(f"the store does not respond: {error}") from error
        except (redis.RedisError, ValueError) as error:
            outcome = type(error).__name__
            raise RefusedError(f"the store refused the request: {error}") from error
        finally:
            # Neither the URL nor an error's message is logged: they can contain a password.
            store = "the external store" if url else "the project's store"
            # Status probes poll many times a second, and their results are logged when they change.
            if operation not in ("XRANGE", "TIME") or outcome != "ok":
                seconds = time.monotonic() - started
                log.debug("%s on %s: %s in %.3fs", operation, store, outcome, seconds)

    def _own_client(self, own: Replica | None) -> Redis:
        if own is None:
            where = " on any reachable host" if self._containers.unreachable_hosts() else ""
            raise UnavailableError(f"the store is not running{where}")
        address = self._containers.address(own, STORE_PORT)
        if address is None:
            raise UnavailableError("this machine has no route to the store")
        host = f"[{address.host}]" if ":" in address.host else address.host
        password = own.environment.get(PASSWORD_VARIABLE)
        # The fragment distinguishes stores that have the same address on different hosts.
        url = f"redis://:{password}@{host}:{address.port}/0#{own.id}"
        return self._client(url, lambda *_: address.connect(_TIMEOUT))

    def _client(self, url: str, dial: _Dial | None) -> Redis:
        with self._lock:
            if url not in self._clients:
                while len(self._clients) > 1:
                    self._clients.pop(next(iter(self._clients))).close()
                self._clients[url] = _connect(url, dial)
            return self._clients[url]


def _has_rights(users: Iterable[str], name: str, rights: Iterable[str]) -> bool:
    """Whether the reply to ACL LIST has the user, with a selector for each right's keys."""
    rules = next((it for it in users if it.startswith(f"user {name} ")), None)
    return rules is not None and all(f"{it.split()[0]} " in rules for it in rights)


def _escape_glob(text: str) -> str:
    return re.sub(r"[*?\[\]\\]", r"\\\g<0>", text)


def _connect(url: str, dial: _Dial | None) -> Redis:
    from redis import BlockingConnectionPool, Redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    # One retry reconnects after the store has restarted. Every command is safe to repeat.
    pool = BlockingConnectionPool.from_url(
        url,
        max_connections=16,
        timeout=_TIMEOUT,
        socket_timeout=_TIMEOUT,
        socket_connect_timeout=_TIMEOUT,
        retry=Retry(NoBackoff(), 1),
        protocol=2,
    )
    options, has_tls = pool.connection_kwargs, url.startswith("rediss:")
    if has_tls:
        # Before version 6, redis-py accepts a certificate for any name.
        options.setdefault("ssl_check_hostname", options.get("ssl_cert_reqs") != "none")
    if dial:
        pool.connection_class = _connection_class(dial, has_tls=has_tls)
    return Redis.from_pool(pool)


def _connection_class(dial: _Dial, *, has_tls: bool) -> Any:
    from redis import Connection, SSLConnection

    class DialledConnection(Connection):
        """A connection that `dial` opens, which may use a tunnel."""

        def _connect(self) -> socket.socket:
            connection = dial(self.host, self.port)
            connection.settimeout(_TIMEOUT)
            return connection

    class DialledTlsConnection(SSLConnection, DialledConnection):
        """TLS over that connection. The certificate must be for the name in the URL."""

    return DialledTlsConnection if has_tls else DialledConnection


def external_store_url(replica: Replica) -> str | None:
    """Return the URL of the external store that a replica uses, or None for the project's own."""
    # The replica's own URL is right even with no ledger, or while a deploy switches stores.
    return None if uses_project_store(replica) else replica.environment.get("READYUP_STORE_URL", "")


def _parse_report(id_: str, fields: dict[bytes, bytes], now: float, since: float) -> StatusReport:
    written = int(id_.partition("-")[0]) / 1000
    status, reason = (
        start_of(fields.get(name, b"").decode(errors="replace"), _MAX_FIELD_LENGTH)
        for name in (b"status", b"reason")
    )
    # A report from an earlier run gets an empty status, but its id still advances the reader.
    return StatusReport(id_, status if written >= since else "", reason, max(now - written, 0))
