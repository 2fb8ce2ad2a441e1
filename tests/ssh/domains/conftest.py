"""Projects with domains on the test hosts, whose ports 80 and 443 are not this machine's."""

from contextlib import ExitStack, closing

import pytest

from support.authority import Pebble
from support.domains import remove_shared_parts
from support.hosts import RemoteProject
from support.standins import PROXY_IMAGE


@pytest.fixture(scope="session")
def rig(shared_rig):
    for host in shared_rig.hosts:
        host.load(PROXY_IMAGE)
    return shared_rig


@pytest.fixture
def host(rig):
    return rig.hosts[0]


@pytest.fixture
def project_on(rig, engine, tmp_path_factory):
    """A factory of projects on these SSH hosts, or with `local` on one host's own engine."""
    with ExitStack() as stack:
        for host in rig.hosts:
            stack.callback(remove_shared_parts, host)

        def make(*hosts, local=False):
            project = RemoteProject(tmp_path_factory.mktemp("project"), engine, rig)
            stack.callback(project.clean_up)
            if local:
                project.env["DOCKER_HOST"] = hosts[0].url
                project._launcher = hosts[0].enter_network
            else:
                project.target = {"provider": "ssh", "hosts": [it.login for it in hosts]}
            return project

        yield make
        for host in (it for it in rig.hosts if not it.is_on):
            host.boot()


@pytest.fixture
def start_pebble(pebble_programs, rig, tmp_path_factory):
    with ExitStack() as stack:

        def start(**options):
            pebble = Pebble(pebble_programs, rig, tmp_path_factory.mktemp("pebble"), **options)
            return stack.enter_context(closing(pebble))

        yield start


@pytest.fixture
def pebble(start_pebble):
    return start_pebble()
