"""Fixtures for tests that run the real command line on the simulator."""

import os
from contextlib import contextmanager
from unittest import mock

import pytest

from support.simulator.command_line import CommandLineProject
from support.simulator.world import World


@contextmanager
def _project_on(world, folder):
    with mock.patch.dict(os.environ), world:
        project = CommandLineProject(folder, world)
        try:
            yield project
        finally:
            # pytest shows this if the test has failed.
            print(*world.trace[-200:], sep="\n")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A project on a local engine."""
    monkeypatch.chdir(tmp_path)
    with _project_on(World(), tmp_path) as made:
        yield made


@pytest.fixture
def ssh_project(tmp_path, monkeypatch):
    """A project on two hosts."""
    monkeypatch.chdir(tmp_path)
    with _project_on(World(hosts=2), tmp_path) as made:
        yield made
