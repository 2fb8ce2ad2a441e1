"""The checks that `readyup doctor` runs on a Docker engine."""

from __future__ import annotations

import errno
import shutil
import socket
from collections.abc import Iterator
from urllib.parse import quote

from readyup.providers.docker.api.engine_kind import engine_title
from readyup.providers.docker.api.image_platforms import same_platform
from readyup.providers.docker.containers import DockerContainers
from readyup.providers.docker.domains.host_sites import HostSites
from readyup.providers.docker.images.pull import credentials, remedy
from readyup.providers.docker.images.resolve import STORE_REMEDIES
from readyup.supervisor.backend.doctor import Finding
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model import compose_labels
from readyup.supervisor.model.domains import domains_of
from readyup.supervisor.model.image_tags import split_image_name
from readyup.supervisor.model.proxies import DEFAULT_PROXY_IMAGE, requested_proxy_image
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Service
from readyup.supervisor.model.system import STORE
from readyup.supervisor.util import clock

_MIN_API_VERSION = (1, 41)
_REGISTRY_TIMEOUT = 20.0
_MAX_PARALLEL_CHECKS = 4


def run_checks(
    engine: DockerContainers, spec: Revision | None, *, substitute: bool, images: bool
) -> Iterator[Finding]:
    """`images` says whether this engine must be able to pull or build the project's images."""
    api = engine.api
    text = f"{engine_title(api)} for {engine.platform} at {api.name}"
    if api.version < _MIN_API_VERSION:
        yield Finding("engine", "problem", f"{text} is too old", "Upgrade to 20.10 or later.")
    else:
        yield Finding("engine", "ok", text)
    if spec is None:
        return
    if images:
        yield from _check_images(engine, spec, substitute)
    running = api.get("/containers/json")
    for service in spec.services.values():
        for port in service.config.get("ports", []):
            if f"{port.get('published')}/{port.get('protocol', 'tcp')}" in service.host_ports:
                yield _check_port(engine, spec.name, port, running)
    if names := [it.name for it in domains_of(spec)]:
        obstacles = HostSites(spec.name, engine.access.host, engine, {}).obstacles(names)
        problems = [Finding("domains", "problem", it) for it in obstacles]
        yield from problems or [Finding("domains", "ok", "their names and ports are available")]


def _check_images(engine: DockerContainers, spec: Revision, substitute: bool) -> Iterator[Finding]:
    services = list(spec.services.values())
    built = {s.config.get("image") for s in services if "build" in s.config}
    if built and not shutil.which("docker"):
        yield Finding(
            "builds",
            "problem",
            "the docker command is not on PATH",
            "Install the Docker CLI, which readyup needs to build images.",
        )
    pulled = {s.config["image"]: s for s in services if s.config.get("image") not in {*built, None}}
    if any(service.settings.proxy for service in services):
        image = requested_proxy_image() or DEFAULT_PROXY_IMAGE
        pulled.setdefault(image, Service("proxy", {"image": image}))
    yield from clock.parallel(
        "image check",
        lambda service: _check_image(engine, service, substitute),
        pulled.values(),
        _MAX_PARALLEL_CHECKS,
    )


def _check_image(engine: DockerContainers, service: Service, substitute: bool) -> Finding:
    name = service.config["image"]
    subject = f"image {name}"
    try:
        if image := engine.image(name, service.config.get("platform", "")):
            wanted = service.config.get("platform", engine.platform)
            if same_platform(image.platform, wanted):
                return Finding(subject, "ok", "it is on the engine")
            text = f"it is for {image.platform}, not {wanted}"
            return Finding(subject, "warning", text, f"Build or pull it for {wanted}.")
        if service.config.get("pull_policy") == "never":
            return Finding(subject, "problem", "it is not on the engine", "Build or load it.")
        headers = credentials(split_image_name(name)[0])
        path = f"/distribution/{quote(name, safe='/:@')}/json"
        engine.api.stream("GET", path, idle_timeout=_REGISTRY_TIMEOUT, headers=headers).close()
    except ReadyupError as error:
        text = f"it is not on the engine and cannot be pulled: {error}"
        if service.name != STORE:
            return Finding(subject, "problem", text, remedy(str(error)))
        if substitute and shutil.which("redis-server"):
            return Finding(
                subject,
                "warning",
                text,
                "This machine's redis-server will be packed into an image and used instead.",
            )
        return Finding(subject, "problem", text, STORE_REMEDIES)
    return Finding(subject, "ok", "it can be pulled")


def _check_port(engine: DockerContainers, project: str, port: Json, running: list[Json]) -> Finding:
    number, protocol = int(port["published"]), port.get("protocol", "tcp")
    subject, alternative = f"port {number}/{protocol}", "or publish another port."
    for container in running:
        if any(
            (p.get("PublicPort"), p["Type"]) == (number, protocol) for p in container["Ports"] or ()
        ):
            labels = container["Labels"]
            if labels.get(PROJECT_LABEL) == project:
                return Finding(subject, "ok", "it is in use by this project")
            if labels.get(compose_labels.PROJECT) == project and compose_labels.is_replica(labels):
                return Finding(subject, "ok", "Compose uses it, and `--adopt` will free it")
            name = container["Names"][0].lstrip("/")
            return Finding(
                subject,
                "problem",
                f"it is in use by the container {name}",
                f"Stop that container, {alternative}",
            )
    is_local = engine.access.host == "local" and engine.access.publish_address == "127.0.0.1"
    if is_local and _is_port_in_use(port.get("host_ip", ""), number, protocol):
        hint = f"Stop that program (`lsof -i :{number}` shows it), {alternative}"
        return Finding(subject, "problem", "it is in use by another program", hint)
    return Finding(subject, "ok", "it is free" if is_local else "no container uses it")


def _is_port_in_use(host: str, port: int, protocol: str) -> bool:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.socket(
        family, socket.SOCK_DGRAM if protocol == "udp" else socket.SOCK_STREAM
    ) as it:
        it.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, protocol != "udp")
        try:
            it.bind((host, port))
        except OSError as error:
            return error.errno == errno.EADDRINUSE
    return False
