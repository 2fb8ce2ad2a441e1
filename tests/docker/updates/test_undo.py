"""Tests what a failed update restores, and what it reports when it cannot."""

import os
import signal

import redis

from support import NEVER, free_port
from support.versions import broken, database, ids, outcomes, runs, server, started, versions

HEALTHY = {"condition": "service_healthy"}


def test_data_survives_a_good_update_a_failed_one_and_a_rollback(project):
    (project.dir / "bound").mkdir()
    mounts = {"named": "data:/data", "anonymous": "/data", "bound": "./bound:/data"}
    ports = {name: free_port() for name in mounts}

    def write(version, **more):
        services = {
            name: database(
                project, version, volumes=[mount], ports=[f"127.0.0.1:{ports[name]}:6379"]
            )
            for name, mount in mounts.items()
        }
        services["bound"]["user"] = str(os.getuid())
        project.compose({"volumes": {"data": {}}}, **services, **more)

    written = []

    def check_and_add(word):
        for name, port in ports.items():
            with redis.Redis("127.0.0.1", port, decode_responses=True) as client:
                assert client.lrange("words", 0, -1) == written, name
                client.rpush("words", word)
        written.append(word)

    write(1)
    project.deploy()
    check_and_add("first")

    write(2)
    project.deploy()
    check_and_add("updated")
    before, volumes = ids(project), {volume.name for volume in project.volumes()}

    last = broken(project, 3, "gate=last", volumes=["/scratch"])
    write(3, migrate=project.shell("true", job=True), last=last)
    update = project.start("deploy", "--json", "--timeout", NEVER)
    for name in mounts:
        update.wait_for_event("replica", service=name, state="ready", adopted=False)
    update.wait_for_event("replica", service="migrate", state="completed")
    check_and_add("written by the version that fails")
    project.open_gate("last")
    notes = " ".join(note["text"] for note in update.wait().expect(1).events("note"))
    assert "their work is not undone: migrate" in notes
    assert all(source in notes for source in (*volumes, str(project.dir / "bound")))
    [kept] = update.so_far().verdict["teardown"]["kept_volumes"]
    assert kept.startswith(f"{project.name}_last-1-")
    assert (ids(project), {it.name for it in project.volumes()}) == (before, {*volumes, kept})
    check_and_add("undone")

    project.run("rollback")
    assert versions(project) == [(name, "1", "running") for name in sorted(mounts)]
    check_and_add("rolled back")


def test_an_old_version_that_cannot_be_restored_gives_exit_4(project):
    def write(version, script):
        service = project.shell(script, volumes=["data:/data"], ready={"log": "up"})
        project.compose(
            {"volumes": {"data": {}}},
            db=service,
            api=server(project, version, deploy={"update_config": {"order": "stop-first"}}),
        )

    write(1, "if [ -e /data/migrated ]; then echo schema too new; exit 7; fi; echo up; sleep 1h")
    project.deploy()
    old, api = project.container("db").name, ids(project, "api")

    write(2, "touch /data/migrated; exit 1")
    result = project.deploy(code=4)

    assert result.quotes[old][-1:] == ["schema too new"], result
    assert f"the cleanup is incomplete: {old} did not become ready again" in result.stderr
    assert "db is 0/1 ready" in result.critical
    assert ids(project, "api") == api
    assert project.replicas("api", code=1)[0]["state"] == "ready"
    assert outcomes(project) == (1, ["deployed", "failed"])

    write(3, "echo up; sleep 1h")
    project.deploy()
    assert len(project.containers()) == 2


def test_an_interrupted_update_is_undone_and_a_kept_one_is_rolled_back(project):
    stop_first = {"deploy": {"update_config": {"order": "stop-first"}}}
    project.compose(api=server(project, 1, **stop_first))
    project.deploy()
    before = ids(project)

    project.compose(api=server(project, 2, "gate=never", **stop_first))
    update = project.start("deploy", "--timeout", NEVER)
    started(project, "api", 2)
    update.signal(signal.SIGTERM)
    update.wait().expect(143)
    assert (ids(project), versions(project)) == (before, [("api", "1", "running")])

    project.compose(api=broken(project, 3, **stop_first))
    project.deploy("--keep-failed", code=1)
    assert versions(project) == [("api", "1", "exited"), ("api", "3", "exited")]
    kept = runs(project)
    assert "was kept; run `readyup deploy`" in project.run("scale", "api=2", code=2).stderr
    assert runs(project) == kept

    project.run("rollback")
    assert (ids(project), versions(project)) == (before, [("api", "1", "running")])
    assert outcomes(project) == (1, ["deployed", "interrupted", "failed"])
