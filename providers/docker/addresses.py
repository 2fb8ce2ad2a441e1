"""Predicts whether a container keeps its IP address when it is reconnected to a network."""

from __future__ import annotations

from ipaddress import ip_address, ip_network
from itertools import takewhile

from readyup.supervisor.model.spec import Json


def keeps_address(network: Json, endpoint: Json) -> bool:
    """Return whether the endpoint would get the same address after a disconnect and connect.

    The engine assigns the lowest free address, so unless the address is static, every lower one
    must be in use.
    """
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
