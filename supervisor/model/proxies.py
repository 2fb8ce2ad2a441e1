"""The names and labels of proxies, and of the replicas behind them.

A proxied service has one proxy on each host. Each is a system service of its own, so that a change
to the hosts replaces no other host's proxy. A preview is a second, private proxy, through which
jobs reach the new replicas before any user does.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from readyup.supervisor.model.routes import Protocol

DEFAULT_PROXY_IMAGE = "haproxy:3.0-alpine"
HEALTH_PORT, HEALTH_PATH = 64998, "/ready"
# Below this path, a proxy says for each port whether it has a replica of its own.
SERVING_PATH = "/serving"
# The proxy passes its table of sessions from one worker to the next on this loopback port.
SYNC_PORT = 64997
# On a proxied replica: its ports with their protocols, as in `8000/http 9000/tcp`, and then
# `PROXY_PROTOCOL` if it expects that.
LISTENERS_LABEL = "readyup.listeners"
PROXY_PROTOCOL = "proxy_protocol"

ProxyKind = Literal["proxy", "preview"]
_NAME = re.compile(r"readyup-(proxy|preview)(?:\.[0-9a-f]{6})?-(.+)")


class ProxyName(NamedTuple):
    """What the name of a proxy's service says."""

    kind: ProxyKind
    service: str


def requested_proxy_image() -> str | None:
    return os.environ.get("READYUP_PROXY_IMAGE") or None


def proxy_name(kind: ProxyKind, service: str, host: str) -> str:
    place = "" if host == "local" else f".{host_prefix(host)}"
    return f"readyup-{kind}{place}-{service}"


def host_prefix(host: str) -> str:
    """Return the start of the server names on a host. It tells a proxy where a session lives."""
    return _short_hash(host)[:6]


def listeners_in(labels: Mapping[str, str]) -> dict[int, Protocol]:
    found = re.findall(r"(\d+)/(http|h2|tcp)", labels.get(LISTENERS_LABEL, ""), re.ASCII)
    return {int(port): protocol for port, protocol in found}


def uses_proxy_protocol(labels: Mapping[str, str]) -> bool:
    return PROXY_PROTOCOL in labels.get(LISTENERS_LABEL, "")


def parse_proxy_name(name: str) -> ProxyName | None:
    if (match := _NAME.fullmatch(name)) is None:
        return None
    return ProxyName("proxy" if match[1] == "proxy" else "preview", match[2])


def service_behind(name: str) -> str:
    """Return the service that a proxy is for. Any other name is returned as it is."""
    parsed = parse_proxy_name(name)
    return parsed.service if parsed else name


def display_name(name: str, host: str = "") -> str:
    """Return a service's name for output, as in `proxy of api on 10.0.0.5` for a proxy."""
    if (parsed := parse_proxy_name(name)) is None:
        return name
    kind = "proxy" if parsed.kind == "proxy" else "preview proxy"
    where = "" if host in ("local", "") else f" on {host}"
    return f"{kind} of {parsed.service}{where}"


def replica_hostname(replica_name: str) -> str:
    """Return a proxied replica's name on the network. Its container's name changes as it drains."""
    return f"replica-{_short_hash(replica_name)}"


def preview_hostname(project: str, service: str) -> str:
    return f"preview-{_short_hash(f'{project}/{service}')}"


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
