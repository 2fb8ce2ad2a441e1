"""Tests of the private engine, and of the plugin that forbids skips in CI."""

import socket

import pytest

from support import free_port, is_listening, wait_for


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
