"""Tests which failures the daemon heals, and which containers it leaves alone."""

from contextlib import suppress

import docker.errors
import pytest

from support.standins import PYTHON_IMAGE

TCP = {"ready": {"tcp": 8000}}
# Fails or stops when the test creates a file in its container, so its replacement is healthy.
FILE_CONTROLLED_AGENT = """
    import os, time
    from readyup_agent import reporting
    with reporting() as status:
        status.ready()
        while not os.path.exists("/tmp/stop"):
            if os.path.exists("/tmp/fail"):
                print("last words")
                status.fail("no API key")
                time.sleep(3600)
            time.sleep(0.05)
    time.sleep(3600)
"""


def server(project, **keys):
    return project.agent("print=serving", "http=8000", ready={"http": 8000}, **keys)


def test_every_kind_of_failure_is_reported_once_and_healed(project, daemon):
    check = {"test": ["CMD", "test", "!", "-e", "/tmp/sick"], "interval": "500ms", "retries": 2}
    quick = {"heartbeat_timeout": "3s", "stop_grace_period": "1s"}
    project.compose(
        killed=server(project),
        removed=server(project),
        frozen=server(project, **quick),
        hung=project.agent("kit", "ready", ready="status", **quick),
        sick=project.service(["sleep", "3600"], healthcheck=check, **quick),
        failed=project.python(FILE_CONTROLLED_AGENT, ready="status", restart="always"),
        stopped=project.python(FILE_CONTROLLED_AGENT, ready="status"),
    )
    project.deploy()
    watcher = daemon()
    old = {c.labels["readyup.service"]: c for c in project.containers()}
    store = old.pop("readyup-store")

    old["killed"].kill()
    old["removed"].remove(force=True)
    old["frozen"].pause()
    old["hung"].exec_run(["sh", "-c", "kill -STOP -1"])
    for service, name in {"sick": "sick", "failed": "fail", "stopped": "stop"}.items():
        old[service].exec_run(["touch", f"/tmp/{name}"], detach=True)
    new = {service: watcher.wait_for_replacement(container) for service, container in old.items()}

    # On a slow engine, the daemon may see and report a container's exit before its removal.
    failures = [f for f in watcher.events("failure") if f["service"] != "removed"]
    assert sorted((f["service"], f["reason"]) for f in failures) == [
        ("failed", "reported"),
        ("frozen", "unhealthy"),
        ("hung", "unhealthy"),
        ("killed", "exited"),
        ("sick", "unhealthy"),
        ("stopped", "reported"),
    ]
    why = project.run("why").output
    for words in ("code=137", "| serving", "no API key", "| last words", "paused", "no heartbeat"):
        assert words in why
    status = project.status()
    assert status["ready"]
    assert status["daemon"]
    assert project.container("readyup-store").id == store.id
    new["failed"].reload()
    assert new["failed"].attrs["HostConfig"]["RestartPolicy"]["Name"] == "always"

    assert watcher.metric("readyup_failures_total", service="killed", reason="exited") == 1
    assert watcher.metric("readyup_failures_total", service="killed", reason="oom") == 0
    assert watcher.metric("readyup_replacements_total", service="removed") == 1
    assert watcher.metric("readyup_replicas_ready", service="sick") == 1
    assert watcher.metric("readyup_engine_up") == watcher.metric("readyup_daemon_on_duty") == 1


def test_missing_replicas_and_networks_are_recreated_and_stray_containers_are_removed(
    project, new_project, daemon
):
    project.compose(
        web=project.agent("tcp=8000", replicas=2, **TCP),
        inside=project.service(["sleep", "3600"], ready={"exec": ["true"]}),
    )
    project.deploy()
    removed, web = project.containers("web")
    removed.remove(force=True)
    assert project.status(code=1)["ready"] is False

    def run_stray_container(labels):
        return project.engine.containers.run(
            PYTHON_IMAGE, ["sleep", "3600"], labels=labels, init=True, detach=True
        )

    foreign = run_stray_container({**web.labels, "readyup.project": new_project().name})
    run_stray_container({"readyup.project": project.name})
    run_stray_container({**web.labels, "readyup.slot": "3"})
    watcher = daemon()
    # The daemon may remove it even before it is started.
    with suppress(docker.errors.APIError):
        run_stray_container({**web.labels, "readyup.replica": "double"})
    replacement = watcher.wait_for_replacement(removed)
    watcher.until(lambda: {c.id for c in project.containers("web")} == {web.id, replacement.id})
    watcher.until(lambda: len(project.containers()) == 3)
    foreign.reload()
    assert foreign.status == "running"

    watcher.stop()
    (network,) = project.networks()
    disconnected = project.containers()
    for container in disconnected:
        network.disconnect(container)
    network.remove()
    watcher = daemon()
    for container in disconnected:
        assert (
            network.name
            in watcher.wait_for_replacement(container).attrs["NetworkSettings"]["Networks"]
        )
    assert len(project.networks()) == 1
    assert "disconnected from its network" in project.run("why").output


@pytest.mark.parametrize("action", ["kill", "restart"])
def test_a_sidecar_is_replaced_when_the_container_whose_network_it_shares_restarts(
    project, daemon, action
):
    project.compose(
        web=server(project),
        side=project.agent("print=up", ready={"log": "up"}, network_mode="service:web"),
    )
    project.deploy()
    watcher, side = daemon(), project.container("side")

    getattr(project.container("web"), action)()

    side = watcher.wait_for_replacement(side)
    watcher.wait_for_events("replica", 2, service="web", state="ready")
    assert side.exec_run(["wget", "-qO-", "http://127.0.0.1:8000/"]).exit_code == 0
