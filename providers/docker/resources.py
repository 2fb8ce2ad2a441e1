"""A project's networks and volumes on one engine."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple
from urllib.parse import quote

from readyup.providers.docker.api.client import Api, ConflictError
from readyup.providers.docker.translate import bodies as translate
from readyup.providers.docker.translate.request import KIT_LABEL
from readyup.supervisor.errors import ConfigError, GoneError, RefusedError
from readyup.supervisor.model.replica import (
    DEPLOY_LABEL,
    DIGEST_LABEL,
    OWNER_LABEL,
    PROJECT_LABEL,
    Resource,
)
from readyup.supervisor.model.spec import Json, Service, Spec
from readyup.supervisor.planner.data_warnings import slot_volumes
from readyup.supervisor.util import clock

# A container that was just removed can hold its network or volume a moment longer.
_RELEASE = 1.0
# A pin is a second tag on an image, which ends in the digest of the service that uses it.
_PINS = "readyup-pinned"
_KINDS: tuple[Literal["network", "volume"], ...] = ("network", "volume")


class _Wanted(NamedTuple):
    kind: Literal["network", "volume"]
    key: str
    name: str
    # None for an external one.
    body: Json | None


class Resources:
    def __init__(self, api: Api) -> None:
        self._api = api

    def of(self, project: str) -> list[Resource]:
        filters = {"label": [f"{PROJECT_LABEL}={project}"]}
        networks = [_resource("network", it) for it in self._api.get("/networks", filters=filters)]
        volumes = self._volumes(filters)
        if any(KIT_LABEL in volume["Labels"] for volume in volumes):
            # The kit's volume is part of its container, unless someone removed that without it.
            orphans = self._volumes({"label": [*filters["label"], KIT_LABEL], "dangling": ["true"]})
            volumes = [volume for volume in volumes if KIT_LABEL not in volume["Labels"]] + orphans
        held = [_resource("kit" if KIT_LABEL in it["Labels"] else "volume", it) for it in volumes]
        return networks + held + self._pins(project)

    def made_by_compose(self, project: str) -> list[Resource]:
        """The volumes that Compose made for the project."""
        found = self._volumes({"label": [f"com.docker.compose.project={project}"]})
        return [Resource("volume", it["Name"]) for it in found if PROJECT_LABEL not in it["Labels"]]

    @property
    def _pinning(self) -> bool:
        """The containerd store drops an image once its tag moves on, and a rollback needs it."""
        asked = os.environ.get("READYUP_PIN_IMAGES") == "1"
        return asked or has_containerd_store(self._api)

    def pin(self, project: str, service: Service) -> None:
        if self._pinning:
            query = {"repo": _PINS, "tag": f"{_mark(project)}.{service.digest}"}
            self._api.call("POST", f"/images/{service.image.id}/tag", query=query)

    def _pins(self, project: str) -> list[Resource]:
        prefix = f"{_PINS}:{_mark(project)}."
        filters = {"reference": [f"{prefix}*"]}
        images = self._api.get("/images/json", filters=filters) if self._pinning else []
        tags = {tag for image in images for tag in image["RepoTags"] or ()}
        return [Resource("pin", tag) for tag in sorted(tags) if tag.startswith(prefix)]

    def missing(
        self, spec: Spec, services: Sequence[Service], warn: Callable[[str], None], host: str
    ) -> list[Resource]:
        absent, problems = [], []
        for kind, key, name, body in _wanted(spec, services):
            found = self._find(kind, name)
            if found is None and body is None:
                problems.append(
                    f"{kind}s.{key}: the external {kind} {name} does not exist; "
                    f"create it with `docker {kind} create {name}`"
                )
            elif found is None:
                absent.append(Resource(kind, name, host))
            elif body and _differs(found, body):
                flag = " --volumes, which deletes its data," * (kind == "volume")
                warn(
                    f"The {kind} {name} exists with other settings than the file's, and stays as "
                    f"it is. After `readyup down`{flag} it is made anew."
                )
        if problems:
            raise ConfigError("\n".join(problems))
        slots = [
            name
            for service in services
            for slot in service.slots
            if spec.host_of(slot) == host
            for name in slot_volumes(spec.name, service, slot.number).values()
        ]
        existing = {resource.name for resource in self.of(spec.name)} if slots else set()
        return absent + [Resource("volume", name, host) for name in slots if name not in existing]

    def provide(self, spec: Spec, services: Sequence[Service], origin: Mapping[str, str]) -> None:
        for kind, _, name, body in _wanted(spec, services):
            if body and self._find(kind, name) is None:
                with suppress(ConflictError):
                    labelled = body | {"Labels": {**body["Labels"], **origin}}
                    self._api.call("POST", f"/{kind}s/create", labelled)

    def discard(self, resource: Resource) -> None:
        kind = "network" if resource.kind == "network" else "volume"
        path = f"/{kind}s/{quote(resource.name, safe='')}"
        if resource.kind == "pin":
            path = f"/images/{resource.name}?force=1"
        deadline = clock.monotonic() + _RELEASE
        while True:
            try:
                self._api.call("DELETE", path)
            except GoneError:
                return
            except RefusedError:
                if clock.monotonic() > deadline:
                    raise
                clock.sleep(0.1)
            else:
                return

    def _volumes(self, filters: Json) -> list[Json]:
        return self._api.get("/volumes", filters=filters)["Volumes"] or []

    def _find(self, kind: str, name: str) -> Json | None:
        try:
            found: Json = self._api.get(f"/{kind}s/{quote(name, safe='')}")
        except GoneError:
            return None
        # The engine also takes a name for the start of an id.
        return found if name in (found["Name"], found.get("Id")) else None


def _resource(kind: Literal["network", "volume", "kit"], data: Json) -> Resource:
    labels = data["Labels"]
    origin = labels.get(DEPLOY_LABEL, ""), labels.get(OWNER_LABEL, "")
    return Resource(kind, data["Name"], "local", *origin)


def has_containerd_store(api: Api) -> bool:
    return "containerd" in str(api.info.get("DriverStatus"))


def _mark(project: str) -> str:
    return hashlib.sha256(project.encode()).hexdigest()[:12]


def _wanted(spec: Spec, services: Sequence[Service]) -> Iterator[_Wanted]:
    running = [service.config for service in services if service.replicas]
    networks = {key for config in running for key in config.get("networks", {})}
    mounts = (mount for config in running for mount in config.get("volumes", []))
    volumes = {m["source"] for m in mounts if m["type"] == "volume" and m.get("source")}
    for kind in _KINDS:
        keys = networks if kind == "network" else volumes
        translated = translate.network_body if kind == "network" else translate.volume_body
        for key in sorted(keys):
            definition = spec.model[f"{kind}s"][key]
            body = None if definition.get("external") else translated(key, spec.model)
            if body:
                digest = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()[:32]
                body["Labels"] |= {PROJECT_LABEL: spec.name, DIGEST_LABEL: digest}
            yield _Wanted(kind, key, definition["name"], body)


def _differs(found: Json, body: Json) -> bool:
    theirs, ours = found.get("Labels") or {}, body["Labels"]
    own = theirs.get(PROJECT_LABEL) == ours[PROJECT_LABEL]
    return bool(own and theirs.get(DIGEST_LABEL, ours[DIGEST_LABEL]) != ours[DIGEST_LABEL])
