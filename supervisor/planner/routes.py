"""Plans the changes to proxies' routes, given the weight that each replica should have.

`rollout_routes.py` chooses the weights during a deploy, and `steady_weights` at other times.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from readyup.supervisor.model.domains import entry_name
from readyup.supervisor.model.proxies import (
    HEALTH_PORT,
    ProxyName,
    host_prefix,
    listeners_in,
    parse_proxy_name,
    replica_hostname,
    uses_proxy_protocol,
)
from readyup.supervisor.model.replica import PROJECT_LABEL, Replica
from readyup.supervisor.model.routes import MAX_WEIGHT, Listener, Peer, Routes, Server
from readyup.supervisor.model.settings import ProxySettings
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.actions import SetRoutes
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.observation import Observation

# By container id.
Weights = Mapping[str, int]

_MCP_SESSION_HEADER = "Mcp-Session-Id"


class ProxyGroup:
    """The proxies of one service, or its previews: one on each host."""

    def __init__(self, name: ProxyName, slots: Sequence[SlotState], seen: Observation) -> None:
        self.name, self._slots, self._seen = name, slots, seen
        self._replicas = [r for r in seen.replicas if r.service == name.service and r.is_proxied]
        # The proxies that can be changed now.
        self._working = [
            (it.service, it.replica)
            for it in slots
            if it.replica and it.replica.id in seen.proxies and it.replica.id not in seen.refusals
            if it.replica.state == "running" and it.replica.host not in seen.unreachable_hosts
            if it.condition.good and not it.condition.awaits_start
        ]

    @property
    def is_pending(self) -> bool:
        """Whether the routes of a running proxy have yet to be read."""
        proxies = (it.replica for it in self._slots if it.replica and not it.condition.reason)
        return any(self._seen.awaits_state(proxy) for proxy in proxies)

    def routes_to(self, replica: Replica) -> bool:
        """Whether every proxy that has not failed sends requests towards the replica."""
        proxies = [it.replica for it in self._slots if not it.condition.reason]
        return all(
            proxy and _leads_to(proxy, self._seen.routes_of(proxy), replica) for proxy in proxies
        )

    def actions(
        self,
        service: Service,
        weights: Weights,
        *,
        is_starting: bool,
        backups: Collection[str] = (),
    ) -> list[SetRoutes]:
        """Return the actions that bring the routes closer to `weights`.

        `is_starting` says that a replica's probes have not passed yet, but still may. `backups`
        are the ids of the replicas that take over if those with weight are down.
        """
        servers = {proxy.id: self._servers(proxy, weights, backups) for _, proxy in self._working}
        hosts = {it.replica.host for it in self._slots if it.replica and not it.condition.reason}
        is_served = any(weights.get(r.id) and r.host in hosts for r in self._replicas)
        actions = []
        for own, proxy in self._working:
            present = self._seen.routes_of(proxy)
            routes = replace(
                _options_of(service),
                entry_name=entry_name(proxy.labels.get(PROJECT_LABEL, ""), service.name),
                has_ipv6=own.settings.has_ipv6,
                listeners=self._listeners(service, own, weights),
                servers=servers[proxy.id],
                peers=tuple(self._peers(proxy, servers, weights)),
            )
            if present is None and is_starting and not weights:
                continue
            if is_served and not routes.has_target and present and present.has_target:
                # Its peers have yet to get their new routes.
                continue
            if routes != present and (routes.serving or not self._is_used_by_peers(proxy)):
                actions.append(set_routes(proxy, routes, self._seen))
        return actions

    def _servers(
        self, proxy: Replica, weights: Weights, backups: Collection[str]
    ) -> tuple[Server, ...]:
        """A replica that has had traffic stays listed while it runs, to keep its sessions."""
        present = self._seen.routes_of(proxy)
        listed = {server.name for server in present.servers} if present else set()
        return tuple(
            sorted(
                Server(
                    r.server_name,
                    replica_hostname(r.name),
                    tuple(r.listeners),
                    weight,
                    r.id in backups,
                    uses_proxy_protocol(r.labels),
                )
                for r in self._replicas
                if r.host == proxy.host
                if (weight := weights.get(r.id, 0))
                or (self.name.kind == "proxy" and r.running and r.server_name in listed)
            )
        )

    def _listeners(self, service: Service, own: Service, weights: Weights) -> tuple[Listener, ...]:
        """If two revisions differ in a port's protocol, the one with more traffic decides."""
        protocols = listeners_in(service.config.get("labels", {}))
        for replica in sorted(self._replicas, key=lambda r: (weights.get(r.id, 0), r.id)):
            protocols |= replica.listeners if weights.get(replica.id) else {}
        peer_ports = own.settings.peer_ports
        return tuple(Listener(n, it, peer_ports.get(str(n), 0)) for n, it in protocols.items())

    def _peers(
        self, proxy: Replica, servers: Mapping[str, tuple[Server, ...]], weights: Weights
    ) -> Iterator[Peer]:
        """A peer gets traffic only once it is known to have a replica for it."""
        present = self._seen.routes_of(proxy)
        last = {peer.address: peer for peer in present.peers} if present else {}
        for it in self._slots:
            settings, other = it.service.settings, it.replica
            if other == proxy or not settings.peer_address:
                continue
            if other and other.id in servers:
                routes = self._seen.routes_of(other)
                weight = (
                    sum(s.weight for s in servers[other.id]) if routes and routes.serving else 0
                )
                port = settings.peer_ports[str(HEALTH_PORT)]
                yield Peer(
                    settings.peer_address, port, min(weight, MAX_WEIGHT), host_prefix(other.host)
                )
            elif report := self._seen.peers.get(it.slot.service):
                known = last.get(settings.peer_address)
                # A command has counted the ready replicas, so its weight is the better one.
                weight = known.weight if known and known.weight else report.replicas
                yield Peer(
                    settings.peer_address,
                    settings.peer_ports[str(HEALTH_PORT)],
                    min(weight, MAX_WEIGHT) if report.replicas else 0,
                    host_prefix(report.host),
                )
            elif settings.peer_address in last:
                # Its state is unknown to us. The proxy's own check finds out whether it works.
                yield last[settings.peer_address]
        # A host that is leaving the project keeps its traffic until its replicas are replaced.
        staying = {it.service.settings.peer_address for it in self._slots}
        in_use = {host_prefix(r.host) for r in self._replicas if weights.get(r.id)}
        yield from (it for it in last.values() if it.address not in staying and it.prefix in in_use)

    def _is_used_by_peers(self, proxy: Replica) -> bool:
        """Whether other proxies must stop using this one before it loses its last replica."""
        present = self._seen.routes_of(proxy)
        others = (self._seen.routes_of(it) for _, it in self._working if it != proxy)
        return bool(present and present.serving) and any(
            _has_weight_for(routes, proxy.host) for routes in others
        )


