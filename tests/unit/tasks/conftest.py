"""Fixtures that run the kit's worker as a plain process, against a real Redis."""

import json
import os
import shutil
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

import support
from readyup.supervisor.model.handlers import queue_name
from readyup_agent.process import BOOTSTRAP
from support import released
from support.command import Command
from support.queues import SETTINGS, Queue
from support.redis_server import RedisServer


@pytest.fixture
def server(redis_binary, tmp_path):
    with RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "always") as running:
        yield running


@pytest.fixture
def name():
    return uuid.uuid4().hex


@pytest.fixture
def queue(server):
    return Queue(server.url, "shop")


@pytest.fixture
def start(server, tmp_path):
    """A function that starts a worker for a handler in `handlers.py` or in the given source."""
    shutil.copy(Path(support.__file__).with_name("handlers.py"), tmp_path)

    def start(
        function="handle",
        *,
        source=None,
        module="handlers",
        service="index",
        grace=600,
        env=(),
        **settings,
    ):
        if source:
            (tmp_path / "own.py").write_text(source)
        replica = f"{service}-{len(list(tmp_path.glob('worker-*')))}"
        variables = {
            "READYUP_STORE_URL": server.url,
            "READYUP_STATUS_KEY": f"status:{replica}",
            "READYUP_REPLICA": replica,
            "READYUP_QUEUE": Queue(server.url, "shop", service).name,
            "READYUP_TASKS": json.dumps(SETTINGS | settings),
            "READYUP_HANDLER": f"{'own' if source else module}:{function}",
            "READYUP_GRACE": str(grace),
            "PYTHONUNBUFFERED": "1",
        }
        worker = Command(
            [sys.executable, "-c", BOOTSTRAP.format("worker")],
            cwd=tmp_path,
            env=os.environ | variables | dict(env),
            logs=tmp_path / f"worker-{replica}",
        )
        worker.statuses = lambda: [it for _, it in server.client().xrange(f"status:{replica}")]
        stack.callback(worker.kill)
        return worker

    with ExitStack() as stack:
        yield start
        # A handler that outlived its worker would wait for ever.
        (tmp_path / "never.open").touch()


@pytest.fixture
def as_web(server, monkeypatch):
    """Make this process a replica of `web`, which depends on `index`."""
    monkeypatch.setenv("READYUP_STORE_URL", server.url)
    monkeypatch.setenv("READYUP_QUEUE", queue_name("shop", "web"))
    monkeypatch.setenv("READYUP_CALLS", "index")


@pytest.fixture(scope="session")
def released_kit(git_checkout, tmp_path_factory):
    """The variables that make a process use the released kit."""
    if not released.is_in_history(released.RELEASED):
        pytest.skip(f"This clone lacks the commit {released.RELEASED}.")
    return released.variables(tmp_path_factory.mktemp("released"))
