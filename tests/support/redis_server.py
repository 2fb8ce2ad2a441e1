"""A real redis-server on loopback. A test that uses it must request the fixture `redis_binary`."""

import subprocess
from itertools import pairwise

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from support.ports import free_port, is_listening
from support.standins import TOOLS
from support.waiting import wait_for


class RedisServer:
    """A redis-server process that keeps no data across a restart. `options` are more arguments."""

    def __init__(self, folder, *options, program=TOOLS / "bin/redis-server"):
        self._program = program
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._folder = folder
        self._options = [str(option) for option in options]
        self.process = None

    def client(self, db=0):
        retry_once = Retry(NoBackoff(), 1)
        return redis.Redis("127.0.0.1", self.port, db, decode_responses=True, retry=retry_once)

    def start(self):
        address = ["--bind", "127.0.0.1", "--port", str(self.port)]
        self.process = subprocess.Popen(
            [self._program, *address, "--save", "", "--logfile", "redis.log", *self._options],
            cwd=self._folder,
        )
        # It opens its ports one after the other.
        ports = [self.port, *(int(b) for a, b in pairwise(self._options) if a == "--tls-port")]
        wait_for(lambda: all(map(is_listening, ports)), what=f"redis-server in {self._folder}")

    def kill(self):
        self.process.kill()
        self.process.wait(30)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


def shared_server(*valkey_marks):
    """Return a fixture that runs a module's tests on one Redis, and then on one Valkey."""

    @pytest.fixture(scope="session", params=["redis", pytest.param("valkey", marks=valkey_marks)])
    def server(request, redis_binary, tmp_path_factory):
        program = request.getfixturevalue(f"{request.param}_binary")
        with RedisServer(tmp_path_factory.mktemp("store"), program=program) as running:
            with running.client() as client:
                assert client.info().get("server_name", "redis") == request.param
            yield running

    return server
