"""The tags by which any operator finds a deployment's instances and its security group."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

PROJECT = "readyup:project"
TARGET = "readyup:target"
INCARNATION = "readyup:incarnation"
SEAT = "readyup:seat"
SLOT = "readyup:slot"
TOKEN = "readyup:token"
USER = "readyup:user"
# The host key from the user data. It serves only until the instance has shown one of its own.
BOOT_KEY = "readyup:boot-key"
HOST_KEY = "readyup:host-key"


@dataclass(frozen=True)
class Owner:
    """One project on one target."""

    project: str
    target: str

    def tags(self, incarnation: str) -> dict[str, str]:
        return {PROJECT: self.project, TARGET: self.target, INCARNATION: incarnation}

    @property
    def filters(self) -> list[Any]:
        return matching({PROJECT: self.project, TARGET: self.target})


def matching(tags: Mapping[str, str]) -> list[Any]:
    return [{"Name": f"tag:{key}", "Values": [value]} for key, value in tags.items()]


def as_list(tags: Mapping[str, str]) -> list[Any]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def of(described: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in described.get("Tags", ())}
