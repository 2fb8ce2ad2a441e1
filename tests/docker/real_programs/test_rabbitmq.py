"""Tests of RabbitMQ, which a health check breaks if it runs as root before the server is up."""

import pytest

from support import NEVER

pytestmark = pytest.mark.long


@pytest.fixture
def shop(checkout):
    return checkout("rabbitmq")


def configure(project, shop, version, channel_max):
    project.write(f"{version}.conf", f"channel_max = {channel_max}\n")
    shop.set(SETTINGS=version, VERSION=version)


def channel_max(shop):
    """Return the server's setting once it has booted, which is later than it answers a ping."""
    shop.run_in("queue", "rabbitmqctl", "await_startup")
    setting = "application:get_env(rabbit, channel_max, none)."
    return int(shop.run_in("queue", "rabbitmqctl", "eval", setting))


def test_deploy_update_broken_update_and_rollback(project, shop):
    configure(project, shop, 1, channel_max=100)
    project.deploy()
    assert channel_max(shop) == 100
    assert shop.get("/?one") == {"version": "1", "messages": ["one"]}
    assert shop.run_in("queue", "stat", "-c%U", "/var/lib/rabbitmq/.erlang.cookie") == "rabbitmq"

    configure(project, shop, 2, channel_max=200)
    project.deploy()
    messages = ["one", "two"]
    assert channel_max(shop) == 200
    assert shop.get("/?two") == {"version": "2", "messages": messages}

    configure(project, shop, 3, channel_max="plenty")
    failed = project.deploy("--timeout", NEVER, code=1)
    assert "queue" in failed.critical
    assert "failed_to_prepare_configuration" in "\n".join(*failed.quotes.values())
    assert channel_max(shop) == 200
    assert shop.get() == {"version": "2", "messages": messages}

    project.run("rollback")
    assert channel_max(shop) == 100
    assert shop.get() == {"version": "1", "messages": messages}
