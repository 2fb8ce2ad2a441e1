"""Writes a proxy's routes as a configuration for HAProxy 2.6 or later.

Each listener has a frontend and up to three backends:

    all_PORT       the replicas on this host, and the proxies of the other hosts
    local_PORT     only those replicas, for the requests that come from another proxy
    newest_PORT    the newest worker, for the requests that reach an old one after a reload

A session's id gets its replica's name as a prefix on the way out, and loses it on the way in. So a
session finds its replica with no state in the proxy. The table `sessions` only counts them.
"""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.domains import CHECK_HEADER, ENTRY_HEADER, ENTRY_PORT, HTTPS_PORT
from readyup.supervisor.model.proxies import HEALTH_PATH, HEALTH_PORT, SERVING_PATH, SYNC_PORT
from readyup.supervisor.model.routes import Listener, Peer, Routes, Server

# The routes are stored in the first line, so that one rename changes them with the configuration.
ROUTES_PREFIX = "# routes: "
SESSION_TABLE = "sessions"
# The backends whose counters are read.
COUNTED_BACKENDS = ("all_", "local_")
_SAFE_WORD = re.compile(r"[A-Za-z0-9][A-Za-z0-9.:/-]*|::[0-9a-f.:/]*")
_MAX_SESSIONS = 100_000
# HAProxy refuses a longer time.
_MAX_SECONDS = 24 * 24 * 3600
_CHECK = "check inter 1s rise 1 fall 2"
# A proxy that has just started takes its replicas to be up until it has checked them, which takes
# up to a second. Until then it would accept a peer's requests, and fail them.
_SERVING_CHECK = "check inter 1s rise 3 fall 2"

# With no limit on connections, HAProxy sizes its tables by the limit on open files, which can be a
# billion. Its own limit on headers is 15 kB, which is less than what common servers take.
LIMITS = """\
  maxconn 8192
  no strict-limits
  tune.bufsize 65536
  tune.http.maxhdr 1000"""
_GLOBAL = f"""\
global
  description {{digest}}
{LIMITS}
  localpeer self
  stats socket unix@admin.sock mode 600 level admin
"""
# An agent may be silent for a long time, so dead peers are found by TCP keepalive.
TIMEOUTS = """\
  timeout connect 2s
  timeout client 24h
  timeout server 24h
  timeout tunnel 24h
  timeout http-request 1m
  timeout http-keep-alive 75s
  option tcpka
  clitcpka-idle 60s
  srvtcpka-idle 60s"""
# A frontend takes fewer connections than the process, so that a full proxy still answers its probe.
_DEFAULTS = f"""\
resolvers engine
  parse-resolv-conf
  timeout resolve 1s
  timeout retry 1s
  hold nx 1s
  hold valid 1s

defaults
  maxconn 8000
  option allbackups
{TIMEOUTS}
  retries 3
  option redispatch 1
"""
HOLD_SCRIPT = """\
core.register_action("hold", {"http-req", "tcp-req"}, function(txn, backend, ticks)
  for _ = 1, tonumber(ticks) do
    local stopping = txn.f:stopping()
    if stopping == true or stopping == 1 or txn.f:nbsrv(backend) > 0 then return end
    core.msleep(50)
  end
end, 2)
"""
_HOLD_TICK = 0.05


def digest_of(routes: Routes) -> str:
    return hashlib.sha256(_encode(routes).encode()).hexdigest()[:16]


def _encode(routes: Routes) -> str:
    return json.dumps(asdict(routes), separators=(",", ":"))


def decode_routes(line: str) -> Routes | None:
    """Return the routes in a configuration's first line, or None if they cannot be read."""
    try:
        data = json.loads(line.removeprefix(ROUTES_PREFIX))
        return Routes(
            **{
                **data,
                "listeners": tuple(Listener(*it) for it in data["listeners"]),
                "servers": tuple(
                    Server(a, b, tuple(c), *rest) for a, b, c, *rest in data["servers"]
                ),
                "peers": tuple(Peer(*it) for it in data["peers"]),
                "trusted_proxies": tuple(data["trusted_proxies"]),
            }
        )
    except (ValueError, TypeError, LookupError):
        return None


