"""Turns a generated project into a plain Compose file, and the files that it mounts."""

import yaml

from support.standins import PYTHON_IMAGE

from .model import Broken, Job, Server, migration, migrations, of_type
from .program import PORT

PROJECT_LABEL = "differential.project"
SERVICE_LABEL = "differential.service"
"""These come from the file, so that containers are found in the same way under both tools."""

_PROJECT = "${COMPOSE_PROJECT_NAME}"
_SLOW_START_SECONDS = 1


def render(services):
    """Return each file's content by its path. `program.py` must be put beside them."""
    rendered = {name: _service(service, services) for name, service in services.items()}
    mounts = (mount for service in rendered.values() for mount in service["volumes"])
    volumes = {mount.partition(":")[0]: {} for mount in mounts if not mount.startswith(".")}
    document = _without_empty({"services": rendered, "volumes": volumes})
    text = yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=120)
    return {"compose.yaml": text} | {
        f"{job.name}/{name}": ""
        for job in of_type(Job, services)
        if job.from_mount
        for name in migrations(job)
    }


def _service(service, services):
    match service:
        case Server():
            role, keys = "serve", _server(service, services)
        case Job():
            role, keys = "migrate", _job(service)
        case Broken():
            role = "hang" if service.keeps_running else "fail"
            keys = {"healthcheck": service.has_check and _check("localhost", retries=2)}
    depends_on = {
        link.service: {"condition": link.condition}
        | ({} if link.required else {"required": False})
        | ({"restart": True} if link.restart else {})
        for link in service.links
        if link.condition
    }
    common = {
        "image": PYTHON_IMAGE,
        "command": ["python3", "-S", "/program.py", role],
        "init": True,
        # A name that the engine does not know fails at once, and is not asked of another server.
        "dns": ["127.0.0.1"],
        "labels": {PROJECT_LABEL: _PROJECT, SERVICE_LABEL: service.name},
        "depends_on": depends_on,
    }
    volumes = ["./program.py:/program.py:ro", *keys.get("volumes", ())]
    return _without_empty(common | keys | {"volumes": volumes})


def _server(server, services):
    environment = {
        "ANSWER": f"{server.name} v{server.version}",
        "DELAY": server.is_slow and _SLOW_START_SECONDS,
        "LOCK_FILE": server.locks_file and "/lock/held",
        "UPSTREAMS": " ".join(
            f"{it.service},{it.call},{_host(it)}" for it in server.links if it.call
        ),
    }
    for link in server.links:
        if link.schema:
            environment["SCHEMA"] = migration(link.service, link.schema)
            environment["DATABASE"] = _database(services[link.service])
    volumes = [f"{job}:/data/{job}:ro" for job in server.reads]
    volumes += [f"{server.name}:/data/own"] if server.has_volume else []
    volumes += [f"{server.name}-lock:/lock"] if server.locks_file else []
    return {
        "environment": _without_empty(environment),
        "restart": server.restart,
        "healthcheck": server.check and _check(server.check, retries=60),
        "expose": server.exposes_port and [PORT],
        "deploy": server.replicas > 1 and {"replicas": server.replicas},
        "volumes": volumes,
    }


def _job(job):
    environment = {
        "MIGRATIONS": not job.from_mount and " ".join(migrations(job)),
        "DATABASE": _database(job),
    }
    volumes = [f"./{job.name}:/migrations:ro"] if job.from_mount else []
    volumes += [] if job.links else [f"{job.name}:/data/own"]
    return {"environment": _without_empty(environment), "restart": job.restart, "volumes": volumes}


def _check(host, retries):
    test = ["CMD", "wget", "-Y", "off", "-qO-", f"http://{host}:{PORT}/version"]
    return {"test": test, "interval": "1s", "retries": retries}


def _database(job):
    return _host(job.links[0]) if job.links else None


def _host(link):
    return f"{_PROJECT}-{link.service}-1" if link.by_container_name else link.service


def _without_empty(mapping):
    return {key: value for key, value in mapping.items() if value}
