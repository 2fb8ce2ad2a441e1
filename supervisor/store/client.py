"""The supervisor's connection to the store."""

from __future__ import annotations

import re
import socket
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.errors import RefusedError, UnavailableError
from readyup.supervisor.model.replica import Address, Replica
from readyup.supervisor.model.spec import STORE
from readyup.supervisor.store import config as store

if TYPE_CHECKING:
    from redis import Redis

KEY_VARIABLE = "READYUP_STATUS_KEY"
_TIMEOUT = 2.0
_BATCH = 500
_LONGEST_FIELD = 4096


@dataclass(frozen=True)
class Report:
    id: str
    status: str
    reason: str
    # Seconds since the store took it.
    age: float


class StoreClient:
    """Follows the store wherever it runs now. Any thread may use it."""

    def __init__(self, containers: Containers) -> None:
        self._containers = containers
        self._own: Replica | None = None
        self._replicas: tuple[Replica, ...] = ()
        self._clients: dict[str, Redis] = {}
        self._lock = threading.Lock()

    def locate(self, replicas: Iterable[Replica]) -> None:
        self._replicas = tuple(replicas)
        running = [r for r in self._replicas if r.service == STORE and r.running and r.digest]
        self._own = max(running, key=lambda replica: replica.started, default=None)

    def ping(self, own: Replica | None = None, url: str | None = None) -> None:
        with self._redis(own, url) as redis:
            redis.ping()

    def admit(
        self, project: str, service: str, rights: Iterable[str] = (), *, save: bool = True
    ) -> None:
        """Give a service its lasting user in our own store.

        Besides `rights` it keeps those of its replicas, so that one which drains can finish.
        """
        own = self._own
        password = own.environment.get(store.PASSWORD_VARIABLE, "") if own else ""
        needed = set(rights)
        for it in self._replicas:
            if it.service == service and (it.alive or not it.draining):
                needed |= store.given_rights(project, service, it.environment)
        rules = store.user_rules(project, service, password, needed)
        with self._redis(own) as redis:
            redis.execute_command("ACL", "SETUSER", *rules)
            if save:
                redis.execute_command("ACL", "SAVE")

    def forget(self, replica: Replica) -> None:
        self._replicas = tuple(it for it in self._replicas if it.id != replica.id)
        with self._redis(url=outside_url_of(replica)) as redis:
            key = replica.environment[KEY_VARIABLE]
            redis.delete(key, f"{key}:clock")

    def purge(self, prefix: str, url: str | None, keep: Iterable[str] = ()) -> None:
        """Delete the keys that begin with `prefix`, in that outside store or in our own."""
        kept = {key.encode() for key in keep}
        with self._redis(url=url) as redis:
            keys = redis.scan_iter(f"{_literal(prefix)}*", count=1000)
            doomed = (key for key in keys if key.removesuffix(b":clock") not in kept)
            while batch := list(islice(doomed, _BATCH)):
                redis.delete(*batch)

    def between(self, prefix: str, suffix: str, url: str | None) -> set[str]:
        """Return the middle of each key that begins and ends so."""
        with self._redis(url=url) as redis:
            keys = redis.scan_iter(f"{_literal(prefix)}*{_literal(suffix)}", count=10_000)
            texts = (key.decode(errors="replace") for key in keys)
            return {text.removeprefix(prefix).removesuffix(suffix) for text in texts}

    def reports(self, replica: Replica, after: str = "") -> list[Report]:
        """Return the reports of the replica's current run that follow the id `after`."""
        key, url = replica.environment.get(KEY_VARIABLE, ""), outside_url_of(replica)
        with self._redis(url=url) as redis:
            pipeline = redis.pipeline(transaction=False)
            pipeline.xrange(key, f"({after}" if after else "-", "+", count=_BATCH)
            entries, (seconds, micros) = pipeline.time().execute()
        now = seconds + micros / 1e6
        # A store on the replica's own engine shares its clock. Any other has its own.
        apart = url or (self._own and self._own.host != replica.host)
        since = replica.since
        if since and apart:
            since += now - self._containers.now(replica)
        return [_report(id_.decode(), fields, now, since) for id_, fields in entries]

    def script(self, url: str | None, calls: Sequence[Sequence[str | int]]) -> list[Any]:
        """Run the task queue's script once for each list of arguments, in one round trip."""
        from redis.exceptions import NoScriptError

        from readyup_agent.protocol import decoded, script

        source, name = script()

        def run(redis: Any) -> list[Any]:
            pipeline = redis.pipeline(transaction=False)
            for arguments in calls:
                pipeline.execute_command("EVALSHA", name, 0, *arguments)
            replies = pipeline.execute(raise_on_error=False)
            # Raised here, since the client's own message would quote the payload.
            for error in (reply for reply in replies if isinstance(reply, Exception)):
                raise error
            return list(decoded(replies))

        with self._redis(url=url) as redis:
            try:
                return run(redis)
            except NoScriptError:
                redis.script_load(source)
                return run(redis)

    def await_list(self, url: str | None, key: str, seconds: float) -> None:
        """Return once the list exists, or after a time that is below the connection's timeout."""
        with self._redis(url=url) as redis:
            redis.execute_command("BLMOVE", key, key, "LEFT", "LEFT", f"{seconds:.3f}")

    def close(self) -> None:
        with self._lock:
            while self._clients:
                self._clients.popitem()[1].close()

    @contextmanager
    def _redis(self, own: Replica | None = None, url: str | None = None) -> Iterator[Any]:
        import redis

        try:
            yield self._client(url) if url else self._own_client(own or self._own)
        # What speaks another protocol is a container that has since got the store's address.
        except (redis.ConnectionError, redis.TimeoutError, redis.InvalidResponse, OSError) as error:
            raise UnavailableError(f"the store does not answer: {error}") from error
        except (redis.RedisError, ValueError) as error:
            raise RefusedError(f"the store refused: {error}") from error

    def _own_client(self, own: Replica | None) -> Redis:
        if own is None:
            raise UnavailableError("the store is not running")
        address = self._containers.address(own, store.PORT)
        if address is None:
            raise UnavailableError("this machine has no route to the store")
        host = f"[{address.host}]" if ":" in address.host else address.host
        password = own.environment.get(store.PASSWORD_VARIABLE)
        # The fragment only keeps apart stores that have one address on different hosts.
        return self._client(f"redis://:{password}@{host}:{address.port}/0#{own.id}", address)

    def _client(self, url: str, address: Address | None = None) -> Redis:
        with self._lock:
            if url not in self._clients:
                while len(self._clients) > 1:
                    self._clients.pop(next(iter(self._clients))).close()
                self._clients[url] = _connect(url, address)
            return self._clients[url]


