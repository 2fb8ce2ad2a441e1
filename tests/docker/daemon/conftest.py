import pytest

from support.daemon import Daemon, Receiver


@pytest.fixture
def daemon(project):
    """Starts daemons for the project. Each is watching by the time that it is returned."""
    return lambda *flags, **options: Daemon(project, *flags, **options)


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server
