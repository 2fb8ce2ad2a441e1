"""Expands the short syntax of ports, mounts, devices and hosts into the long syntax."""

from __future__ import annotations

import ipaddress
import posixpath
import re
from typing import Any

from readyup.supervisor.compose.problems import Cursor, InvalidValueError
from readyup.supervisor.compose.shapes import mismatch
from readyup.supervisor.compose.tree import INVALID, Keyed
from readyup.supervisor.compose.value_parsers import text

PROTOCOLS = ("tcp", "udp", "sctp")
_PORT_FORM = "write [ADDRESS:][HOST:]CONTAINER[/PROTOCOL], like 8080:80"
_MOUNT_FORM = "write [SOURCE:]TARGET[:ro]"
_PROPAGATIONS = ("rprivate", "private", "rshared", "shared", "rslave", "slave")
_WITHOUT_EFFECT = ("", "cached", "delegated", "consistent")
# One letter and a colon start a Windows path, so a volume's name needs two characters.
_MOUNT_PART = re.compile(r"(?:[^\W\d_]:)?[^:]*")


def port_range(written: str) -> range | None:
    match = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", written)
    if not match:
        return None
    first, last = int(match[1]), int(match[2] or match[1])
    return range(first, last + 1) if first <= last <= 65535 else None


def is_address(written: str) -> bool:
    try:
        ipaddress.ip_address(written)
    except ValueError:
        return False
    return True


def ports(value: Any) -> list[Any]:
    """Return one long-syntax entry for each container port."""
    if type(value) not in (str, int):
        return [value]
    *address, host, container = ["", *str(value).split(":")]
    host_ip = ":".join(address[1:]).removeprefix("[").removesuffix("]")
    container, _, protocol = container.partition("/")
    protocol = protocol.lower() or "tcp"
    targets, hosts = port_range(container), port_range(host)
    if not targets or 0 in targets or (host and not hosts) or protocol not in PROTOCOLS:
        raise InvalidValueError(f"{{}} is not a port mapping; {_PORT_FORM}, with ports 1 to 65535")
    if host_ip and not is_address(host_ip):
        raise InvalidValueError(f"{{}} does not start with an IP address; {_PORT_FORM}")
    if hosts and len(targets) not in (1, len(hosts)):
        raise InvalidValueError("{} maps ranges of different lengths; make them equal")
    entries = []
    for index, target in enumerate(targets):
        entry = {"target": target, "protocol": protocol} | ({"host_ip": host_ip} if host_ip else {})
        if hosts:
            spread = len(hosts) > len(targets)
            entry["published"] = f"{hosts[0]}-{hosts[-1]}" if spread else str(hosts[index])
        entries.append(entry)
    return sorted(entries, key=lambda entry: str(entry["target"]))


def mount(value: Any, cursor: Cursor) -> dict[str, Any]:
    if not isinstance(value, str):
        raise mismatch("text or a mapping", value, _MOUNT_FORM)
    if 0 < len(value) <= 2:
        return {"type": "volume", "target": value}
    parts = _mount_parts(value)
    source, target, options = ["", *parts, ""] if len(parts) == 1 else [*parts, ""][:3]
    is_path = re.match(r"[./~]|\\\\|[^\W\d_]:", source)
    kind = "bind" if is_path else "volume"
    entry: dict[str, Any] = {"type": kind, "source": source, "target": target, kind: {}}
    for option in options.split(","):
        if option in ("ro", "rw"):
            entry["read_only"] = option == "ro"
        elif option == "nocopy":
            entry["volume"] = {"nocopy": True}
        elif option in ("z", "Z", *_PROPAGATIONS):
            entry.setdefault("bind", {})["selinux" if len(option) == 1 else "propagation"] = option
        elif option not in _WITHOUT_EFFECT:
            cursor.warn(
                "has an unknown option, which is ignored; the usual ones are ro, z and nocopy"
            )
    return entry


def _mount_parts(value: str) -> list[str]:
    parts: list[str] = []
    position = 0
    while position <= len(value) and (match := _MOUNT_PART.match(value, position)):
        if not match[0]:
            raise InvalidValueError(f"{{}} has an empty part, or an unset variable; {_MOUNT_FORM}")
        if len(parts) == 3:
            raise InvalidValueError(f"{{}} has too many colons; {_MOUNT_FORM}")
        parts.append(match[0])
        position = match.end() + 1
    return parts


def mount_target(value: Any, cursor: Cursor) -> str:
    # POSIX keeps two leading slashes; the engine does not.
    return re.sub("^//", "/", posixpath.normpath(text(value, cursor)))


def device(value: Any) -> dict[str, Any]:
    if not isinstance(value, str) or value.count(":") > 2:
        raise InvalidValueError("{} is not a device; write HOST[:CONTAINER[:PERMISSIONS]]")
    source, *rest = value.split(":")
    target = rest[0] if rest and rest[0] else source
    return {"source": source, "target": target, "permissions": rest[1] if rest[1:] else "rwm"}


def extra_hosts(value: Any, cursor: Cursor) -> Keyed:
    """Return `name=address` entries, from a list or a mapping."""
    if isinstance(value, dict):
        written = [
            (name, f"{name}={address}" if isinstance(address, str) else address)
            for name, entry in value.items()
            for address in (entry if isinstance(entry, list) else [entry])
        ]
    elif isinstance(value, list):
        written = list(enumerate(value))
    else:
        raise mismatch("a list or a mapping", value, "write `- name=address`")
    hosts = Keyed()
    for key, entry in written:
        at = cursor.child(value, key)
        line = entry if isinstance(entry, str) else ""
        name, separator, addresses = line.partition("=" if "=" in line else ":")
        if name and separator and ":" not in name:
            for address in addresses.split(","):
                host = f"{name}={address.removeprefix('[').removesuffix(']')}"
                hosts.put(host, host, at.place)
        elif entry is not INVALID:
            at.error("is not a host with an address; write name=address")
    return hosts


def build_context(value: Any, cursor: Cursor) -> str:
    return str(value) if is_remote(text(value, cursor)) else cursor.absolute(value)


def is_remote(context: str) -> bool:
    return "://" in context or context.startswith(("service:", "github.com/", "git@"))


def security_option(value: Any, cursor: Cursor) -> str:
    """Make a seccomp profile's path absolute, since a rollback may run in another directory."""
    option = text(value, cursor)
    profile = seccomp_profile(option)
    return option.removesuffix(profile) + cursor.absolute(profile) if profile else option


def seccomp_profile(option: str) -> str | None:
    """Return the file that a `security_opt` entry names, if it names one."""
    match = re.fullmatch(r"seccomp[=:](.+)", option)
    return match[1] if match and match[1] not in ("unconfined", "builtin") else None