def _literal(text: str) -> str:
    return re.sub(r"[*?\[\]\\]", r"\\\g<0>", text)


def _connect(url: str, address: Address | None) -> Redis:
    from redis import BlockingConnectionPool, Connection, Redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    options: dict[str, Any] = {}
    if address:
        connect = address.connect

        class Dialled(Connection):
            def _connect(self) -> socket.socket:
                return connect(_TIMEOUT)

        options["connection_class"] = Dialled
    # One retry renews a connection that a restart broke. Every command is repeatable.
    pool = BlockingConnectionPool.from_url(
        url,
        max_connections=16,
        timeout=_TIMEOUT,
        socket_timeout=_TIMEOUT,
        socket_connect_timeout=_TIMEOUT,
        retry=Retry(NoBackoff(), 1),
        protocol=2,
        **options,
    )
    return Redis.from_pool(pool)


def outside_url_of(replica: Replica) -> str | None:
    # The replica's own URL holds with no ledger, and while an update moves to another store.
    return None if store.is_user(replica) else replica.environment.get("READYUP_STORE_URL", "")


def _report(id_: str, fields: dict[bytes, bytes], now: float, since: float) -> Report:
    written = int(id_.partition("-")[0]) / 1000
    status, reason = (
        fields.get(name, b"")[:_LONGEST_FIELD].decode(errors="replace")
        for name in (b"status", b"reason")
    )
    # A report of an earlier run says nothing, but its id still moves the reader on.
    return Report(id_, status if written >= since else "", reason, max(now - written, 0))
