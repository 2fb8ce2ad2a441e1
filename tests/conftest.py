"""Fixtures and pytest plugins that all tests share."""

import gc
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, closing

import docker
import pytest
from hypothesis.internal.conjecture import providers

from support import Project, no_skips, order, python_only, ssh_fixtures, tiers
from support.cluster import fixtures as cluster_fixtures
from support.images import Registry
from support.private_engine import PrivateEngine, unavailable
from support.standins import (
    PROXY_IMAGE,
    PROXY_VERSION,
    PYTHON_IMAGE,
    REDIS_IMAGE,
    ROOT,
    TOOLS,
    run_set_up_script,
    set_up,
)


def pytest_configure(config):
    # Hypothesis draws on the literals of all loaded modules. Without this, the same seed would give
    # different examples depending on which tests were collected.
    providers._get_local_constants = lambda: providers._local_constants
    # Under `&` or nohup these signals are ignored. Child processes would inherit that, and tests
    # could not interrupt the commands that they start.
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    config.pluginmanager.register(no_skips)
    config.pluginmanager.register(tiers)
    config.pluginmanager.register(python_only)
    config.pluginmanager.register(order)
    config.pluginmanager.register(ssh_fixtures)
    config.pluginmanager.register(cluster_fixtures)


def pytest_collection_finish():
    # Otherwise the garbage collector would keep walking through every module and test.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def engine():
    """A docker-py client for the machine's engine, which holds the stand-in images."""
    set_up("make-standins")
    # If this one cannot be made, only the tests with `proxy_image` are skipped.
    run_set_up_script("make-proxy-standin", PROXY_VERSION)
    with closing(docker.from_env()) as client:
        yield client


@pytest.fixture(scope="session")
def python_image(engine):
    return PYTHON_IMAGE


@pytest.fixture(scope="session")
def redis_image(engine):
    return REDIS_IMAGE


@pytest.fixture(scope="session")
def proxy_image(engine):
    set_up("make-proxy-standin", PROXY_VERSION)
    return PROXY_IMAGE


@pytest.fixture(scope="session")
def compose_binary():
    set_up("install-tools", "compose")
    return str(TOOLS / "bin/docker-compose")


@pytest.fixture(scope="session")
def buildx_binary():
    set_up("install-tools", "buildx")
    return TOOLS / "bin/docker-buildx"


@pytest.fixture(scope="session")
def redis_binary():
    set_up("install-tools", "redis")
    return TOOLS / "bin/redis-server"


@pytest.fixture(scope="session")
def valkey_binary():
    set_up("install-tools", "valkey")
    return TOOLS / "bin/valkey-server"


@pytest.fixture(scope="session")
def sops_binary():
    """`age-keygen` is in the same folder."""
    set_up("install-tools", "sops")
    return TOOLS / "bin/sops"


@pytest.fixture(scope="session")
def vault_binary():
    set_up("install-tools", "vault")
    return TOOLS / "bin/vault"


@pytest.fixture(scope="session")
def actionlint_binary():
    set_up("install-tools", "actionlint")
    return TOOLS / "bin/actionlint"


@pytest.fixture(scope="session")
def openssl():
    """Ensure that the `openssl` command is on PATH."""
    set_up("install-tools", "openssl")


@pytest.fixture(scope="session")
def ssh_binary():
    """Ensure that the `ssh` command is on PATH."""
    set_up("install-tools", "ssh-client")


@pytest.fixture(scope="session")
def cloud_init():
    """The folder into which cloud-init and its libraries are unpacked."""
    set_up("install-cloud-init")
    return TOOLS / "cloud-init"


@pytest.fixture(scope="session")
def systemd_analyze():
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is missing.")


@pytest.fixture(scope="session")
def curl():
    set_up("install-tools", "curl")


@pytest.fixture(scope="session")
def git_checkout():
    if not shutil.which("git") or not (ROOT / ".git").exists():
        pytest.skip("git is missing, or this folder is not a git checkout.")


@pytest.fixture(scope="session")
def linux():
    if sys.platform != "linux":
        pytest.skip("This machine does not run Linux.")


@pytest.fixture(scope="session")
def mount_namespaces(linux):
    own_user = ["--map-root-user"] if os.getuid() else []
    if subprocess.run(["unshare", "--mount", *own_user, "true"], capture_output=True).returncode:
        pytest.skip("This user may not make a mount namespace.")


@pytest.fixture(scope="session")
def private_engine_support(engine):
    """Skip the test unless this machine can run a `PrivateEngine`."""
    if reason := unavailable():
        pytest.skip(reason)


@pytest.fixture(scope="session")
def ssh_hosts(private_engine_support):
    """Skip the test unless this machine can run a `Rig` of SSH hosts."""
    set_up("install-tools", "ssh")


@pytest.fixture(scope="session")
def pebble_programs(ssh_hosts):
    """The folder with `pebble` and `pebble-challtestsrv`."""
    set_up("install-tools", "pebble")
    return TOOLS / "pebble/usr/bin"


@pytest.fixture(scope="session")
def sdks(engine):
    """A folder with the official agent SDKs, for the Python path of the Python stand-in."""
    set_up("install-sdks")
    return TOOLS / "sdks"


@pytest.fixture
def new_project(engine, tmp_path_factory):
    """A factory of projects, each with its own name, folder and state. It removes them later."""
    with ExitStack() as stack:

        def make():
            project = Project(tmp_path_factory.mktemp("project"), engine)
            stack.callback(project.clean_up)
            return project

        yield make


@pytest.fixture
def project(new_project):
    return new_project()


@pytest.fixture
def registry():
    with Registry() as running:
        yield running


@pytest.fixture
def private_engine(engine, private_engine_support):
    """A running private engine with no images. See `PrivateEngine` and `Project.use`."""
    with closing(PrivateEngine(source=engine)) as private:
        private.start()
        yield private
