"""A test project that runs real `readyup` commands against the simulator's engine."""

import uuid
from contextlib import closing

import docker
import pytest

from support.project import Project
from support.simulator.live_engine import LiveEngine
from support.simulator.server import Server
from support.standins import PYTHON_IMAGE, REDIS_IMAGE


class SimulatedProject(Project):
    """A project whose DOCKER_HOST is the simulator's `Server`."""

    def __init__(self, folder, server):
        super().__init__(folder, docker.DockerClient(server.url))
        self._simulated = server.engine
        self.env = {k: v for k, v in self.env.items() if not k.startswith("DOCKER_")}
        self.env |= {"DOCKER_HOST": server.url, "READYUP_PROBE_ROUTE": "published"}

    def image(self, *instructions):
        """Add an image to the simulated engine. Only the instruction `VOLUME PATH` is supported."""
        assert all(it.startswith("VOLUME /") for it in instructions), instructions
        name = f"{self.name}-image:{uuid.uuid4().hex[:8]}"
        with self._simulated.lock:
            self._simulated.add_image(name, [it.removeprefix("VOLUME ") for it in instructions])
        return name

    def clean_up(self):
        """Kill the commands. Nothing else needs removing, because the whole engine is discarded."""
        for command in self._commands:
            command.kill()
        self.engine.close()


@pytest.fixture
def simulated_project(redis_binary, tmp_path_factory):
    engine = LiveEngine(tmp_path_factory.mktemp("engine"), redis_binary)
    engine.add_image(PYTHON_IMAGE)
    engine.add_image(REDIS_IMAGE)
    with closing(engine), Server(engine) as server:
        project = SimulatedProject(tmp_path_factory.mktemp("project"), server)
        yield project
        project.clean_up()
    assert not server.failures, "\n".join(server.failures)
