"""Picks the machine image for an instance type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from readyup.providers.ec2.aws.client import Aws, AwsError
from readyup.providers.ec2.settings import Seat, Settings
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.spec import Json

_AMAZON_LINUX = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-"
_ARCHITECTURES = ("x86_64", "arm64")


@dataclass(frozen=True)
class MachineImage:
    id: str
    # The block device mappings to launch it with.
    disks: list[Json]


def images_for(aws: Aws, settings: Settings, seats: Sequence[Seat]) -> dict[str, MachineImage]:
    """Return the image for each of the seats' instance types."""
    kinds = dict.fromkeys(seat.instance_type for seat in seats)
    return {kind: _image_for(aws, settings, kind) for kind in kinds}


def _image_for(aws: Aws, settings: Settings, instance_type: str) -> MachineImage:
    architecture = _architecture(aws, instance_type)
    chosen = settings.image or _amazon_linux(aws, architecture)
    image = _describe(aws, chosen)
    if image["Architecture"] != architecture:
        raise ConfigError(
            f"The image {chosen} is for {image['Architecture']}, but {instance_type} is "
            f"{architecture}. Change `image` or `instance_type`."
        )
    return MachineImage(chosen, _disks(image, settings.disk))


def _architecture(aws: Aws, instance_type: str) -> str:
    asked: Json = {"InstanceTypes": [instance_type]}
    try:
        found = aws.call(aws.ec2.describe_instance_types, **asked)["InstanceTypes"]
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


def _amazon_linux(aws: Aws, architecture: str) -> str:
    try:
        found = aws.call(aws.ssm.get_parameter, Name=_AMAZON_LINUX + architecture)
    except AwsError as error:
        if error.code != "ParameterNotFound":
            raise
        raise ConfigError(
            f"{aws.region} names no Amazon Linux 2023 image for {architecture}; set `image`."
        ) from error
    return found["Parameter"]["Value"]


def _describe(aws: Aws, image: str) -> Json:
    try:
        found = aws.call(aws.ec2.describe_images, ImageIds=[image])["Images"]
    except AwsError as error:
        if not error.code.startswith("InvalidAMIID"):
            raise
        found = []
    if not found:
        raise ConfigError(
            f"This account sees no image {image} in {aws.region}. An image's id holds for one "
            "region only; check `image`."
        )
    return dict(found[0])


def _disks(image: Json, size: int) -> list[Json]:
    """Every disk is encrypted and ends with its instance, whatever the image says."""
    root = image["RootDeviceName"]
    given = {m["DeviceName"]: m["Ebs"] for m in image.get("BlockDeviceMappings", ()) if "Ebs" in m}
    if (least := given.get(root, {}).get("VolumeSize", 0)) > size:
        raise ConfigError(f"The image {image['ImageId']} needs a `disk` of at least {least}.")
    always = {"Encrypted": True, "DeleteOnTermination": True}
    return [
        {"DeviceName": root, "Ebs": {**always, "VolumeSize": size, "VolumeType": "gp3"}},
        *({"DeviceName": name, "Ebs": always} for name in given if name != root),
    ]
