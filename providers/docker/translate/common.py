"""What the translating modules share."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from readyup.supervisor.errors import ConfigError

Entry = Mapping[str, Any]
Json = dict[str, Any]
Version = tuple[int, int]

_ENGINES = {(1, 43): "24", (1, 44): "25", (1, 45): "26", (1, 48): "28", (1, 49): "28.1"}


def present(entry: Entry, fields: Mapping[str, str]) -> Json:
    """Return copies of the keys that `entry` has, under the engine's names for them."""
    return {field: copy.copy(entry[key]) for key, field in fields.items() if key in entry}


def require(api_version: Version, needed: Version, key: str) -> None:
    """Refuse what an older engine would drop without a word."""
    if api_version < needed:
        raise ConfigError(
            f"{key} needs Docker Engine {_ENGINES[needed]} or later, and this one has API "
            f"{api_version[0]}.{api_version[1]}; upgrade the engine or remove the key"
        )


def resource_labels(kind: str, key: str, model: Entry) -> dict[str, str]:
    """With Compose's own labels, Compose takes the network or volume back without complaint."""
    return {
        **model[f"{kind}s"][key].get("labels", {}),
        "com.docker.compose.project": model["name"],
        f"com.docker.compose.{kind}": key,
    }