def render(routes: Routes, addresses: Mapping[str, str]) -> str:
    """Return the configuration. `addresses` has the servers' present IP addresses, by name."""
    _require_plain_words(routes, addresses)
    lines = [ROUTES_PREFIX + _encode(routes), _GLOBAL.format(digest=digest_of(routes)).rstrip()]
    if routes.hold:
        lines.append("  lua-load-per-thread hold.lua")
    lines += ["", _DEFAULTS, *_health_sections(routes), *_session_sections(routes)]
    listeners = [_ListenerSections(routes, it, addresses) for it in routes.listeners]
    for sections in listeners:
        lines += sections.lines()
    return "\n".join([*lines, *_domains_frontend(routes, listeners), ""])


def _require_plain_words(routes: Routes, addresses: Mapping[str, str]) -> None:
    """The file was validated, but routes also come from labels and from the ledger."""
    words = [
        *filter(None, [routes.session_header, routes.entry_name]),
        *routes.trusted_proxies,
        *addresses.values(),
        *(word for it in routes.servers for word in (it.name, it.hostname)),
        *(word for it in routes.peers for word in (it.address, it.prefix)),
    ]
    for word in (it for it in words if not _SAFE_WORD.fullmatch(it)):
        raise ConfigError(f"{word!r} cannot be part of the proxy's configuration.")


def _section(title: str, lines: Iterable[str]) -> list[str]:
    return [title, *(f"  {line}" for line in lines), ""]


def _peer_address(peer: Peer, port: int) -> str:
    return f"[{peer.address}]:{port:d}" if ":" in peer.address else f"{peer.address}:{port:d}"


def _health_sections(routes: Routes) -> Iterator[str]:
    """Answer readyup's probe and the other proxies' checks, and check those proxies."""
    rules = ["mode http", f"bind :{HEALTH_PORT}"]
    rules.append(f"http-request return status 200 if {{ path {HEALTH_PATH} }}")
    for it in (it for it in routes.listeners if it.peer_port):
        has_replica = f"{{ path {SERVING_PATH}/{it.port:d} }} {{ nbsrv(local_{it.port:d}) gt 0 }}"
        rules.append(f"http-request return status 200 if {has_replica}")
    yield from _section("frontend health", [*rules, "http-request return status 503"])
    paths = {
        f"{it.port:d}": f"{SERVING_PATH}/{it.port:d}" for it in routes.listeners if it.peer_port
    }
    if routes.session_header:
        paths["alive"] = HEALTH_PATH
    for name, path in paths.items() if routes.peers else ():
        check = _CHECK if path == HEALTH_PATH else _SERVING_CHECK
        servers = (
            f"server peer{index} {_peer_address(peer, peer.health_port)} {check}"
            for index, peer in enumerate(routes.peers)
        )
        options = ["mode http", f"option httpchk GET {path}"]
        yield from _section(f"backend peers_{name}", [*options, *servers])


def _session_sections(routes: Routes) -> Iterator[str]:
    if not routes.session_header:
        return
    # Through this section, a reload passes the table on to the new worker, if the old one has
    # run for five seconds. `haproxy_admin.py` copies it otherwise.
    yield from _section("peers workers", [f"peer self 127.0.0.1:{SYNC_PORT}"])
    seconds = min(max(math.ceil(routes.session_timeout), 1), _MAX_SECONDS)
    table = f"type string len 64 size {_MAX_SESSIONS} expire {seconds}s store gpt0 peers workers"
    yield from _section(f"backend {SESSION_TABLE}", [f"stick-table {table}"])


def _domains_frontend(routes: Routes, listeners: Sequence[_ListenerSections]) -> list[str]:
    """Take the requests of the host's shared proxy, and refuse those for another service.

    It is there with no domains too, so that one which a deploy removes works until the commit.
    """
    if not (routes.entry_name and (speaking_http := [it for it in listeners if it.is_http])):
        return []
    rules = ["mode http", f"bind :{ENTRY_PORT} accept-proxy"]
    rules += ["option idle-close-on-response", "option http-no-delay"]
    rules.append(f"acl check req.hdr({CHECK_HEADER}) -m found")
    rules += [rule for it in speaking_http for rule in it.domain_request_rules()]
    rules += [rule for it in speaking_http for rule in it.domain_backend_rules()]
    return _section("frontend domains", rules)


