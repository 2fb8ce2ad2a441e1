"""Builds the SSH destination for an instance."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from readyup.providers.ec2.aws import keys, tags
from readyup.providers.ec2.aws.instances import Instance
from readyup.providers.ec2.settings import Settings
from readyup.providers.ssh.connection.destination import Destination, destination
from readyup.supervisor.errors import UnavailableError


def address_of(instance: Instance, settings: Settings) -> str:
    return instance.private_address if settings.private_addresses else instance.public_address


def destination_of(instance: Instance, settings: Settings, identity: Path) -> Destination:
    """Return the SSH destination for an instance.

    AWS reuses addresses, so the destination is named by the instance id and verified by the host
    key in its tags. The user's ssh config applies, so that a ProxyJump can reach private addresses.
    """
    key = keys.parse_public_key(
        instance.tags.get(tags.HOST_KEY) or instance.tags.get(tags.BOOT_KEY, "")
    )
    if key is None:
        raise UnavailableError(
            f"{instance.label} has no SSH host key in its tags, so readyup does not connect to "
            f"it. Restore the tag {tags.HOST_KEY}, or terminate the instance."
        )
    user = instance.tags.get(tags.USER, settings.ssh_user)
    # A stopped instance has no public address. With its private one, it counts as an unreachable
    # host.
    address = address_of(instance, settings) or instance.private_address
    found = destination(f"{user}@{address}", str(identity))
    return replace(
        found,
        name=instance.id,
        port=22,
        pinned_keys=(key,),
        private_address=instance.private_address,
        dedicated=instance.replica_slot.key if instance.replica_slot else "",
        aliases=frozenset({instance.slot_name, instance.private_address}),
    )
