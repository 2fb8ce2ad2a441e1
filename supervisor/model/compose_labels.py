"""Docker Compose's labels, which readyup's replicas and one-off containers carry too."""

from __future__ import annotations

from collections.abc import Mapping

from readyup.supervisor.model.replica import DIGEST_LABEL

PROJECT = "com.docker.compose.project"
SERVICE = "com.docker.compose.service"
NUMBER = "com.docker.compose.container-number"
ONE_OFF = "com.docker.compose.oneoff"
CONFIG_HASH = "com.docker.compose.config-hash"
IMAGE = "com.docker.compose.image"
DEPENDS_ON = "com.docker.compose.depends_on"
WORKING_DIR = "com.docker.compose.project.working_dir"
CONFIG_FILES = "com.docker.compose.project.config_files"
VERSION = "com.docker.compose.version"


def is_made_by_compose(labels: Mapping[str, str]) -> bool:
    # A container inherits the project and the service from an image that Compose built, but not
    # `oneoff`.
    return ONE_OFF in labels and DIGEST_LABEL not in labels


def is_one_off(labels: Mapping[str, str]) -> bool:
    return labels.get(ONE_OFF) == "True"


def is_replica(labels: Mapping[str, str]) -> bool:
    """Whether Compose made the container for a service, and not for `compose run`."""
    return is_made_by_compose(labels) and not is_one_off(labels)


def number_in(labels: Mapping[str, str]) -> int:
    number = labels.get(NUMBER, "")
    return int(number) if number.isdecimal() else 1


def dependencies_in(labels: Mapping[str, str]) -> list[str]:
    return [it.partition(":")[0] for it in labels.get(DEPENDS_ON, "").split(",") if it]
