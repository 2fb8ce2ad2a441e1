"""Types and helpers that the translation modules share."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from readyup.supervisor.errors import ConfigError

Entry = Mapping[str, Any]
Json = dict[str, Any]
Version = tuple[int, int]

# The Docker Engine release that introduced each API version.
_RELEASES = {
    (1, 43): "24",
    (1, 44): "25",
    (1, 45): "26",
    (1, 48): "28",
    (1, 49): "28.1",
}


def present(entry: Entry, fields: Mapping[str, str]) -> Json:
    """Copy those `fields` that `entry` has, renamed from Compose's keys to the engine's."""
    return {field: copy.copy(entry[key]) for key, field in fields.items() if key in entry}


def require(api_version: Version, needed: Version, key: str) -> None:
    """Raise `ConfigError` if the engine is too old for a key, which it would silently ignore."""
    if api_version < needed:
        raise ConfigError(
            f"{key} needs Docker Engine {_RELEASES[needed]} or later, and this one has API "
            f"{api_version[0]}.{api_version[1]}; upgrade the engine or remove the key"
        )


def resource_labels(kind: str, key: str, model: Entry) -> dict[str, str]:
    """Return the labels of a network or volume.

    They include Docker Compose's own labels, so that Compose can later reuse it without any
    warning.
    """
    return {
        **model[f"{kind}s"][key].get("labels", {}),
        "com.docker.compose.project": model["name"],
        f"com.docker.compose.{kind}": key,
    }
