"""Translates networks, a container's endpoints on them, and its ports."""

from __future__ import annotations

from collections.abc import Mapping

from readyup.providers.docker.translate.common import (
    Entry,
    Json,
    Version,
    present,
    require,
    resource_labels,
)
from readyup.supervisor.compose.short_syntax import port_range

_NETWORK = {
    "name": "Name",
    "driver": "Driver",
    "driver_opts": "Options",
    "internal": "Internal",
    "attachable": "Attachable",
    "enable_ipv4": "EnableIPv4",
    "enable_ipv6": "EnableIPv6",
}
_POOL = {
    "subnet": "Subnet",
    "ip_range": "IPRange",
    "gateway": "Gateway",
    "aux_addresses": "AuxiliaryAddresses",
}
_ADDRESSES = {
    "ipv4_address": "IPv4Address",
    "ipv6_address": "IPv6Address",
    "link_local_ips": "LinkLocalIPs",
}
_ENDPOINT = {"driver_opts": "DriverOpts", "mac_address": "MacAddress", "gw_priority": "GwPriority"}


def network_body(key: str, model: Entry) -> Json:
    """Return the body of POST /networks/create."""
    network = model["networks"][key]
    # Without CheckDuplicate, an engine before API 1.44 creates a second network with the same name.
    body = {**present(network, _NETWORK), "CheckDuplicate": True}
    if ipam := network.get("ipam"):
        body["IPAM"] = {
            "Driver": ipam.get("driver", "default"),
            "Config": [present(pool, _POOL) for pool in ipam.get("config", ())],
            **present(ipam, {"options": "Options"}),
        }
    return {**body, "Labels": resource_labels("network", key, model)}


def endpoints(
    service_name: str, service: Entry, model: Entry, *, api_version: Version
) -> dict[str, Json]:
    """Return the EndpointSettings for each network by its real name, the primary one first."""
    settings: dict[str, Json] = {}
    for key, attachment in _attachments(service):
        name = model["networks"][key]["name"]
        endpoint = _endpoint(attachment, api_version)
        # The engine's built-in networks have no DNS, and refuse aliases.
        if name not in ("bridge", "host", "none"):
            endpoint["Aliases"] = list(
                dict.fromkeys([service_name, *attachment.get("aliases", ())])
            )
            # The engine resolves a link's target by DNS, so the link still works after the target's
            # containers are replaced.
            links = [*service.get("links", ()), *service.get("external_links", ())]
            if renamed := [link for link in links if ":" in link]:
                endpoint["Links"] = renamed
        if not settings and "mac_address" in service:
            endpoint.setdefault("MacAddress", service["mac_address"])
        settings[name] = endpoint
    return settings


def network_config(
    service: Entry, model: Entry, api_version: Version, containers: Mapping[str, str]
) -> tuple[Json, Json]:
    """Return the network settings of the container's Config and of its HostConfig."""
    config: Json = {}
    host_config: Json = {}
    attachments = _attachments(service)
    if attachments:
        host_config["NetworkMode"] = model["networks"][attachments[0][0]]["name"]
    primary = attachments[0][1] if attachments else {}
    mac_address = primary.get("mac_address", service.get("mac_address"))
    if mac_address and (api_version < (1, 44) or not attachments):
        config["MacAddress"] = mac_address
    if "extra_hosts" in service:
        host_config["ExtraHosts"] = [entry.replace("=", ":", 1) for entry in service["extra_hosts"]]
    if service.get("network_mode") in ("bridge", "default"):
        host_config["Links"] = list(service.get("external_links", ()))
        for link in service.get("links", ()):
            name, _, alias = link.partition(":")
            if name in containers:
                host_config["Links"].append(f"{containers[name]}:{alias or name}")
    return config, host_config


def ports(service: Entry) -> tuple[Json, Json]:
    """Return ExposedPorts and PortBindings."""
    bindings: Json = {}
    for port in service.get("ports", ()):
        binding = {"HostIp": port.get("host_ip", ""), "HostPort": port.get("published", "")}
        key = f"{port['target']}/{port.get('protocol', 'tcp').lower()}"
        bindings.setdefault(key, []).append(binding)
    exposed: Json = {key: {} for key in bindings}
    for entry in service.get("expose", ()):
        numbers, _, protocol = entry.partition("/")
        exposed |= {f"{n}/{protocol.lower() or 'tcp'}": {} for n in port_range(numbers) or ()}
    return exposed, bindings


def _attachments(service: Entry) -> list[tuple[str, Entry]]:
    if "network_mode" in service:
        return []
    attached = [(key, entry or {}) for key, entry in service.get("networks", {}).items()]
    return sorted(attached, key=lambda item: (-item[1].get("priority", 0), item[0]))


def _endpoint(attachment: Entry, api_version: Version) -> Json:
    endpoint = present(attachment, _ENDPOINT)
    if addresses := present(attachment, _ADDRESSES):
        endpoint["IPAMConfig"] = addresses
    if "gw_priority" in attachment:
        require(api_version, (1, 48), "gw_priority")
    if "interface_name" in attachment:
        require(api_version, (1, 49), "interface_name")
        options = endpoint.setdefault("DriverOpts", {})
        options["com.docker.network.endpoint.ifname"] = attachment["interface_name"]
    return endpoint
