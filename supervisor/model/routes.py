"""A proxy's routes, and what the proxy reports about the traffic on them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from typing import Literal, NamedTuple

from readyup.supervisor.util.text import count, listed

Protocol = Literal["http", "h2", "tcp"]
MAX_WEIGHT = 256


class Listener(NamedTuple):
    """A container port of a service, on which its proxy listens too."""

    port: int
    protocol: Protocol
    # The port on which the proxies of other hosts reach this listener, or 0 with one host.
    peer_port: int = 0


class Server(NamedTuple):
    """A replica on the proxy's own host. At weight 0 it gets only its open sessions."""

    # `Replica.server_name`.
    name: str
    # Its name on the network.
    hostname: str
    ports: tuple[int, ...]
    weight: int
    # It has weight 0, and gets the traffic if no other server is up.
    is_backup: bool = False
    proxy_protocol: bool = False


class Peer(NamedTuple):
    """The same service's proxy on another host. It represents the replicas there."""

    address: str
    # The port on which it says whether it has a replica.
    health_port: int
    weight: int
    # The start of its servers' names.
    prefix: str


@dataclass(frozen=True)
class Routes:
    """Everything that a proxy's configuration is made from."""

    listeners: tuple[Listener, ...] = ()
    servers: tuple[Server, ...] = ()
    peers: tuple[Peer, ...] = ()
    hold: float = 0.0
    session_header: str = ""
    # The seconds after which a session with no request counts as ended.
    session_timeout: float = 0.0
    trusted_proxies: tuple[str, ...] = ()
    # The name by which the host's shared proxy asks for the service.
    entry_name: str = ""
    has_ipv6: bool = False

    @property
    def serving(self) -> set[str]:
        """The names of the servers that get new requests."""
        return {server.name for server in self.servers if server.weight}

    @property
    def has_target(self) -> bool:
        return bool(self.serving) or any(peer.weight for peer in self.peers)


@dataclass(frozen=True)
class Traffic:
    """One replica's traffic. Under the protocol `tcp`, a connection counts as a request."""

    # Those that have been answered or have failed, since the proxy's routes were last set.
    requests: int = 0
    # Of those: answers with a 5xx status, failed connections, and answers that broke off.
    errors: int = 0
    # The requests, streams and connections that are open now, and the open sessions.
    open: int = 0
    sessions: int = 0
    # The requests sent to it since the routes were last set, and those of them that have ended.
    begun: int = 0
    ended: int = 0

    def __add__(self, other: Traffic) -> Traffic:
        return Traffic(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def is_idle(self) -> bool:
        return not (self.open or self.sessions)

    def describe_open(self) -> str:
        amounts = {"connection": self.open, "session": self.sessions}
        return listed(count(number, what) for what, number in amounts.items() if number)


@dataclass(frozen=True)
class ProxyState:
    """What a running proxy reported at one moment. Times are on the monotonic clock."""

    # None if it is not known which routes are in effect.
    routes: Routes | None
    # By server name.
    traffic: Mapping[str, Traffic] = field(default_factory=dict)
    # By worker, the requests and errors of the present one and of the last few before it.
    totals: Mapping[str, Traffic] = field(default_factory=dict)
    # Changes whenever the counters start again from 0.
    worker: str = ""
    # When the reading began, and when this process first saw these routes.
    read_at: float = 0.0
    routes_since: float = 0.0
    # The latest reading has failed, so the rest is from an earlier one.
    has_failed: bool = False
