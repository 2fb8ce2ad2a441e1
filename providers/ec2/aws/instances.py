"""Finds, tags and terminates EC2 instances."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from readyup.providers.ec2.aws import tags
from readyup.providers.ec2.aws.client import MAX_API_LAG, Aws, AwsError, change_if_known
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.model.spec import Slot
from readyup.supervisor.util.text import one_line

NOT_FOUND = "InvalidInstanceID.NotFound"
_DESCRIBE_ATTEMPTS = 3


@dataclass(frozen=True)
class Instance:
    """An instance, as DescribeInstances reports it."""

    id: str
    state: str
    instance_type: str = ""
    spot: bool = False
    public_address: str = ""
    private_address: str = ""
    # Seconds since the epoch.
    launched: float = 0.0
    # EC2's message on why the instance was stopped or terminated.
    reason: str = ""
    tags: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, described: Mapping[str, Any]) -> Instance:
        return cls(
            described["InstanceId"],
            described["State"]["Name"],
            described.get("InstanceType", ""),
            described.get("InstanceLifecycle") == "spot",
            described.get("PublicIpAddress", ""),
            described.get("PrivateIpAddress", ""),
            described["LaunchTime"].timestamp(),
            one_line(described.get("StateReason", {}).get("Message", "")),
            tags.of(described),
        )

    @property
    def gone(self) -> bool:
        """Whether it will never run again. A stopped instance keeps its disk and can be started."""
        return self.state in ("shutting-down", "terminated")

    @property
    def stopped(self) -> bool:
        return self.state in ("stopping", "stopped")

    @property
    def slot_name(self) -> str:
        """The name of the instance slot that it was launched for."""
        return self.tags.get(tags.INSTANCE_SLOT, "")

    @property
    def replica_slot(self) -> Slot | None:
        """The replica's slot, if the instance is dedicated to one replica."""
        service, _, number = self.tags.get(tags.REPLICA_SLOT, "").rpartition("/")
        return Slot(service, int(number)) if number.isdecimal() else None

    @property
    def booted(self) -> bool:
        """Whether an operator has seen its first boot finish, and has pinned its host key."""
        return tags.HOST_KEY in self.tags

    @property
    def label(self) -> str:
        return f"{self.id} ({one_line(self.slot_name)})" if self.slot_name else self.id

    @property
    def state_description(self) -> str:
        return f"{self.state} ({self.reason})" if self.reason else self.state


def find(aws: Aws, filters: list[Any]) -> list[Instance]:
    """Return the matching instances, oldest first. EC2 lists terminated ones for a while."""
    found = [
        Instance.of(described)
        for page in aws.pages(aws.ec2.describe_instances, Filters=filters, MaxResults=500)
        for reservation in page["Reservations"]
        for described in reservation["Instances"]
    ]
    return sorted(found, key=lambda instance: (instance.launched, instance.id))


def describe(aws: Aws, instance_id: str) -> Instance | None:
    """Return the instance, or None if it is too new to be listed or was terminated long ago."""
    try:
        answer = aws.call(aws.ec2.describe_instances, InstanceIds=[instance_id])
    except AwsError as error:
        if error.code == NOT_FOUND:
            return None
        raise
    found = [it for reservation in answer["Reservations"] for it in reservation["Instances"]]
    return Instance.of(found[0]) if found else None


def describe_with_retries(aws: Aws, instance_id: str) -> Instance:
    """Describe an instance that is old enough to be listed.

    A single empty answer can be wrong, so it counts as terminated only after several.
    """
    began = time.monotonic()
    for _ in range(_DESCRIBE_ATTEMPTS):
        if found := describe(aws, instance_id):
            return found
        aws.wait_to_poll(began)
    return Instance(instance_id, "terminated", reason="EC2 no longer lists it")


def pin_host_key(aws: Aws, instance: Instance, host_key: str) -> Instance | None:
    """Tag the instance with its host key, so that every operator expects that key from now on.

    Return None if the API does not know the instance yet.
    """
    added = {tags.HOST_KEY: host_key}
    tag = partial(aws.call, aws.ec2.create_tags, Resources=[instance.id], Tags=tags.as_list(added))
    if not change_if_known(tag, NOT_FOUND, partial(_is_live, aws, instance.id)):
        return None
    return replace(instance, tags={**instance.tags, **added})


def terminate(aws: Aws, instance_id: str) -> bool:
    """Request termination, and return whether EC2 knew the instance.

    It takes a single instance, because one unknown id would fail a whole batch.
    """
    request = partial(aws.call, aws.ec2.terminate_instances, InstanceIds=[instance_id])
    return change_if_known(request, NOT_FOUND, partial(_is_live, aws, instance_id))


def _is_live(aws: Aws, instance_id: str) -> bool:
    found = describe(aws, instance_id)
    return found is not None and not found.gone


def terminate_new(aws: Aws, instance_id: str) -> None:
    """Terminate an instance that was just launched, waiting until the API knows it."""
    began = time.monotonic()
    while not terminate(aws, instance_id):
        if time.monotonic() - began > MAX_API_LAG:
            raise UnavailableError(
                f"{instance_id} was just launched, but EC2 does not list it, so it could not be "
                "terminated. Terminate it in the EC2 console."
            )
        time.sleep(1)
