"""Each kind of harm, and what is left alone."""

from contextlib import suppress

import docker.errors
import pytest

from support.standins import PYTHON_IMAGE

TCP = {"ready": {"tcp": 8000}}
# Acts on a file that the test puts into its container, so its successor is well.
OBEDIENT = """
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


def test_every_harm_is_reported_once_and_healed(project, daemon):
    check = {"test": ["CMD", "test", "!", "-e", "/tmp/sick"], "interval": "500ms", "retries": 2}
    quick = {"heartbeat_timeout": "3s", "stop_grace_period": "1s"}
    project.compose(
        killed=server(project),
        removed=server(project),
        frozen=server(project, **quick),
        hung=project.agent("kit", "ready", ready="status", **quick),
        sick=project.service(["sleep", "3600"], healthcheck=check, **quick),
        failed=project.python(OBEDIENT, ready="status", restart="always"),
        stopped=project.python(OBEDIENT, ready="status"),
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
    new = {service: watcher.replaces(container) for service, container in old.items()}

    # On a slow engine the exit that comes with a removal is seen, and reported, first.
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


def test_what_needs_no_healing_is_left_alone(project, daemon):
    starter = "test -e /agent/slow.open && until test -e /agent/go.open; do sleep 0.1; done; "
    project.compose(
        job=project.shell("echo done", job=True),
        seed=project.shell("true"),
        once=project.agent("tcp=8000", restart="no", **TCP),
        blip=server(project),
        restarted=server(project),
        slow=project.shell(
            starter + "echo up; sleep 3600",
            ready={"log": "up"},
            heartbeat_timeout="1s",
            volumes=["./agent:/agent:ro"],
        ),
    )
    project.deploy()
    watcher = daemon()
    watcher.awaits("replica", 4, state="ready")
    old = {c.labels["readyup.service"]: c for c in project.containers()}

    project.open_gate("slow")
    old.pop("slow").kill()
    watcher.awaits("replica", service="slow", detail="no line of its log matches 'up'")
    old["slow"] = project.container("slow")
    old.pop("job").remove()
    old["once"].kill()
    old["restarted"].restart()
    old["blip"].pause()
    watcher.awaits("replica", service="blip", state="unready")
    old["blip"].unpause()
    for service in ("blip", "restarted"):
        watcher.awaits("replica", 2, service=service, state="ready")
    watcher.says("It is left alone, as the file asks")
    watcher.passes(8)
    project.open_gate("go")
    watcher.awaits("replica", 2, service="slow", state="ready")

    assert {c.id for c in project.containers()} == {c.id for c in old.values()}
    assert [project.container(name).status for name in ("once", "seed")] == ["exited"] * 2
    assert sorted(failure["service"] for failure in watcher.events("failure")) == ["once", "slow"]

    watcher.stop()
    watcher = daemon()
    watcher.passes()
    assert watcher.events("failure") == watcher.events("refilled") == []


def test_ghosts_are_refilled_strays_removed_and_a_lost_network_remade(project, new_project, daemon):
    project.compose(
        web=project.agent("tcp=8000", replicas=2, **TCP),
        inside=project.service(["sleep", "3600"], ready={"exec": ["true"]}),
    )
    project.deploy()
    ghost, web = project.containers("web")
    ghost.remove(force=True)
    assert project.status(code=1)["ready"] is False

    def plant(labels):
        return project.engine.containers.run(
            PYTHON_IMAGE, ["sleep", "3600"], labels=labels, init=True, detach=True
        )

    foreign = plant({**web.labels, "readyup.project": new_project().name})
    plant({"readyup.project": project.name})
    plant({**web.labels, "readyup.slot": "3"})
    watcher = daemon()
    # The daemon may remove it even before it is started.
    with suppress(docker.errors.APIError):
        plant({**web.labels, "readyup.replica": "double"})
    refill = watcher.replaces(ghost)
    watcher.until(lambda: {c.id for c in project.containers("web")} == {web.id, refill.id})
    watcher.until(lambda: len(project.containers()) == 3)
    foreign.reload()
    assert foreign.status == "running"

    watcher.stop()
    (network,) = project.networks()
    cut_off = project.containers()
    for container in cut_off:
        network.disconnect(container)
    network.remove()
    watcher = daemon()
    for container in cut_off:
        assert network.name in watcher.replaces(container).attrs["NetworkSettings"]["Networks"]
    assert len(project.networks()) == 1
    assert "disconnected from its network" in project.run("why").output


@pytest.mark.parametrize("harm", ["kill", "restart"])
def test_a_sidecar_follows_the_container_whose_network_it_shares(project, daemon, harm):
    project.compose(
        web=server(project),
        side=project.agent("print=up", ready={"log": "up"}, network_mode="service:web"),
    )
    project.deploy()
    watcher, side = daemon(), project.container("side")

    getattr(project.container("web"), harm)()

    side = watcher.replaces(side)
    watcher.awaits("replica", 2, service="web", state="ready")
    assert side.exec_run(["wget", "-qO-", "http://127.0.0.1:8000/"]).exit_code == 0
