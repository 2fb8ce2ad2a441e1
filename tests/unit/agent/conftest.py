"""Fixtures for the tests of the agent kit: a real Redis and a way to run an agent."""

import os
import sys
import textwrap

import pytest

from support import wait_for
from support.command import Command
from support.redis_server import RedisServer

PREFIX = "readyup:1:shop:status:index:"


class Store(RedisServer):
    """A store whose user `index` may do only what readyup lets an agent do."""

    key = f"{PREFIX}1:3f9a"

    def __init__(self, folder):
        rights = ["+auth", "+hello", "+ping", "+select", "+xadd"]
        super().__init__(folder, "--user", "index", "on", ">s3cret", f"~{PREFIX}*", *rights)

    def agent_url(self, port=None):
        return f"redis://index:s3cret@127.0.0.1:{port or self.port}/0"

    def reports(self):
        with self.client() as client:
            return [fields for _, fields in client.xrange(self.key)]

    def statuses(self):
        return [report["status"] for report in self.reports()]

    def wait_for(self, status, times=1):
        wait_for(lambda: self.statuses().count(status) >= times, what=f"{times} x {status}")


@pytest.fixture
def store(redis_binary, tmp_path, monkeypatch):
    """A running store, with this process's environment set as a replica's would be."""
    with Store(tmp_path) as server:
        monkeypatch.setenv("READYUP_STORE_URL", server.agent_url())
        monkeypatch.setenv("READYUP_STATUS_KEY", server.key)
        monkeypatch.setenv("READYUP_REPLICA", "shop-index-1-3f9a")
        monkeypatch.setenv("READYUP_HEARTBEAT", "0.02")
        # The kit replaces these hooks, to print no exception twice. Restore them after the test.
        for hook in ("sys.excepthook", "threading.excepthook"):
            module, name = hook.split(".")
            monkeypatch.setattr(hook, getattr(sys.modules[module], name))
        yield server


@pytest.fixture
def run_agent(tmp_path):
    """A function that runs Python source in a new process, with `reporting` imported."""

    def run(source):
        program = "from readyup_agent import reporting\n" + textwrap.dedent(source)
        command = Command(
            [sys.executable, "-c", program], cwd=tmp_path, env=os.environ, logs=tmp_path / "agent"
        )
        try:
            return command.wait()
        finally:
            command.kill()

    return run
