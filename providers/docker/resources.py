"""Lists, creates and removes a project's networks, volumes and image pins on one engine."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple
from urllib.parse import quote

from readyup.providers.docker.addresses import remove_placeholders
from readyup.providers.docker.api.client import Api, ConflictError
from readyup.providers.docker.api.engine_kind import has_containerd_store
from readyup.providers.docker.network_settings import differing_keys
from readyup.providers.docker.translate import bodies
from readyup.providers.docker.translate.request import KIT_LABEL
from readyup.supervisor.errors import ConfigError, GoneError, RefusedError
from readyup.supervisor.model.image_tags import PINNED
from readyup.supervisor.model.mounts import anonymous_volumes
from readyup.supervisor.model.replica import (
    DEPLOY_LABEL,
    DIGEST_LABEL,
    OWNER_LABEL,
    PROJECT_LABEL,
    Resource,
)
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Service
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.retry import retry
from readyup.supervisor.util.text import listed

# A network or volume can stay in use for a moment after its container was removed.
_IN_USE_TIMEOUT = 1.0
_KINDS: tuple[Literal["network", "volume"], ...] = ("network", "volume")


class _RequiredResource(NamedTuple):
    """A network or volume that the services need."""

    kind: Literal["network", "volume"]
    key: str
    name: str
    # The body of the request that creates it, or None if it is external.
    body: Json | None


class Resources:
    """The networks, volumes and image pins of the projects on one engine."""

    def __init__(self, api: Api) -> None:
        self._api = api

    def of(self, project: str) -> list[Resource]:
        filters = {"label": [f"{PROJECT_LABEL}={project}"]}
        found, volumes = clock.both(
            lambda: self._api.get("/networks", filters=filters), lambda: self._volumes(filters)
        )
        networks = [_resource("network", it) for it in found]
        if any(KIT_LABEL in volume["Labels"] for volume in volumes):
            # The volume that holds the agent package (the kit) is removed with its container. It is
            # listed only if someone has removed the container and left the volume.
            orphans = self._volumes({"label": [*filters["label"], KIT_LABEL], "dangling": ["true"]})
            volumes = [volume for volume in volumes if KIT_LABEL not in volume["Labels"]] + orphans
        volume_resources = [
            _resource("kit" if KIT_LABEL in it["Labels"] else "volume", it) for it in volumes
        ]
        return networks + volume_resources + self._pins(project)

    def made_by_compose(self, project: str) -> list[Resource]:
        """Return the volumes that Docker Compose created for the project."""
        found = self._volumes({"label": [f"com.docker.compose.project={project}"]})
        return [Resource("volume", it["Name"]) for it in found if PROJECT_LABEL not in it["Labels"]]

    @property
    def _may_have_pins(self) -> bool:
        """Whether an earlier release would have pinned images here.

        A pin is a tag that ends in the digest of the service that uses the image.
        """
        forced = os.environ.get("READYUP_PIN_IMAGES") == "1"
        return forced or has_containerd_store(self._api)

    def _pins(self, project: str) -> list[Resource]:
        prefix = f"{PINNED}:{_project_hash(project)}."
        filters = {"reference": [f"{prefix}*"]}
        images = self._api.get("/images/json", filters=filters) if self._may_have_pins else []
        tags = {tag for image in images for tag in image["RepoTags"] or ()}
        return [Resource("pin", tag) for tag in sorted(tags) if tag.startswith(prefix)]

    def missing(
        self, spec: Revision, services: Sequence[Service], warn: Callable[[str], None], host: str
    ) -> list[Resource]:
        """Return the networks and volumes that a deploy would have to create."""
        absent, problems = [], []
        for kind, key, name, body in _required_resources(spec, services):
            found = self._find(kind, name)
            if found is None and body is None:
                problems.append(
                    f"{kind}s.{key}: the external {kind} {name} does not exist; "
                    f"create it with `docker {kind} create {name}`"
                )
            elif found is None:
                absent.append(Resource(kind, name, host))
            elif body and _has_other_settings(found, body):
                flag = " --volumes, which deletes its data," if kind == "volume" else ""
                warn(
                    f"The {kind} {name} already exists with settings that differ from the file, "
                    f"and is left unchanged. To recreate it, run `readyup down`{flag} and deploy "
                    "again."
                )
        if problems:
            raise ConfigError("\n".join(problems))
        slots = [
            name
            for service in services
            for slot in service.slots
            # The engine creates these with the first container, and a deploy runs no scheduled job.
            if spec.host_of(slot) == host and not service.is_scheduled_job
            for name in anonymous_volumes(spec, service, slot.number).values()
        ]
        existing = {resource.name for resource in self.of(spec.name)} if slots else set()
        # These have none of readyup's labels.
        adopted = {name for paths in spec.adopted_volumes.values() for name in paths.values()}
        existing.update(
            it for it in sorted(adopted.intersection(slots)) if self._find("volume", it)
        )
        return absent + [Resource("volume", name, host) for name in slots if name not in existing]

    def network_conflicts(
        self, spec: Revision, services: Sequence[Service], previous: Revision | None
    ) -> list[str]:
        """Describe each existing network that lacks a setting which is new since `previous`."""
        earlier = _required_resources(previous, previous.ordered) if previous else ()
        before = {it.name: it.body for it in earlier if it.kind == "network"}
        conflicts = []
        for kind, key, name, body in _required_resources(spec, services):
            if kind != "network" or body is None or body == before.get(name):
                continue
            found = self._find(kind, name)
            if found and (keys := differing_keys(found, body, before.get(name) or {})):
                is_ours = (found.get("Labels") or {}).get(PROJECT_LABEL) == spec.name
                remedy = (
                    "run `readyup down`, which keeps the volumes,"
                    if is_ours
                    else f"remove it with `docker network rm {name}`,"
                )
                conflicts.append(
                    f"networks.{key}: the network {name} exists, and the engine cannot change its "
                    f"{listed(keys)}. Give it a new `name`, or {remedy} and deploy again."
                )
        return conflicts

    def ensure_resources(
        self, spec: Revision, services: Sequence[Service], origin: Mapping[str, str]
    ) -> None:
        for kind, _, name, body in _required_resources(spec, services):
            if body and self._find(kind, name) is None:
                with ignoring(ConflictError):
                    labelled = body | {"Labels": {**body["Labels"], **origin}}
                    self._api.call("POST", f"/{kind}s/create", labelled)

    def remove_resource(self, resource: Resource) -> None:
        kind = "network" if resource.kind == "network" else "volume"
        path = f"/{kind}s/{quote(resource.name, safe='')}"
        query = {}
        if resource.kind == "pin":
            path, query = f"/images/{resource.name}", {"force": True}
        elif resource.kind == "network":
            remove_placeholders(self._api, resource.name)

        def delete() -> None:
            with ignoring(GoneError):
                self._api.call("DELETE", path, query=query)

        retry(delete, on=RefusedError, timeout=_IN_USE_TIMEOUT, pause=0.1)

    def _volumes(self, filters: Json) -> list[Json]:
        return self._api.get("/volumes", filters=filters)["Volumes"] or []

    def _find(self, kind: str, name: str) -> Json | None:
        try:
            found: Json = self._api.get(f"/{kind}s/{quote(name, safe='')}")
        except GoneError:
            return None
        # The engine also matches the name as a prefix of an id.
        return found if name in (found["Name"], found.get("Id")) else None


def _resource(kind: Literal["network", "volume", "kit"], data: Json) -> Resource:
    labels = data["Labels"]
    origin = labels.get(DEPLOY_LABEL, ""), labels.get(OWNER_LABEL, "")
    return Resource(kind, data["Name"], "local", *origin)


def _project_hash(project: str) -> str:
    return hashlib.sha256(project.encode()).hexdigest()[:12]


def _required_resources(spec: Revision, services: Sequence[Service]) -> Iterator[_RequiredResource]:
    running = [service.config for service in services if service.replicas]
    networks = {key for config in running for key in config.get("networks", {})}
    mounts = (mount for config in running for mount in config.get("volumes", []))
    volumes = {m["source"] for m in mounts if m["type"] == "volume" and m.get("source")}
    for kind in _KINDS:
        keys = networks if kind == "network" else volumes
        make_body = bodies.network_body if kind == "network" else bodies.volume_body
        for key in sorted(keys):
            definition = spec.model[f"{kind}s"][key]
            body = None if definition.get("external") else make_body(key, spec.model)
            if body:
                digest = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()[:32]
                body["Labels"] |= {PROJECT_LABEL: spec.name, DIGEST_LABEL: digest}
            yield _RequiredResource(kind, key, definition["name"], body)


def _has_other_settings(found: Json, body: Json) -> bool:
    actual, expected = found.get("Labels") or {}, body["Labels"]
    same_project = actual.get(PROJECT_LABEL) == expected[PROJECT_LABEL]
    return bool(
        same_project and actual.get(DIGEST_LABEL, expected[DIGEST_LABEL]) != expected[DIGEST_LABEL]
    )
