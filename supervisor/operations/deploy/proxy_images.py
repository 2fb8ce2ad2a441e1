"""Chooses the image of each proxy. A running proxy keeps its own, since a new one is an outage."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from readyup.supervisor.model.proxies import (
    DEFAULT_PROXY_IMAGE,
    parse_proxy_name,
    requested_proxy_image,
)
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Image, Service


def with_proxy_images(
    spec: Revision, earlier: Sequence[Revision], *, may_change: Collection[str], renew: bool
) -> Revision:
    """Give each proxy an image's name, and the image that it had in the first of `earlier`.

    A proxy whose service is in `may_change` follows READYUP_PROXY_IMAGE. With `renew`, its image is
    looked up again in any case.
    """
    known = {n: it for old in reversed(earlier) for n, it in old.services.items() if it.digest}
    names = [it.config["image"] for name, it in known.items() if parse_proxy_name(name)]
    requested, services = requested_proxy_image(), dict(spec.services)
    for name, service in spec.services.items():
        if proxy := parse_proxy_name(name):
            last, is_free = known.get(name), proxy.service in may_change
            if is_free and renew:
                services[name] = _with_image(service, requested or DEFAULT_PROXY_IMAGE)
            elif last and not (is_free and requested not in (None, last.config["image"])):
                services[name] = _with_image(service, last.config["image"], last.image)
            else:
                reference = requested or next(iter(names), DEFAULT_PROXY_IMAGE)
                services[name] = _with_image(service, reference)
    return replace(spec, services=services)


def _with_image(service: Service, name: str, image: Image | None = None) -> Service:
    return replace(service, config=service.config | {"image": name}, image=image or Image())
