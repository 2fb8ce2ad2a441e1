"""Measures the library in a test suite, against testcontainers and pytest-docker."""

import os
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, nullcontext, suppress
from unittest import mock

import readyup
from bench.common import (
    COMPOSE,
    PYTHON_IMAGE,
    RUNS,
    SERVER,
    agent,
    alternate,
    report,
    setting,
    stack,
)

BROKEN = "import faiss"
CAUSE = "No module named 'faiss'"
# On a broken import, testcontainers waits for its whole timeout, which by default is 120 s.
PEER_TIMEOUT = setting("PEER_TIMEOUT", 10)

# Processor time for the plugin: its imports, and its hooks around a test.
PLUGIN_COST = """
import sys, time, pytest
began = time.process_time()
pytest.main(["-qq", "-p", "no:cacheprovider", *sys.argv[1:]])
print(time.process_time() - began)
"""


@contextmanager
def api_project(source, interval=None):
    service = agent(source, interval=interval, probe={"http": 8000})
    with stack({"api": service | {"ports": ["127.0.0.1::8000"]}}) as project:
        # Ryuk would pull an image, and leaving it out only favours testcontainers.
        settings = {"TESTCONTAINERS_RYUK_DISABLED": "true", "no_proxy": "*"}
        with mock.patch.dict(os.environ, project.env | settings):
            yield project


def with_readyup(source):
    with api_project(source) as project:
        began = time.perf_counter()
        try:
            with readyup.deploy(project.dir / "compose.yaml", isolate=True) as app:
                urllib.request.urlopen(app.url("api")).close()
                return time.perf_counter() - began
        except readyup.DeployError as error:
            if source != BROKEN or CAUSE not in str(error):
                raise
            return time.perf_counter() - began


def with_testcontainers(source, *, our_wait=False):
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import HttpWaitStrategy

    with api_project(source):
        began = time.perf_counter()
        container = DockerContainer(PYTHON_IMAGE, init=True).with_exposed_ports(8000)
        container.with_command(["python3", "-c", source])
        if not our_wait:
            timeout = PEER_TIMEOUT if source == BROKEN else 120
            container.waiting_for(HttpWaitStrategy(8000).with_startup_timeout(timeout))
        try:
            container.start()
            if our_wait:
                readyup.wait_until_ready(container, readyup.Http(8000))
            urllib.request.urlopen(f"http://127.0.0.1:{container.get_exposed_port(8000)}").close()
        except Exception:
            if source != BROKEN:
                raise
        finally:
            took = time.perf_counter() - began
            container.stop()
        return took


def with_pytest_docker(source):
    """Time what the fixture `docker_services` does, with a health check every 250 ms."""
    from pytest_docker.plugin import get_docker_services

    with api_project(source, "250ms") as project:
        began, file = time.perf_counter(), str(project.dir / "compose.yaml")
        with (
            suppress(Exception) if source == BROKEN else nullcontext(),
            get_docker_services(COMPOSE, file, project.name, ["up --build --wait"], []) as services,
        ):
            urllib.request.urlopen(f"http://127.0.0.1:{services.port_for('api', 8000)}").close()
        return time.perf_counter() - began


def plugin_cost():
    with stack({"api": agent()}) as project:
        (project.dir / "test_it.py").write_text("def test_it(): pass")
        env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

        def run(*args):
            command = [sys.executable, "-c", PLUGIN_COST, *args]
            output = subprocess.check_output(command, cwd=project.dir, env=env, text=True)
            return float(output.split()[-1]) * 1000

        # Naming any plugin makes pytest search the installed packages, as it does by default.
        (project.dir / "empty.py").touch()
        contenders = {"on": lambda: run("-p", "readyup"), "off": lambda: run("-p", "empty")}
        alternate(contenders, 1)
        samples = alternate(contenders, 4 * RUNS)
    return [on - off for on, off in zip(samples["on"], samples["off"], strict=True)]


def compare(work, source, targets, **more):
    contenders = {
        "readyup": lambda: with_readyup(source),
        "testcontainers": lambda: with_testcontainers(source),
        "pytest-docker": lambda: with_pytest_docker(source),
    }
    samples = alternate(contenders | more)
    for peer in ("testcontainers", "pytest-docker"):
        report(work, samples["readyup"], peer=peer, theirs=samples[peer], **targets.get(peer, {}))
    return samples


def main():
    # Both libraries load their modules in their first use.
    with_readyup(SERVER)
    with_testcontainers(SERVER)
    samples = compare(
        "To ready, with deploy",
        SERVER,
        {"testcontainers": {"ratio": 1}},
        waiting=lambda: with_testcontainers(SERVER, our_wait=True),
    )
    work = "To ready, with wait_until_ready on a testcontainers container"
    theirs = samples["testcontainers"]
    report(work, samples["waiting"], peer="its own wait", theirs=theirs, ratio=1)
    work = f"To the failure of a broken import (testcontainers' timeout cut to {PEER_TIMEOUT} s)"
    compare(work, BROKEN, {"testcontainers": {"limit": 2}})
    report("The plugin, in a suite that does not use it", plugin_cost(), limit=20, unit="ms")
