"""Builds the parameters of RunInstances."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from readyup.providers.ec2.aws import keys, tags
from readyup.providers.ec2.aws.images import MachineImage
from readyup.providers.ec2.aws.user_data import user_data
from readyup.providers.ec2.settings import InstanceSlot, Settings
from readyup.supervisor.model.spec import Json

_SPOT = {
    "MarketType": "spot",
    # A persistent request would launch a new instance by itself, even after `down`.
    "SpotOptions": {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"},
}


@dataclass(frozen=True)
class LaunchRequestBuilder:
    """Builds RunInstances requests from the settings that all launches of a command share."""

    owner: tags.Owner
    settings: Settings
    deployment_id: str
    groups: Sequence[str]
    authorized_keys: Sequence[str]

    def build(self, slot: InstanceSlot, image: MachineImage, token: str, ttl: float | None) -> Json:
        settings, boot_key = self.settings, keys.new_boot_key()
        request: Json = {
            "ClientToken": token,
            "MinCount": 1,
            "MaxCount": 1,
            "ImageId": image.id,
            "InstanceType": slot.instance_type,
            "BlockDeviceMappings": image.disks,
            "UserData": user_data(settings.ssh_user, self.authorized_keys, boot_key, ttl),
            "MetadataOptions": {
                "HttpEndpoint": "enabled",
                "HttpTokens": "required",
                # With a limit of one hop, containers cannot reach the metadata service.
                "HttpPutResponseHopLimit": 2 if settings.instance_profile else 1,
            },
            "TagSpecifications": self._tags(slot, token, boot_key.public),
            **self._network(),
        }
        if settings.spot:
            request["InstanceMarketOptions"] = _SPOT
        if settings.spot or ttl is not None:
            request["InstanceInitiatedShutdownBehavior"] = "terminate"
        if profile := settings.instance_profile:
            request["IamInstanceProfile"] = {"Arn" if profile[:4] == "arn:" else "Name": profile}
        return request

    def _network(self) -> Json:
        settings = self.settings
        if not settings.subnet:
            # EC2 then picks a zone that has capacity, and the client token applies to the whole
            # region.
            return {"SecurityGroupIds": list(self.groups)} if self.groups else {}
        interface: Json = {"DeviceIndex": 0, "SubnetId": settings.subnet}
        if self.groups:
            interface["Groups"] = list(self.groups)
        if not settings.private_addresses:
            interface["AssociatePublicIpAddress"] = True
        return {"NetworkInterfaces": [{**interface, "DeleteOnTermination": True}]}

    def _tags(self, slot: InstanceSlot, token: str, boot_key: str) -> list[Json]:
        name = f"{self.owner.project}-{self.owner.target}-{slot.name}"[:255]
        common = {
            **self.owner.tags(self.deployment_id),
            "Name": name,
            tags.INSTANCE_SLOT: slot.name,
        }
        instance_only = {
            tags.TOKEN: token,
            tags.BOOT_KEY: boot_key,
            tags.USER: self.settings.ssh_user,
        }
        if slot.replica_slot:
            instance_only[tags.REPLICA_SLOT] = (
                f"{slot.replica_slot.service}/{slot.replica_slot.number}"
            )
        resource_types = ["volume", "network-interface"]
        if self.settings.spot:
            resource_types.append("spot-instances-request")
        return [
            {"ResourceType": "instance", "Tags": tags.as_list(common | instance_only)},
            *({"ResourceType": kind, "Tags": tags.as_list(common)} for kind in resource_types),
        ]
