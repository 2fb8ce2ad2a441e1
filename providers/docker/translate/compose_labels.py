"""Builds the labels by which Docker Compose, and tools that follow it, know a container."""

from __future__ import annotations

from readyup.supervisor.backend.runtime import Launch
from readyup.supervisor.model import compose_labels as keys
from readyup.supervisor.model.owner import Owner
from readyup.supervisor.model.replica import ONE_OFF_LABEL, OWNER_LABEL
from readyup.supervisor.model.system import is_system

# The release whose labels these are. Compose 1 fails on a value that is no version.
_VERSION = "5.5.1"
# Compose lists only containers that have a hash. This one never matches.
_NO_HASH = "unknown"


def compose_labels(launch: Launch, image_digest: str) -> dict[str, str]:
    """Return the labels. A system service has none, since Compose would remove it as an orphan."""
    service, is_one_off = launch.service, ONE_OFF_LABEL in launch.labels
    if is_system(service.name):
        return {}
    owner = Owner.from_label(launch.labels.get(OWNER_LABEL, "")) or Owner()
    needs = (
        f"{it.service}:{it.condition}:{str(it.restart).lower()}"
        for it in service.dependencies
        if not is_system(it.service)
    )
    return {
        keys.PROJECT: launch.spec.name,
        keys.SERVICE: service.name,
        keys.ONE_OFF: str(is_one_off),
        **({} if is_one_off else {keys.NUMBER: str(launch.slot)}),
        keys.CONFIG_HASH: service.compose_hash or _NO_HASH,
        keys.IMAGE: image_digest,
        keys.DEPENDS_ON: ",".join(needs),
        keys.WORKING_DIR: owner.folder,
        keys.CONFIG_FILES: ",".join(owner.files),
        keys.VERSION: _VERSION,
    }
