"""Provides `checkout`, which gives a test one of the plain Compose projects in `projects/`."""

import json
import shutil
from pathlib import Path

import pytest

from support import free_port
from support.standins import set_up


class Checkout:
    """A user's copy of a project. Its front service is published on `port`."""

    def __init__(self, project, name):
        shutil.copytree(
            Path(__file__).with_name("projects") / name, project.dir, dirs_exist_ok=True
        )
        self._project = project
        self._variables = {}
        self.port = free_port()
        self.set(PORT=self.port)

    def set(self, **variables):
        """Change variables in `.env`."""
        self._variables |= variables
        self._project.write(".env", "".join(f"{k}={v}\n" for k, v in self._variables.items()))

    def release(self, version, code=""):
        """Change the source of the image that the project builds."""
        # The name keeps parallel tests from sharing an image that one of them will remove.
        source = f"# {self._project.name}\n{code}\nVERSION = '{version}'\n"
        self._project.write("app/release.py", source)

    def get(self, path="/"):
        return json.loads(self._project.get(self.port, path))

    def run_in(self, service, *command):
        """Run a command in the service's running container, and return its output."""
        (container,) = (it for it in self._project.containers(service) if it.status == "running")
        code, output = container.exec_run(command)
        assert code == 0, output
        return output.decode().strip()


@pytest.fixture
def checkout(project):
    """A function that takes a program's name, makes its images, and copies its project."""

    def checkout(name):
        set_up("make-program-standins", "gunicorn", name)
        return Checkout(project, name)

    return checkout
