"""Hints for a connection that failed."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Callable

from readyup.supervisor.failures.context import FailureContext
from readyup.supervisor.failures.hints.addresses import (
    Address,
    address_in,
    addresses_in,
    image_name,
    names_of,
    port_behind,
    ports_of,
)
from readyup.supervisor.failures.hints.finding import Finding
from readyup.supervisor.failures.hints.variables import unescaped_password
from readyup.supervisor.model.spec import Service
from readyup.supervisor.model.system import is_system
from readyup.supervisor.util.text import listed

_DOCKER_HOST = "host.docker.internal"
_MIN_SIMILARITY = 0.7
_MAX_LISTED = 6


def connection_failed(finding: Finding) -> str:
    context = finding.context
    address = _address(finding, lambda it: bool(_loopback(context, it) or _wrong_port(context, it)))
    if address is None:
        return ""
    if address.is_loopback:
        return _loopback(context, address)
    server = _named(context, address.host)
    if server is None:
        if address.host == _DOCKER_HOST:
            return f"Start the server for {address} on the host, and make it listen on 0.0.0.0."
        return f"Check the address {address}{_held_in(address)}, and that its server is running."
    return _wrong_port(context, address) or _await(context, server)


def name_not_resolved(finding: Finding) -> str:
    context = finding.context
    if "@" in finding.text and (hint := unescaped_password(finding)):
        return hint
    address = _address(finding, lambda it: _is_unknown_name(context, it))
    if address is None or address.is_numeric:
        return ""
    host, where = address.host, _held_in(address)
    if server := _named(context, host):
        if not _networks(server) & _networks(context.service):
            return (
                f"{context.service.name} and {server.name} share no network. Add both to the same "
                "network."
            )
        return _await(context, server)
    if host in context.spec.spared:
        return f"The service {host} is not deployed. Deploy it too, with its profile if it has one."
    if host == _DOCKER_HOST:
        return f'On Linux, that name needs `extra_hosts: ["{_DOCKER_HOST}:host-gateway"]`.'
    if nearest := _nearest(context, address):
        return f"No service is named {host}. Did you mean {nearest.name}{where}?"
    if "." in host:
        return f"Check the name {host}{where}, and that the container can reach a DNS server."
    names = [it.name for it in _others(context)][:_MAX_LISTED]
    known = f" The other services are: {listed(names)}." if names else ""
    return f"No service is named {host}. Correct the name{where}, or add that service.{known}"


def endless_wait(finding: Finding) -> str:
    """Return a hint if the program waits for an address that can never answer."""
    context, address = finding.context, address_in(finding.text)
    if address is None or "waiting for" not in finding.text.lower():
        return ""
    if _is_unknown_name(context, address):
        return name_not_resolved(finding)
    return _loopback(context, address) or _wrong_port(context, address)


def address_in_use(finding: Finding) -> str:
    context = finding.context
    numbers = set(re.findall(r"\d{2,5}", finding.text))
    ports = {
        name: it.rpartition(":")[2] for name, it in context.variables.items() if "PORT" in name
    }
    for port, times in Counter(ports.values()).items():
        # Many programs leave the port out of this error.
        if times > 1 and port.isdigit() and (port in numbers or not address_in(finding.text)):
            names = [name for name in ports if ports[name] == port][:_MAX_LISTED]
            return f"{listed(names)} have the same port. Give each listener a different port."
    mode = str(context.service.config.get("network_mode"))
    if mode == "host" or mode.startswith("service:"):
        return (
            f"It has `network_mode: {mode}`, and that port is already in use on the shared "
            "network. Use another port."
        )
    return "That port is already bound inside the container. Give each listener a different port."


def server_starting(finding: Finding) -> str:
    context = finding.context
    address = address_in(finding.text)
    servers = _others(context)
    server = servers[0] if len(servers) == 1 else address and _named(context, address.host)
    return _await(context, server) if server else ""


def _address(finding: Finding, is_suspect: Callable[[Address], bool]) -> Address | None:
    """Return the address in the error, or else the only suspect one in the service's variables."""
    configured = [*addresses_in(finding.context.variables)]
    logged = address_in(finding.text)
    if logged is None:
        suspects = [it for it in configured if is_suspect(it)]
        return suspects[0] if len({it[:2] for it in suspects}) == 1 else None
    same = [it for it in configured if it.port == logged.port or not (it.port and logged.port)]
    for it in same:
        if it.host == logged.host or (it.is_loopback and logged.is_loopback):
            return it._replace(port=logged.port or it.port)
    if logged.is_numeric and not logged.is_loopback:
        # The error has the address that a name resolved to.
        named = [it for it in same if it.port and _named(finding.context, it.host)]
        return named[0] if len({it.host for it in named}) == 1 else logged
    return logged


