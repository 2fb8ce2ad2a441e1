"""Fixtures for the tests of the Python library."""

import sys
from contextlib import suppress

import docker.errors
import pytest

from support import isolated


@pytest.fixture
def project(project, monkeypatch):
    """The project, whose folder and environment this process uses for the test."""
    project.export_variables(monkeypatch)
    monkeypatch.chdir(project.dir)
    yield project
    isolated.clean_up(project)


@pytest.fixture
def script(project):
    """A function that runs Python source in a new process."""

    def start(source, *args, launcher=(), **options):
        path = project.write(f"script{len(list(project.dir.glob('script*')))}.py", source)
        return project.spawn(*launcher, sys.executable, path, *args, **options)

    return start


@pytest.fixture
def container(project, python_image):
    """A function that runs the test agent with the given steps, directly through docker-py."""
    created = []

    def run(*steps, command=None, **options):
        options = {"volumes": [f"{project.dir}/agent:/agent:ro"], "init": True, **options}
        command = command or ["python3", "-u", "/agent/program.py", *steps]
        created.append(project.engine.containers.run(python_image, command, detach=True, **options))
        return created[-1]

    yield run
    for it in created:
        with suppress(docker.errors.APIError):
            it.remove(force=True, v=True)
