"""The tags by which any operator finds a deployment's instances and its security group."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# Existing instances have these tags, so the keys must not change.
PROJECT = "readyup:project"
TARGET = "readyup:target"
DEPLOYMENT_ID = "readyup:incarnation"
INSTANCE_SLOT = "readyup:seat"
REPLICA_SLOT = "readyup:slot"
TOKEN = "readyup:token"
USER = "readyup:user"
# The public host key from the user data. It is used only until HOST_KEY is set to the key that the
# instance generated.
BOOT_KEY = "readyup:boot-key"
HOST_KEY = "readyup:host-key"


@dataclass(frozen=True)
class Owner:
    """The project and the target that an AWS resource belongs to."""

    project: str
    target: str

    def tags(self, deployment_id: str) -> dict[str, str]:
        return {PROJECT: self.project, TARGET: self.target, DEPLOYMENT_ID: deployment_id}

    @property
    def filters(self) -> list[Any]:
        return matching({PROJECT: self.project, TARGET: self.target})


def matching(tags: Mapping[str, str]) -> list[Any]:
    return [{"Name": f"tag:{key}", "Values": [value]} for key, value in tags.items()]


def as_list(tags: Mapping[str, str]) -> list[Any]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def of(described: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in described.get("Tags", ())}
