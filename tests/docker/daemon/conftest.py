"""Fixtures for the daemon's tests: a running daemon and a webhook receiver."""

import pytest

from support.daemon import Daemon, WebhookReceiver


@pytest.fixture
def daemon(project):
    """A function that starts a daemon for the project, and returns it once it is watching."""
    return lambda *flags, **options: Daemon(project, *flags, **options)


@pytest.fixture
def receiver():
    with WebhookReceiver() as server:
        yield server
