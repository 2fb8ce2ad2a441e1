"""Chooses the AMI and the block device mappings for an instance type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from readyup.providers.ec2.aws.client import Aws, AwsError
from readyup.providers.ec2.settings import InstanceSlot, Settings
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.spec import Json

_AMAZON_LINUX = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-"
_ARCHITECTURES = ("x86_64", "arm64")


@dataclass(frozen=True)
class MachineImage:
    """An AMI, with the disks to launch it with."""

    id: str
    # The BlockDeviceMappings of RunInstances.
    disks: list[Json]


def images_for(
    aws: Aws, settings: Settings, slots: Sequence[InstanceSlot]
) -> dict[str, MachineImage]:
    """Return the image for each instance type that the slots use."""
    instance_types = dict.fromkeys(slot.instance_type for slot in slots)
    return {
        instance_type: _image_for(aws, settings, instance_type) for instance_type in instance_types
    }


def _image_for(aws: Aws, settings: Settings, instance_type: str) -> MachineImage:
    architecture = _architecture(aws, instance_type)
    chosen = settings.image or _latest_amazon_linux(aws, architecture)
    image = _describe_image(aws, chosen)
    if image["Architecture"] != architecture:
        raise ConfigError(
            f"The image {chosen} is for {image['Architecture']}, but {instance_type} is "
            f"{architecture}. Change `image` or `instance_type`."
        )
    return MachineImage(chosen, _block_device_mappings(image, settings.disk))


def _architecture(aws: Aws, instance_type: str) -> str:
    parameters: Json = {"InstanceTypes": [instance_type]}
    try:
        found = aws.call(aws.ec2.describe_instance_types, **parameters)["InstanceTypes"]
    except AwsError as error:
        if not error.code.startswith("InvalidInstanceType"):
            raise
        found = []
    if not found:
        raise ConfigError(f"{aws.region} has no instance type {instance_type}; choose another.")
    for architecture in found[0]["ProcessorInfo"]["SupportedArchitectures"]:
        if architecture in _ARCHITECTURES:
            return architecture
    raise ConfigError(f"{instance_type} does not run Linux; choose another `instance_type`.")


def _latest_amazon_linux(aws: Aws, architecture: str) -> str:
    try:
        found = aws.call(aws.ssm.get_parameter, Name=_AMAZON_LINUX + architecture)
    except AwsError as error:
        if error.code != "ParameterNotFound":
            raise
        raise ConfigError(
            f"There is no Amazon Linux 2023 AMI for {architecture} in {aws.region}. Set the "
            "target's `image`."
        ) from error
    return found["Parameter"]["Value"]


def _describe_image(aws: Aws, image: str) -> Json:
    try:
        found = aws.call(aws.ec2.describe_images, ImageIds=[image])["Images"]
    except AwsError as error:
        if not error.code.startswith("InvalidAMIID"):
            raise
        found = []
    if not found:
        raise ConfigError(
            f"The AMI {image} does not exist in {aws.region}, or this account cannot use it. AMI "
            "ids differ between regions; check `image`."
        )
    return dict(found[0])


def _block_device_mappings(image: Json, size: int) -> list[Json]:
    """Return the block device mappings, with a root disk of `size` GiB.

    Every disk is encrypted and is deleted with its instance, whatever the image specifies.
    """
    root = image["RootDeviceName"]
    image_disks = {
        m["DeviceName"]: m["Ebs"] for m in image.get("BlockDeviceMappings", ()) if "Ebs" in m
    }
    if (min_size := image_disks.get(root, {}).get("VolumeSize", 0)) > size:
        raise ConfigError(
            f"The image {image['ImageId']} needs a `disk` of at least {min_size} GiB."
        )
    forced = {"Encrypted": True, "DeleteOnTermination": True}
    return [
        {"DeviceName": root, "Ebs": {**forced, "VolumeSize": size, "VolumeType": "gp3"}},
        *({"DeviceName": name, "Ebs": forced} for name in image_disks if name != root),
    ]
