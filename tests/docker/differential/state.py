"""A project's state: for each service that runs, what each of its containers answers."""

import json
from concurrent.futures import ThreadPoolExecutor

import docker.errors

from .files import PROJECT_LABEL, SERVICE_LABEL
from .model import Broken, Job, Server, migrations, of_type
from .program import PORT

_ASK = ["wget", "-Y", "off", "-qO-", f"http://127.0.0.1:{PORT}/state"]


def read_state(project, services):
    """Ask all running containers at once, except those of services that are meant to be broken."""
    broken = {service.name for service in of_type(Broken, services)}
    running = project.engine.api.containers(filters={"label": f"{PROJECT_LABEL}={project.name}"})
    names = {it["Id"]: it["Labels"][SERVICE_LABEL] for it in running}
    names = {container: name for container, name in names.items() if name not in broken}
    with ThreadPoolExecutor(max_workers=8) as pool:
        answers = pool.map(lambda container: _ask(project.engine.api, container), names)
    state = {}
    for name, answer in zip(names.values(), answers, strict=True):
        state.setdefault(name, []).append(answer)
    return state


def working_state(services):
    """Return the state in which all of the project works, and its jobs have ended."""
    return {
        server.name: [_working_answer(server, services)] * server.replicas
        for server in of_type(Server, services)
    }


def _ask(api, container):
    try:
        output = api.exec_start(api.exec_create(container, _ASK)).decode(errors="replace")
    except docker.errors.APIError as error:
        return f"no answer: {error.explanation}"
    try:
        return json.loads(output)
    except ValueError:
        return f"no answer: {output.strip()}"


def _working_answer(server, services):
    reaches = {
        link.service: [_version(services[link.service])]
        * (1 if link.by_container_name else services[link.service].replicas)
        for link in server.links
        if link.call
    }
    applied = [
        migration
        for job in of_type(Job, services)
        if job.name in server.reads or any(link.service == server.name for link in job.links)
        for migration in migrations(job)
    ]
    return {"answers": _version(server), "reaches": reaches, "applied": sorted(applied)}


def _version(server):
    return f"{server.name} v{server.version}"