class _ListenerSections:
    """The frontend and the backends of one listener."""

    def __init__(self, routes: Routes, listener: Listener, addresses: Mapping[str, str]) -> None:
        self._routes, self._listener, self._addresses = routes, listener, addresses
        self._port = f"{listener.port:d}"
        self.is_http = listener.protocol != "tcp"
        self._has_sessions = self.is_http and bool(routes.session_header)
        self._mode = "mode http" if self.is_http else "mode tcp"
        self._protocol = " proto h2" if listener.protocol == "h2" else ""
        self._servers = [it for it in routes.servers if listener.port in it.ports]

    def lines(self) -> Iterator[str]:
        port, peer_port = self._port, self._listener.peer_port
        ipv6 = [f"bind :::{port} v6only"] if self._routes.has_ipv6 else []
        yield from self._entry("in", [f"bind :{port}", *ipv6], f"all_{port}")
        yield from _section(f"backend all_{port}", self._backend(is_for_peers=False))
        if peer_port:
            yield from self._entry("peer", [f"bind :{peer_port:d} accept-proxy"], f"local_{port}")
            yield from _section(f"backend local_{port}", self._backend(is_for_peers=True))

    def _entry(self, kind: str, binds: list[str], backend: str) -> Iterator[str]:
        """Yield a frontend, and the backend by which an old worker passes its requests on."""
        name, socket = f"{kind}_{self._port}", f"unix@{kind}_{self._port}.sock"
        rules = [self._mode, *binds, f"bind {socket} mode 600 accept-proxy"]
        if self.is_http:
            rules += ["option idle-close-on-response", "option http-no-delay"]
        if self._routes.hold and kind == "in":
            rules += self._hold_rules(backend)
        rules += [f"use_backend newest_{name} if {{ stopping }}", f"default_backend {backend}"]
        yield from _section(f"frontend {name}", rules)
        server = f"server worker {socket} send-proxy-v2 pool-max-conn 0{self._protocol}"
        yield from _section(f"backend newest_{name}", [self._mode, server])

    def domain_request_rules(self) -> Iterator[str]:
        acl, entry = f"for_{self._port}", f"{self._routes.entry_name}:{self._port}"
        yield f"acl {acl} req.hdr({ENTRY_HEADER}) -m str {entry}"
        answer = f"status 204 hdr {ENTRY_HEADER} {entry}"
        yield f"http-request return {answer} if {acl} check {{ method OPTIONS }}"
        if self._routes.hold:
            yield from (f"{rule} {acl}" for rule in self._hold_rules(f"all_{self._port}"))

    def domain_backend_rules(self) -> Iterator[str]:
        yield f"use_backend newest_in_{self._port} if for_{self._port} {{ stopping }}"
        yield f"use_backend all_{self._port} if for_{self._port}"

    def _hold_rules(self, backend: str) -> list[str]:
        hold = min(self._routes.hold, _MAX_SECONDS - 1)
        action = f"lua.hold {backend} {math.ceil(hold / _HOLD_TICK)} if {{ nbsrv({backend}) eq 0 }}"
        if self._has_sessions:
            action += f" !{{ req.hdr({self._routes.session_header}) -m found }}"
        if self.is_http:
            return [f"http-request {action}"]
        return [
            f"tcp-request inspect-delay {math.ceil(hold) + 1}s",
            f"tcp-request content {action}",
        ]

    def _backend(self, *, is_for_peers: bool) -> Iterator[str]:
        yield from (self._mode, "balance roundrobin")
        peers = self._routes.peers if self._listener.peer_port and not is_for_peers else ()
        if self.is_http:
            yield "option abortonclose"
            yield from () if is_for_peers else self._forwarding_rules()
        if self._has_sessions:
            yield from self._session_rules(peers)
        for server in self._servers:
            yield self._server_line(server, is_for_peers=is_for_peers)
        for index, peer in enumerate(peers):
            name = f"peer{index}"
            target = (
                f"{_peer_address(peer, self._listener.peer_port)} send-proxy-v2{self._protocol}"
            )
            yield f"server {name} {target} weight {peer.weight:d} track peers_{self._port}/{name}"
            if self._has_sessions:
                # A peer with only draining replicas takes no new requests, but has their sessions.
                yield f"server {name}_sessions {target} weight 0 track peers_alive/{name}"

    def _server_line(self, server: Server, *, is_for_peers: bool) -> str:
        # The address only bridges the time until the first DNS answer. The container's command
        # removes it, because it may be another container's after a reboot.
        address = self._addresses.get(server.name, "none")
        weight = "1 backup" if server.is_backup else f"{server.weight:d}"
        return (
            f"server {server.name} {server.hostname}:{self._port} weight {weight} "
            f"resolvers engine resolve-prefer ipv4 resolve-opts allow-dup-ip init-addr {address} "
            + (f"track all_{self._port}/{server.name}" if is_for_peers else _CHECK)
            + (" send-proxy-v2" if server.proxy_protocol else "")
            + self._protocol
        )

    def _forwarding_rules(self) -> Iterator[str]:
        """Tell the replica the client's address, and drop what an untrusted client claims."""
        yield from (f"acl trusted src {it}" for it in self._routes.trusted_proxies)
        unless_trusted = " unless trusted" if self._routes.trusted_proxies else ""
        for header in ("forwarded", "x-forwarded- -m beg", "x-real-ip"):
            yield f"http-request del-header {header}{unless_trusted}"
        yield f"http-request del-header {ENTRY_HEADER}"
        # Only the shared proxy reports that port, by the PROXY protocol.
        is_secure = f"{{ fc_rcvd_proxy }} {{ dst_port {HTTPS_PORT} }}"
        # These rules are most of the proxy's cost, so a condition is added only where it is needed.
        is_unset = " { hdr_cnt(X-Forwarded-Proto) eq 0 }" if unless_trusted else ""
        yield f"http-request add-header X-Forwarded-Proto https if {is_secure}{is_unset}"
        if unless_trusted:
            yield f"http-request add-header X-Forwarded-Proto http if{is_unset}"
        else:
            yield f"http-request add-header X-Forwarded-Proto http unless {is_secure}"
        yield "option forwardfor if-none" if unless_trusted else "option forwardfor"

    def _session_rules(self, peers: Sequence[Peer]) -> Iterator[str]:
        header = self._routes.session_header
        yield f"acl tagged req.hdr({header}) -m reg ^[0-9a-f]{{18}}~"
        yield f"http-request set-var(txn.session) req.hdr({header}) if tagged"
        yield "http-request set-var(txn.replica) var(txn.session),field(1,~)"
        yield "http-request set-var(txn.ends) bool(1) if { method DELETE }"
        indexes = range(len(peers))
        yield from (f"acl on_peer{i} var(txn.replica) -m beg {peers[i].prefix}" for i in indexes)
        is_local = "".join(f" !on_peer{index}" for index in indexes)
        yield rf"http-request replace-header {header} ^[0-9a-f]+~(.*)$ \1 if tagged{is_local}"
        yield from (f"use-server peer{index}_sessions if on_peer{index}" for index in indexes)
        for server in self._servers:
            yield f"use-server {server.name} if {{ var(txn.replica) -m str {server.name} }}"
        yield "acl ends var(txn.ends) -m found"
        yield "acl from_replica srv_name -m reg ^[0-9a-f]+$"
        yield rf"http-response replace-header {header} ^(.+)$ %[srv_name]~\1 if from_replica"
        yield f"http-response set-var(txn.session) res.hdr({header}) if from_replica"
        # The table's keys are used in admin commands, so they hold none of a client's text.
        yield "http-response set-var(txn.hash) var(txn.session),sha1,hex if from_replica"
        key = "srv_name,concat(~,txn.hash)"
        yield f"http-response track-sc0 {key} table {SESSION_TABLE} if {{ var(txn.hash) -m found }}"
        yield "http-response sc-set-gpt0(0) 1 if { status lt 400 }"
        yield "http-response sc-set-gpt0(0) 0 if { status 404 } || ends { status lt 400 }"
