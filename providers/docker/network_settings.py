"""Compares an existing network with the settings that a file gives it."""

from __future__ import annotations

from typing import Any

from readyup.supervisor.model.spec import Json

# For each field that affects traffic: its key in a Compose file, and its value if that is left out.
_SETTINGS: dict[str, tuple[str, Any]] = {
    "Driver": ("driver", "bridge"),
    "Options": ("driver_opts", {}),
    "Internal": ("internal", False),
    "Attachable": ("attachable", False),
    "EnableIPv4": ("enable_ipv4", True),
    "EnableIPv6": ("enable_ipv6", False),
    "IPAM": ("ipam", {"Driver": "default", "Config": []}),
}


def differing_keys(actual: Json, wanted: Json, earlier: Json) -> list[str]:
    """Return the file's keys that the network does not honour.

    `wanted` and `earlier` are create requests, from the file as it is and as it was. The engine
    adds settings of its own, so one that is not wanted counts only if the file used to ask for it.
    """
    keys = []
    for field, (key, default) in _SETTINGS.items():
        value, new = actual.get(field, default), wanted.get(field, default)
        old = earlier.get(field, default)
        is_missing = field in wanted and not _includes(value, new)
        is_left_over = _includes(value, old) and not _includes(new, old) and old != default
        if is_missing or is_left_over:
            keys.append(f"`{key}`")
    return keys


def _includes(whole: Any, part: Any) -> bool:
    if isinstance(part, dict):
        return all(_includes((whole or {}).get(key), it) for key, it in part.items())
    if isinstance(part, list):
        return all(any(_includes(item, it) for item in whole or ()) for it in part)
    return bool(whole == part)
