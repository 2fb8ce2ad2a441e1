"""Tests of the private engine, of forked commands, and of the plugin that forbids skips in CI."""

import os
import signal
import socket

import pytest

from support import free_port, is_listening, wait_for
from support.command import Command
from support.forked import ForkedProcess
from support.project import READYUP


@pytest.mark.parametrize("interrupt", ["stop", "kill"])
def test_a_private_engine_keeps_its_containers_across_a_restart(
    private_engine, redis_image, interrupt
):
    port = free_port()
    private_engine.load(redis_image)
    container = private_engine.client.containers.run(
        redis_image, detach=True, ports={6379: port}, restart_policy={"Name": "always"}
    )
    assert not is_listening(port), "the engine's network is not the machine's"

    getattr(private_engine, interrupt)()
    with socket.socket(socket.AF_UNIX) as client:
        assert client.connect_ex(private_engine.url.removeprefix("unix://")) != 0
    private_engine.start()

    wait_for(lambda: private_engine.client.containers.get(container.id).status == "running")


@pytest.mark.parametrize(("variables", "code"), [({"TAG": "7"}, 0), ({}, 2)])
def test_a_forked_command_gives_the_same_result_as_a_new_process(linux, tmp_path, variables, code):
    (tmp_path / "compose.yaml").write_text("services: {api: {image: 'api:${TAG:?}'}}")
    options = {"cwd": tmp_path, "env": os.environ | variables, "logs": tmp_path / "log"}

    new = Command([READYUP, "config"], **options).wait().expect(code)

    assert Command([READYUP, "config"], launch=ForkedProcess, **options).wait() == new


def test_a_forked_command_can_be_killed(linux, tmp_path):
    os.mkfifo(tmp_path / "input")
    words = [READYUP, "config", "--file", "input"]
    command = Command(words, cwd=tmp_path, env={}, logs=tmp_path / "log", launch=ForkedProcess)
    # Opening a pipe waits for its reader, which then waits for data.
    with (tmp_path / "input").open("w"):
        assert command.so_far().code is None

        command.kill()

    assert command.so_far().code == -signal.SIGKILL


@pytest.mark.parametrize(
    "source",
    [
        "import pytest\ndef test_it(): pytest.skip('no tool')",
        "import pytest\npytest.skip('no tool', allow_module_level=True)",
    ],
    ids=["test", "module"],
)
def test_a_skip_fails_the_run_in_ci_only(pytester, monkeypatch, source):
    pytester.makepyfile(test_skipped=source, test_passed="def test_it(): pass")

    monkeypatch.delenv("CI", raising=False)
    assert pytester.runpytest("-p", "support.no_skips").ret == 0
    monkeypatch.setenv("CI", "true")
    assert pytester.runpytest("-p", "support.no_skips").ret != 0
