"""Fixtures for the proxy's tests on the machine's engine."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.standins import PYTHON_IMAGE
from support.web_app import WebApp


@pytest.fixture
def app(project, proxy_image):
    return WebApp(project)


class SdkPrograms:
    """Runs the files in `programs/`, which import the official SDKs."""

    def __init__(self, project, sdks, stack):
        self._project, self._stack = project, stack
        shutil.copytree(Path(__file__).with_name("programs"), project.dir / "programs")
        folders = {project.dir / "programs": "/programs", project.dir / "agent": "/agent"}
        self._volumes = [f"{it}:{path}:ro" for it, path in (folders | {sdks: "/sdks"}).items()]

    def service(self, name, version, **keys):
        environment = {"PYTHONPATH": "/sdks", "VERSION": str(version)}
        command = ["python3", f"/programs/{name}.py"]
        return self._project.service(
            command, environment=environment, volumes=self._volumes, **keys
        )

    def start_client(self, name, port):
        """Start a container that is no part of the project, and that uses its published port."""
        container = self._project.engine.containers.run(
            PYTHON_IMAGE,
            ["python3", "-u", f"/programs/{name}.py", str(port)],
            environment={"PYTHONPATH": "/sdks"},
            volumes=self._volumes,
            network_mode="host",
            detach=True,
        )
        self._stack.callback(container.remove, force=True)
        return container


@pytest.fixture
def programs(project, sdks, proxy_image):
    with ExitStack() as stack:
        yield SdkPrograms(project, sdks, stack)
