"""Fixtures for the SSH provider's tests: a project on two real hosts."""

import pytest

from support.ssh_client import bare_host, client  # noqa: F401


@pytest.fixture
def project(ssh_project):
    return ssh_project


@pytest.fixture
def first(project):
    return project.rig.hosts[0]


@pytest.fixture
def second(project):
    return project.rig.hosts[1]
