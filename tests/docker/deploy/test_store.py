"""Tests the store to which agents report their status: readyup's own, and an external one."""

import shutil
from ipaddress import ip_network

import pytest
import redis

from support import NEVER, free_port, wait_for

XADD = 'redis-cli --no-auth-warning -u "$READYUP_STORE_URL" XADD "$READYUP_STATUS_KEY" MAXLEN 100'


def reporting_agent(project, **keys):
    return project.agent("kit", "ready", ready="status", **keys)


def environment(container):
    return dict(pair.split("=", 1) for pair in container.attrs["Config"]["Env"])


def test_any_image_can_report_and_only_for_its_own_service(project, redis_image):
    project.write("lib/mine.py", "")
    project.compose(
        locked=reporting_agent(project, read_only=True, user="nobody"),
        own_path=project.agent(
            "import=mine",
            "kit",
            "ready",
            ready="status",
            volumes=["./lib:/mine:ro"],
            environment={"PYTHONPATH": "/mine"},
        ),
        shell=project.shell(
            f'while {XADD} "*" status healthy; do sleep 1; done', image=redis_image, ready="status"
        ),
    )
    project.deploy()
    locked, shell = project.container("locked"), project.container("shell")
    key = environment(locked)["READYUP_STATUS_KEY"]

    def redis_cli(*args):
        return shell.exec_run(["redis-cli", *args]).output.decode()

    url = environment(shell)["READYUP_STORE_URL"]
    assert key.startswith(f"readyup:1:{project.name}:status:locked:1:")
    assert environment(locked)["READYUP_REPLICA"] == locked.name
    assert "NOPERM" in redis_cli("-u", url, "XADD", key, "*", "status", "failed")
    assert "NOPERM" in redis_cli("-u", url, "KEYS", "*")
    assert "NOAUTH" in redis_cli("-h", "readyup-store", "PING")
    assert project.status()["ready"] is True


def test_a_heartbeat_after_a_final_report_changes_nothing(project, redis_image):
    script = (
        f'{XADD} "*" status failed reason "bad config";'
        f'while {XADD} "*" status healthy; do sleep 0.1; done'
    )
    project.compose(api=project.shell(script, image=redis_image, ready="status"))

    result = project.deploy("--json", "--timeout", NEVER, code=1)

    assert "ready" not in result.states("api")
    assert result.failure["reason"] == "reported"
    assert "bad config" in result.failure["cause"]
    project.assert_nothing_left()


def test_a_healthy_report_of_a_dead_replica_does_not_count_for_its_replacement(project):
    def api(*steps):
        return project.agent(*steps, ready="status", heartbeat_timeout=NEVER, timeout="3s")

    project.compose(api=reporting_agent(project, heartbeat_timeout=NEVER))
    project.deploy()
    store = project.container("readyup-store")
    project.container("api").remove(force=True)

    for steps, reason in [([], "timeout"), (["import=faiss"], "exited")]:
        project.compose(api=api(*steps))
        result = project.deploy("--json", code=1)

        assert result.failure["reason"] == reason
        replica = result.failure["replica"]
        assert result.events("replica", replica=replica, state="ready") == []
        assert project.container("readyup-store").id == store.id


def test_a_report_from_before_a_restart_does_not_count(project):
    first_start_only = """
        import os, time
        from readyup_agent import reporting
        if not os.path.exists("/seen"):
            open("/seen", "w").close()
            with reporting() as status:
                status.ready()
                time.sleep(3600)
        time.sleep(3600)
    """
    project.compose(api=project.python(first_start_only, ready="status", heartbeat_timeout=NEVER))
    project.deploy()

    project.container("api").restart(timeout=0)

    assert project.replicas("api", code=1)[0]["state"] != "ready"


def test_nothing_is_launched_while_the_store_does_not_answer(project):
    project.compose(api=reporting_agent(project))
    project.deploy()
    project.container("readyup-store").pause()
    project.compose(api=reporting_agent(project), index=reporting_agent(project))

    with project.watching() as events:
        result = project.start("deploy", "--timeout", "2s").wait()

    assert result.code != 0
    assert "store" in result.critical
    assert ("start", "index") not in events


def test_an_unreachable_external_store_exits_3_and_nothing_is_launched(project):
    port = free_port()
    store = {"url": f"redis://app:Vt6pRz3KqW8m@127.0.0.1:{port}/0"}
    project.compose(
        {"x-readyup": {"store": store}}, api=reporting_agent(project), db=project.agent()
    )

    with project.watching() as events:
        result = project.deploy(code=3)

    assert str(port) in result.stderr
    assert "Vt6pRz3KqW8m" not in result.output
    assert events == []
    project.assert_nothing_left()


@pytest.fixture
def project_without_redis_image(project, private_engine, python_image):
    """A project on an engine that has no Redis image, and no registry to get one from."""
    private_engine.load(python_image)
    project.use(private_engine)
    project.env["READYUP_STORE_IMAGE"] = f"127.0.0.1:{free_port()}/redis"
    return project


def test_an_external_store_is_used_and_left_clean(
    project_without_redis_image, private_engine, redis_binary
):
    project, path = project_without_redis_image, private_engine.dir / "redis.sock"
    project.spawn(redis_binary, "--requirepass", "Vt6pRz3KqW8m", "--unixsocket", path)
    wait_for(path.exists)
    # The one address at which both the operator and the containers reach this engine's host.
    host = private_engine.client.networks.get("bridge").attrs["IPAM"]["Config"][0]["Subnet"]
    store = {"url": f"redis://:Vt6pRz3KqW8m@{ip_network(host)[1]}:6379/2"}
    project.compose({"x-readyup": {"store": store}}, api=reporting_agent(project))

    with redis.Redis(unix_socket_path=str(path), password="Vt6pRz3KqW8m", db=2) as external:
        external.set("another application's", "data")
        project.deploy()
        assert external.exists(environment(project.container("api"))["READYUP_STATUS_KEY"])
        assert project.containers("readyup-store") == []

        project.down()
        assert external.keys() == [b"another application's"]


def test_a_missing_store_image_is_built_from_the_local_redis_or_the_error_names_both_fixes(
    project_without_redis_image, tmp_path, redis_binary
):
    project = project_without_redis_image
    project.env["PATH"] += f":{redis_binary.parent}"
    project.compose(api=reporting_agent(project))
    (tmp_path / "nsenter").symlink_to(shutil.which("nsenter"))

    refused = project.start("deploy", env={"PATH": str(tmp_path)}).wait()

    assert refused.code in (1, 3), str(refused)
    assert "redis-server" in refused.stderr
    assert "READYUP_STORE_IMAGE" in refused.stderr or "store.image" in refused.stderr
    project.assert_nothing_left()

    packed = project.deploy()

    assert "redis-server" in packed.stderr
    image = project.container("readyup-store").image
    assert all(tag.startswith("readyup") for tag in image.tags)
