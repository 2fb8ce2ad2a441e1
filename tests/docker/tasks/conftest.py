"""Fixtures for the tests of task queues on real containers."""

import pytest

import readyup
from support.daemon import Daemon


@pytest.fixture
def daemon(project):
    return lambda *flags: Daemon(project, *flags)


@pytest.fixture
def deployed(project, monkeypatch):
    """A function that deploys the given services, and returns an `App` attached to them."""
    project.export_variables(monkeypatch)

    def deploy(**services):
        project.compose(**services)
        project.deploy()
        apps.append(readyup.attach(project.name))
        return apps[-1]

    apps = []
    yield deploy
    for app in apps:
        app.close()
