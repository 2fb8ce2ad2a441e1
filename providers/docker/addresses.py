"""Foresees the address that the engine gives a container which is connected again."""

from __future__ import annotations

from ipaddress import ip_address, ip_network
from itertools import takewhile

from readyup.supervisor.model.spec import Json


def keeps_address(network: Json, endpoint: Json) -> bool:
    """The engine hands out the lowest free address, so there must be no gap below this one."""
    if (endpoint.get("IPAMConfig") or {}).get("IPv4Address"):
        return True
    if not endpoint.get("IPAddress"):
        return False
    own = ip_address(endpoint["IPAddress"])
    members = (network.get("Containers") or {}).values()
    taken = {it["IPv4Address"].partition("/")[0] for it in members} | {endpoint.get("Gateway")}
    for pool in network["IPAM"].get("Config") or ():
        span = ip_network(pool.get("IPRange") or pool["Subnet"], strict=False)
        if own in span:
            below = takewhile(lambda address: address != own, span.hosts())
            return all(str(it) in taken or str(it) == pool.get("Gateway") for it in below)
    return False
