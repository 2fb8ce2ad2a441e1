"""Builds the parameters of RunInstances."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from readyup.providers.ec2.aws import keys, tags
from readyup.providers.ec2.aws.images import MachineImage
from readyup.providers.ec2.aws.user_data import user_data
from readyup.providers.ec2.settings import Seat, Settings
from readyup.supervisor.model.spec import Json

_SPOT = {
    "MarketType": "spot",
    # A persistent request would launch again by itself, also after `down`.
    "SpotOptions": {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"},
}


@dataclass(frozen=True)
class Blueprint:
    """What all the launches of one command have in common."""

    owner: tags.Owner
    settings: Settings
    incarnation: str
    groups: Sequence[str]
    authorized: Sequence[str]

    def request(self, seat: Seat, image: MachineImage, token: str, ttl: float | None) -> Json:
        settings, boot_key = self.settings, keys.new_boot_key()
        request: Json = {
            "ClientToken": token,
            "MinCount": 1,
            "MaxCount": 1,
            "ImageId": image.id,
            "InstanceType": seat.instance_type,
            "BlockDeviceMappings": image.disks,
            "UserData": user_data(settings.ssh_user, self.authorized, boot_key, ttl),
            "MetadataOptions": {
                "HttpEndpoint": "enabled",
                "HttpTokens": "required",
                # With one hop, the answer does not reach a container.
                "HttpPutResponseHopLimit": 2 if settings.instance_profile else 1,
            },
            "TagSpecifications": self._tags(seat, token, boot_key.public),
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
            # EC2 then picks a zone that has capacity, and a token holds for the whole region.
            return {"SecurityGroupIds": list(self.groups)} if self.groups else {}
        interface: Json = {"DeviceIndex": 0, "SubnetId": settings.subnet}
        if self.groups:
            interface["Groups"] = list(self.groups)
        if not settings.private_addresses:
            interface["AssociatePublicIpAddress"] = True
        return {"NetworkInterfaces": [{**interface, "DeleteOnTermination": True}]}

    def _tags(self, seat: Seat, token: str, boot_key: str) -> list[Json]:
        name = f"{self.owner.project}-{self.owner.target}-{seat.name}"[:255]
        common = {**self.owner.tags(self.incarnation), "Name": name, tags.SEAT: seat.name}
        own = {tags.TOKEN: token, tags.BOOT_KEY: boot_key, tags.USER: self.settings.ssh_user}
        if seat.slot:
            own[tags.SLOT] = f"{seat.slot.service}/{seat.slot.number}"
        parts = ["volume", "network-interface"] + ["spot-instances-request"] * self.settings.spot
        return [
            {"ResourceType": "instance", "Tags": tags.as_list(common | own)},
            *({"ResourceType": part, "Tags": tags.as_list(common)} for part in parts),
        ]
