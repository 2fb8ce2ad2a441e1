"""A pytest plugin with two SSH hosts that all tests of a worker share.

Do not import `shared_rig`: pytest would start a pair of hosts for each module that does.
"""

from contextlib import ExitStack, closing

import pytest

from support.hosts import RemoteProject, Rig, public_key
from support.standins import PYTHON_IMAGE, REDIS_IMAGE


@pytest.fixture(scope="session")
def shared_rig(engine, ssh_hosts):
    with closing(Rig(engine)) as rig:
        for _ in range(2):
            rig.add_host().load(PYTHON_IMAGE, REDIS_IMAGE)
        yield rig


@pytest.fixture
def ssh_project(shared_rig, engine, tmp_path_factory):
    """A project on both hosts. Changes to their power, network and sshd are undone afterwards."""
    project = RemoteProject(tmp_path_factory.mktemp("project"), engine, shared_rig)
    project.target = {"provider": "ssh", "hosts": [host.login for host in shared_rig.hosts]}
    with ExitStack() as stack:
        stack.callback(project.clean_up)
        for host in shared_rig.hosts:
            stack.callback(_restore, shared_rig, host)
        yield project


def _restore(rig, host):
    host.reconnect()
    if not host.is_on:
        host.start()
    host.configure_sshd()
    host.start_sshd()
    host.authorize(public_key(rig.key))