def proxy_groups(slots: Iterable[SlotState], seen: Observation) -> list[ProxyGroup]:
    groups: dict[ProxyName, list[SlotState]] = {}
    for it in slots:
        if name := parse_proxy_name(it.slot.service):
            groups.setdefault(name, []).append(it)
    return [
        ProxyGroup(name, sorted(own, key=lambda it: it.slot), seen) for name, own in groups.items()
    ]


def _leads_to(proxy: Replica, routes: Routes | None, replica: Replica) -> bool:
    if proxy.host != replica.host:
        return _has_weight_for(routes, replica.host)
    return routes is not None and replica.server_name in routes.serving


def _has_weight_for(routes: Routes | None, host: str) -> bool:
    peers = routes.peers if routes else ()
    return any(peer.weight and peer.prefix == host_prefix(host) for peer in peers)


def _options_of(service: Service) -> Routes:
    proxy = service.settings.proxy or ProxySettings()
    header = proxy.session_header or (_MCP_SESSION_HEADER if service.has_probe("mcp") else "")
    return Routes(
        hold=float(proxy.hold),
        session_header=header,
        session_timeout=float(proxy.drain) if header else 0.0,
        trusted_proxies=tuple(proxy.trusted_proxies),
    )


def set_routes(proxy: Replica, routes: Routes, seen: Observation) -> SetRoutes:
    names = {server.name for server in routes.servers}
    addresses = {
        r.server_name: r.endpoints[network]
        for r in seen.replicas
        if r.server_name in names
        for network in sorted(r.endpoints.keys() & proxy.endpoints.keys())[:1]
    }
    return SetRoutes(proxy, routes, addresses)


