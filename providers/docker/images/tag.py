"""Gives an image on an engine a further name."""

from __future__ import annotations

from readyup.providers.docker.api.client import Api
from readyup.supervisor.model.image_tags import split_image_name


def add_tag(api: Api, image: str, name: str) -> None:
    """Make `name` refer to the image. A name with a digest cannot be a tag, and is ignored."""
    if "@" not in name:
        repository, tag = split_image_name(name)
        api.call("POST", f"/images/{image}/tag", query={"repo": repository, "tag": tag or "latest"})