def _loopback(context: FailureContext, address: Address) -> str:
    service = context.service
    shares_network = str(service.config.get("network_mode")).startswith(("host", "service:", "con"))
    is_shared = any(service.name in it.namespace_owners for it in context.other_services)
    if not address.is_loopback or shares_network or is_shared:
        return ""
    fact = f"In a container, {address.host} is the container itself."
    others = _others(context)
    found = [Address(it.name, address.port) for it in others if address.port in ports_of(it)] or [
        Address(it.name, port) for it in others if (port := port_behind(it, address.port))
    ]
    if not found:
        if address.port in ports_of(service):
            return ""
        return (
            f"{fact} Use the name of the service that it needs{_held_in(address)}, "
            f"or {_DOCKER_HOST} for a server on the host."
        )
    hint = f"{fact} Connect to {' or '.join(map(str, found[:3]))}{_held_in(address)}."
    if not address.variable:
        hosts = {it.host for it in found}
        if unread := [it.variable for it in addresses_in(context.variables) if it.host in hosts]:
            hint += f" {unread[0]} already names that host, so check that the program reads it."
    return hint


def _wrong_port(context: FailureContext, address: Address) -> str:
    server = _named(context, address.host)
    ports = ports_of(server) if server else []
    if not (server and ports and address.port) or address.port in ports:
        return ""
    if port := port_behind(server, address.port):
        return (
            f"Port {address.port} is published on the host only. "
            f"Connect to {Address(server.name, port)}{_held_in(address)}."
        )
    declared = listed(map(str, ports[:_MAX_LISTED]))
    return (
        f"{server.name} declares port {declared}, not {address.port}. "
        f"Check the port{_held_in(address)}."
    )


def _await(context: FailureContext, server: Service) -> str:
    conditions = {it.service: it.condition for it in context.service.dependencies}
    if conditions.get(server.name) == "service_healthy":
        return f"Check the log of {server.name}, and that the server listens on 0.0.0.0."
    check = "" if server.has_healthcheck else f", and give {server.name} a health check"
    return (
        f"{server.name} may not have been ready. Wait for it with "
        f"`depends_on: {{{server.name}: {{condition: service_healthy}}}}`{check}."
    )


def _nearest(context: FailureContext, address: Address) -> Service | None:
    """Return the service that has a similar name, an image of that name, or the same port."""
    host, others = address.host.lower(), _others(context)
    if host.count(".") > 1 or host.endswith((".com", ".org", ".net", ".io", ".ai")):
        return None
    by_name = {it.name.lower(): it for it in others}
    words = set(re.split(r"[-_.]", host))
    for candidates in (
        [by_name[it] for it in difflib.get_close_matches(host, by_name, 1, _MIN_SIMILARITY)],
        [it for it in others if address.port in ports_of(it)],
        [it for it in others if words & {image_name(it), *re.split(r"[-_.]", it.name.lower())}],
    ):
        if len(candidates) == 1:
            return candidates[0]
    return None


def _is_unknown_name(context: FailureContext, address: Address) -> bool:
    if address.is_loopback or address.is_numeric:
        return False
    if server := _named(context, address.host):
        return not _networks(server) & _networks(context.service)
    return "." not in address.host or address.host.endswith((".internal", ".local"))


def _named(context: FailureContext, host: str) -> Service | None:
    return next((it for it in context.other_services if host in names_of(it)), None)


def _others(context: FailureContext) -> list[Service]:
    return [it for it in context.other_services if not (it.is_job or is_system(it.name))]


def _networks(service: Service) -> set[str]:
    return set(service.config.get("networks") or ["default"])


def _held_in(address: Address) -> str:
    return f" (in {address.variable})" if address.variable else ""
