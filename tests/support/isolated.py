"""Finds and removes the resources of isolated copies of a test's project.

The name of each copy begins with the project's name.
"""

import os
import subprocess
from contextlib import suppress

import docker.errors

_LABEL = "readyup.project"


def containers(project):
    found = project.engine.api.containers(all=True, filters={"label": _LABEL})
    return [it for it in found if it["Labels"][_LABEL].startswith(project.name)]


def names(project):
    """Return the names of the copies that have containers."""
    return sorted({it["Labels"][_LABEL] for it in containers(project)})


def _resources(project):
    api, ours = project.engine.api, {"label": _LABEL}
    found = [(api.remove_network, it) for it in api.networks(filters=ours)]
    found += [(api.remove_volume, it) for it in api.volumes(filters=ours)["Volumes"] or ()]
    return [
        (remove, it["Name"])
        for remove, it in found
        if it["Labels"][_LABEL].startswith(project.name)
    ]


def reapers(project):
    """Return the process ids of the reapers that watch this project's copies."""
    listing = subprocess.check_output(["ps", "-A", "-ww", "-o", "pid=,args="], text=True)
    mark = f" {project.state_dir}/runs/{project.name}-"
    return [int(row.split()[0]) for row in listing.splitlines() if mark in row and "reaper" in row]


def leftovers(project):
    """Return everything that the copies still have: Docker objects, folders and processes."""
    # os.walk ignores folders that are deleted while it runs.
    folders = [f for _, found, _ in os.walk(project.state_dir) for f in found if project.name in f]
    return [
        *(it["Names"] for it in containers(project)),
        *(name for _, name in _resources(project)),
        *folders,
        *reapers(project),
    ]


def clean_up(project):
    for container in containers(project):
        with suppress(docker.errors.APIError):
            project.engine.api.remove_container(container["Id"], force=True, v=True)
    for remove, name in _resources(project):
        with suppress(docker.errors.APIError):
            remove(name)
