"""Tests that data survives updates, their undo and a rollback."""

import os

import redis

from support import NEVER, free_port
from support.versions import broken, database, ids, versions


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