def should_serve(slot_state: SlotState, seen: Observation) -> bool:
    """Whether a slot's replica is ready, or has traffic and nothing says that it is not."""
    replica, condition = slot_state.replica, slot_state.condition
    if replica is None or not replica.running or condition.reason:
        return False
    if condition.good:
        return not condition.awaits_start
    evidence = seen.evidence_for(replica)
    is_failing = evidence is not None and evidence.passing is False and not evidence.pending
    return not is_failing and seen.is_routed(replica)


def is_starting(slots: Iterable[SlotState]) -> bool:
    return not all(it.condition.good or it.condition.reason for it in slots)


def steady_weights(slots: Sequence[SlotState], seen: Observation) -> Weights:
    """Return the weights of one service's replicas, when no deploy is in progress."""
    serving = [it.replica for it in slots if it.replica and should_serve(it, seen)]
    routed = [it.replica for it in slots if it.replica and seen.is_routed(it.replica)]
    # The proxy skips a stopped container by itself, and finds it again after a reboot. If no
    # replica is ready, those that had traffic keep it, because they may only be overloaded.
    kept = [replica for replica in routed if not (serving and replica.running)]
    return {replica.id: 1 for replica in (*serving, *kept)}


def steady_routes(
    slots: Sequence[SlotState], services: Mapping[str, Service], seen: Observation
) -> list[SetRoutes]:
    """Return the actions that keep the proxies' routes on the ready replicas of these slots."""
    actions = []
    for group in proxy_groups(slots, seen):
        own = [it for it in slots if it.slot.service == group.name.service]
        if (service := services.get(group.name.service)) and service.is_proxied:
            weights = steady_weights(own, seen)
            actions += group.actions(service, weights, is_starting=is_starting(own))
    return actions


def unreachable_services(slots: Sequence[SlotState], seen: Observation) -> list[str]:
    """Return the services that have ready replicas, and a ready proxy with a route to none."""
    ready = [it.replica for it in slots if it.replica and it.condition.state == "ready"]
    names = set()
    for proxy in ready:
        if (name := parse_proxy_name(proxy.service)) and name.kind == "proxy":
            own, routes = [r for r in ready if r.service == name.service], seen.routes_of(proxy)
            if own and not any(_leads_to(proxy, routes, replica) for replica in own):
                names.add(name.service)
    return sorted(names)


def without_removed(seen: Observation, keep: Collection[str]) -> list[SetRoutes]:
    """Return the actions that take the traffic from containers that are not in `keep`.

    Once all that can be removed is gone, its servers are dropped from the routes too.
    """
    present = {r.server_name: r for r in seen.replicas if r.is_proxied}
    actions = []
    for proxy in (r for r in seen.replicas if r.id in keep and r.id not in seen.refusals):
        if (routes := seen.routes_of(proxy)) is None:
            continue
        servers = tuple(
            it if present[it.name].id in keep else it._replace(weight=0, is_backup=False)
            for it in routes.servers
            if it.name in present
        )
        if servers != routes.servers:
            actions.append(set_routes(proxy, replace(routes, servers=servers), seen))
    return actions
