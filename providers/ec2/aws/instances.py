"""Instances as EC2 reports them."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from readyup.providers.ec2.aws import tags
from readyup.providers.ec2.aws.client import LAG, Aws, AwsError
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.model.spec import Slot
from readyup.supervisor.util.text import one_line

NOT_FOUND = "InvalidInstanceID.NotFound"
_CONFIRMATIONS = 3


@dataclass(frozen=True)
class Instance:
    id: str
    state: str
    instance_type: str = ""
    spot: bool = False
    public_address: str = ""
    private_address: str = ""
    # Seconds since the epoch.
    launched: float = 0.0
    # Why it stopped or ended, in EC2's words.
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
        """It will never run again. A stopped one has its disk, and may."""
        return self.state in ("shutting-down", "terminated")

    @property
    def stopped(self) -> bool:
        return self.state in ("stopping", "stopped")

    @property
    def seat(self) -> str:
        return self.tags.get(tags.SEAT, "")

    @property
    def slot(self) -> Slot | None:
        service, _, number = self.tags.get(tags.SLOT, "").rpartition("/")
        return Slot(service, int(number)) if number.isdecimal() else None

    @property
    def booted(self) -> bool:
        """Some operator has seen its first boot through."""
        return tags.HOST_KEY in self.tags

    @property
    def label(self) -> str:
        return f"{self.id} ({one_line(self.seat)})" if self.seat else self.id

    @property
    def fate(self) -> str:
        return f"{self.state} ({self.reason})" if self.reason else self.state


def find(aws: Aws, filters: list[Any]) -> list[Instance]:
    """Return the oldest first. Terminated ones stay listed for a while."""
    found = [
        Instance.of(described)
        for page in aws.pages(aws.ec2.describe_instances, Filters=filters, MaxResults=500)
        for reservation in page["Reservations"]
        for described in reservation["Instances"]
    ]
    return sorted(found, key=lambda instance: (instance.launched, instance.id))


def describe(aws: Aws, instance: str) -> Instance | None:
    """None may mean that it is too new to be known, or long gone."""
    try:
        answer = aws.call(aws.ec2.describe_instances, InstanceIds=[instance])
    except AwsError as error:
        if error.code == NOT_FOUND:
            return None
        raise
    found = [it for reservation in answer["Reservations"] for it in reservation["Instances"]]
    return Instance.of(found[0]) if found else None


def settled(aws: Aws, instance: str) -> Instance:
    """Describe one that is too old to be invisible. One empty answer proves nothing."""
    began = time.monotonic()
    for _ in range(_CONFIRMATIONS):
        if found := describe(aws, instance):
            return found
        aws.pause(began)
    return Instance(instance, "terminated", reason="EC2 no longer lists it")


def pin(aws: Aws, instance: Instance, host_key: str) -> Instance | None:
    """Tell every operator which host key to expect from now on. None if it is too early."""
    added = {tags.HOST_KEY: host_key}
    try:
        aws.call(aws.ec2.create_tags, Resources=[instance.id], Tags=tags.as_list(added))
    except AwsError as error:
        if error.code != NOT_FOUND:
            raise
        return None
    return replace(instance, tags={**instance.tags, **added})


def terminate(aws: Aws, instance: str) -> bool:
    """Ask for its end; say whether EC2 knew it. One unknown id would fail a whole batch."""
    try:
        aws.call(aws.ec2.terminate_instances, InstanceIds=[instance])
    except AwsError as error:
        if error.code != NOT_FOUND:
            raise
        return False
    return True


def terminate_new(aws: Aws, instance: str) -> None:
    began = time.monotonic()
    while not terminate(aws, instance):
        if time.monotonic() - began > LAG:
            raise UnavailableError(f"EC2 does not know {instance}, which it has just launched.")
        time.sleep(1)
